"""Finding devices, the environment, the cache on disk, forks, Ctrl-C and exit."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import vkconv
from tests.support.values import run_python
from vkconv import DeviceInfo
from vkconv.core import context, settings
from vkrt import binding, loader, pipelines

FOUND = [
    DeviceInfo(index=0, name="llvmpipe", kind="cpu"),
    DeviceInfo(index=1, name="Intel UHD 630", kind="integrated"),
    DeviceInfo(index=2, name="NVIDIA RTX 3090", kind="discrete"),
]
CONV = "vkconv.conv2d(np.ones((1, 4, 6, 6)), np.ones((4, 4, 3, 3)))"


@pytest.mark.parametrize(
    ("count", "which", "index"),
    [(3, None, 2), (2, None, 1), (3, 0, 0), (3, "1", 1), (3, " intel", 1), (3, "3090", 2)],
)
def test_the_choice_of_a_device(count, which, index):
    assert context.choose(FOUND[:count], which).index == index


@pytest.mark.parametrize("which", [3, -1, "3", "radeon"])
def test_a_device_that_is_not_there(which):
    with pytest.raises(vkconv.NoDeviceError, match="0: llvmpipe, 1: Intel UHD 630, 2: NVIDIA"):
        context.choose(FOUND, which)


def test_a_device_is_one_shared_object():
    info = vkconv.device().info
    assert vkconv.device(info.index) is vkconv.device(info.name) is vkconv.device()
    assert info in vkconv.devices()


def test_the_switches(monkeypatch):
    monkeypatch.setenv("VKCONV_DISABLE", " Coopmat, repack,")
    assert settings.switches().disabled == {"coopmat", "repack"}
    monkeypatch.setenv("VKCONV_DISABLE", "copmat")
    with pytest.raises(ValueError, match=r"takes collectives, coopmat.*got 'copmat'"):
        settings.switches()


def test_no_driver(tmp_path):
    nowhere = str(tmp_path / "none.json")
    ran = run_python(CONV, VK_ICD_FILENAMES=nowhere, VK_DRIVER_FILES=nowhere)
    assert "NoDeviceError: no " in ran.stderr
    assert "mesa-vulkan-drivers" in ran.stderr


def test_no_loader(tmp_path):
    (package := tmp_path / "vulkan").mkdir()
    (package / "__init__.py").touch()
    (package / "_vulkancache.py").write_text("class ffi:\n  def dlopen(name): raise OSError(name)")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    ran = run_python(f"print('imported'); {CONV}", PYTHONPATH=path)
    assert ran.stdout == "imported\n"
    assert "NoDeviceError: the Vulkan loader is not installed. Install libvulkan1" in ran.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_loader_is_found_in_homebrews_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOMEBREW_PREFIX", str(tmp_path))
    names = loader.candidates("darwin")
    assert "/opt/homebrew/lib/libvulkan.1.dylib" in names
    assert loader.first_that_opens(binding.ffi, names) is None
    (tmp_path / "lib").mkdir()
    real = re.search(r"/.*/libvulkan\.so.*", Path("/proc/self/maps").read_text())[0]
    (tmp_path / "lib/libvulkan.1.dylib").symlink_to(real)
    assert loader.first_that_opens(binding.ffi, names).vkCreateInstance


@pytest.mark.kernels
def test_exit_with_live_tensors_and_work_in_flight():
    ran = run_python("""
        x, w = vkconv.asarray(np.ones((1, 8, 128, 128))), vkconv.pack(np.ones((16, 8, 3, 3)))
        cycle = [vkconv.conv2d(x, w) for _ in range(20)]
        cycle.append(cycle)
    """)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")


DAEMON_WORK = {
    "building pipelines": "vkconv.conv1d(np.ones((4, 500)), np.ones((4, 4, 2 + turn % 400)))",
    "running and reading": "vkconv.conv1d(np.ones((4, 1 << 20), 'f4'), np.ones((4, 4, 1))).numpy()",
    "asking for devices": "vkconv.device(0).free_memory()",
}


@pytest.mark.parametrize("work", DAEMON_WORK)
def test_exit_while_daemon_threads_use_the_driver(work):
    """The first exit handler runs last, after vkconv's, and gives the threads time to complain."""
    code = f"""if True:
        import atexit, itertools, threading, time
        threads, busy = [], threading.Event()
        atexit.register(lambda: [thread.join() for thread in threads])
        import numpy as np, vkconv

        def work(first):
            for turn in itertools.count(first, 2):
                {DAEMON_WORK[work]}
                busy.set()

        threads += [threading.Thread(target=work, args=[at], daemon=True) for at in (0, 1)]
        for thread in threads:
            thread.start()
        busy.wait()
        time.sleep(0.05)
    """
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")


def test_a_forked_child_gets_an_error_and_the_parent_goes_on():
    ran = run_python(f"""
        import os, sys
        y = {CONV}
        if not os.fork():
            for action in (y.numpy, lambda: {CONV}):
                try:
                    action()
                except vkconv.Error as error:
                    print(error)
            sys.exit()
        print(os.wait()[1], y.numpy().max())
    """)
    assert ran.stdout.count('get_context("spawn")') == 2
    assert ran.stdout.endswith("0 36.0\n")


def test_ctrl_c_stops_a_long_call_before_most_of_it_is_submitted():
    ran = run_python("""
        import os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        device = vkconv.device()
        x, w = vkconv.asarray(np.ones((1, 64, 512, 512))), vkconv.pack(np.ones((64, 64, 15, 15)))

        def interrupt():
            while device.runtime.queue.submitted < 2:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            vkconv.conv2d(x, w).numpy()
        except KeyboardInterrupt:
            print(device.stats().submits, vkconv.conv1d([[2]], [[[3]]]).numpy().item())
    """)
    submits, later = ran.stdout.split()
    assert (int(submits) < 10, later) == (True, "6.0")


def test_the_pipeline_cache_is_saved_and_a_damaged_one_rebuilt(tmp_path):
    def run():
        ran = run_python(f"print({CONV}.numpy().max())", VKCONV_CACHE_DIR=str(tmp_path))
        assert ran.stdout == "36.0\n"

    run()
    (path,) = tmp_path.iterdir()
    sound = pipelines._read_cache(path)
    assert sound
    path.write_bytes(path.read_bytes()[:-3] + b"bad")
    assert not pipelines._read_cache(path)
    run()
    assert pipelines._read_cache(path)[:32] == sound[:32]


def test_timestamps_measure_the_work(device):
    assert 0 < device.runtime.time(lambda: vkconv.conv1d([[2]], [[[3]]])) < 300
