"""GPUs that Vulkan lists twice, or not at all."""

import os
import sys

import pytest

import vkconv
from tests.support.values import run_python
from vkconv.core import context
from vkrt import Instance, binding, hardware
from vkrt.binding import ffi, lib

RADV, AMDVLK = lib.VK_DRIVER_ID_MESA_RADV, lib.VK_DRIVER_ID_AMD_OPEN_SOURCE
AMD, DOZEN = lib.VK_DRIVER_ID_AMD_PROPRIETARY, lib.VK_DRIVER_ID_MESA_DOZEN
MOLTENVK = lib.VK_DRIVER_ID_MOLTENVK
NVIDIA = {"sys/bus/pci/devices/a/vendor": "0x10de", "sys/bus/pci/devices/a/class": "0x030200"}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes the files by which Linux tells of its devices."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(hardware, "ROOT", tmp_path)
    return write


@pytest.fixture
def listing(monkeypatch):
    """Opens an instance that lists the test's device once for each pose."""
    call, opened = binding.call, []

    def open_one(*poses):
        real = []

        def posing(name, *args):
            if name == "vkEnumeratePhysicalDevices":
                first = ffi.new("VkPhysicalDevice[1]")
                call(name, args[0], ffi.new("uint32_t *", 1), first)
                real[:], args[1][0] = first, len(poses)
                if args[2] != ffi.NULL:
                    args[2][0 : len(poses)] = handles
                return 0
            if args and args[0] in handles:
                result = call(name, real[0], *args[1:])
                _rewrite(name, args[-1], **poses[handles.index(args[0])])
                return result
            return call(name, *args)

        handles = [ffi.cast("VkPhysicalDevice", 8 + 8 * i) for i in range(len(poses))]
        monkeypatch.setattr(binding, "call", posing)
        opened.append(Instance())
        return opened[-1]

    yield open_one
    for instance in opened:
        instance.close()


def _rewrite(name, answer, driver=RADV, uuid=0, luid=0, cpu=False, version=None):
    if name == "vkGetPhysicalDeviceProperties":
        answer.deviceType = 4 if cpu else 2
        answer.apiVersion = version or answer.apiVersion
    elif name == "vkGetPhysicalDeviceProperties2":
        kind = ffi.cast("VkBaseOutStructure *", answer.pNext).sType
        if kind == lib.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES:
            v12 = ffi.cast("VkPhysicalDeviceVulkan12Properties *", answer.pNext)
            v12.driverID, v12.driverInfo = driver, b"1.4.0"
        if kind == lib.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES:
            v11 = ffi.cast("VkPhysicalDeviceVulkan11Properties *", answer.pNext)
            v11.deviceUUID, v11.deviceLUID, v11.deviceLUIDValid = [uuid] * 16, [luid] * 8, luid > 0


@pytest.mark.parametrize(
    ("listed", "kept"),
    [
        ([(AMDVLK, 1, 0), (AMDVLK, 2, 0), (RADV, 2, 0), (RADV, 1, 0)], [3, 2]),
        ([(DOZEN, 1, 7), (AMD, 2, 7), (AMD, 3, 8)], [1, 2]),
        ([(AMD, 1, 0), (AMD, 1, 0)], [0]),
        ([(MOLTENVK, 1, 0), (MOLTENVK, 1, 0)], [0, 1]),
        ([(RADV, 0, 0), (RADV, 0, 0)], [0, 1]),
    ],
    ids=["two cards", "Direct3D", "one driver twice", "a card of two GPUs", "no UUID"],
)
def test_a_gpu_is_listed_once_with_its_best_driver(listing, listed, kept):
    poses = [{"driver": driver, "uuid": uuid, "luid": luid} for driver, uuid, luid in listed]
    instance = listing(*poses)
    assert [instance._listed.index(each) for each in instance.physical] == kept
    assert [info.index for info in instance.devices] == list(range(len(kept)))


def test_a_gpu_that_lacks_a_feature_is_named(listing, machine):
    instance = listing({"version": 1 << 22 | 1 << 12}, {"cpu": True})
    assert [info.kind for info in instance.devices] == ["cpu"]
    assert "lacks Vulkan 1.2" in instance.missed_gpu()


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        (NVIDIA, "libegl1"),
        ({"dev/nvidia3": ""}, "NVIDIA_DRIVER_CAPABILITIES"),
        (NVIDIA | {"sys/bus/pci/devices/a/vendor": "0x1002"}, "--device /dev/dri"),
        ({"dev/dxg": ""}, "WSL"),
        (NVIDIA | {"sys/bus/pci/devices/a/class": "0x020000"}, None),  # A network card.
        (NVIDIA | {"sys/bus/pci/devices/a/vendor": "0x1a03"}, None),  # A server's console.
        ({}, None),
    ],
)
def test_the_remedy_follows_the_hardware(machine, files, remedy):
    machine(files)
    found = hardware.gpu_with_remedy()
    assert remedy in found if remedy else found is None


@pytest.mark.skipif(os.name != "posix", reason="it makes a link")
@pytest.mark.parametrize(("driver", "is_gpu"), [("v3d", True), ("vgem", False)])
def test_a_gpu_off_the_pci_bus_is_known_by_its_kernel_driver(machine, tmp_path, driver, is_gpu):
    machine({f"sys/drivers/{driver}/bind": "", "sys/class/drm/renderD128/device/uevent": ""})
    link = tmp_path / "sys/class/drm/renderD128/device/driver"
    link.symlink_to(tmp_path / "sys/drivers" / driver)
    assert bool(hardware.gpu_with_remedy()) == is_gpu


@pytest.mark.parametrize(
    ("files", "cpu", "named", "warns"),
    [(NVIDIA, True, "", 1), (NVIDIA, True, "0", 0), (NVIDIA, False, "", 0), ({}, True, "", 0)],
    ids=["a missed GPU", "the user's choice", "a listed GPU", "no GPU"],
)
def test_a_cpu_driver_in_place_of_a_gpu_warns_once(
    listing, machine, monkeypatch, recwarn, files, cpu, named, warns
):
    machine(files)
    monkeypatch.setenv("VKCONV_DEVICE", named)
    fresh = context._Context()
    fresh._instance = listing({"cpu": cpu})
    assert fresh.choose_default() == fresh.choose_default()
    assert sum("libegl1" in str(each.message) for each in recwarn) == warns


FRONT_ENDS = {
    "ops": "vkconv.relu([1.0]); vkconv.relu([2.0])",
    "a session": "import tests.support.onnx_models as m; m.run_node('Relu', np.ones(1, 'f'))",
    "the command": "from vkconv.cli.main import main; main(['info'])",
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's devices are known")
@pytest.mark.parametrize("code", FRONT_ENDS.values(), ids=FRONT_ENDS)
def test_each_front_end_tells_of_a_missed_gpu(machine, tmp_path, code):
    if any(info.kind != "cpu" for info in vkconv.devices()):
        pytest.skip("Vulkan lists a GPU")
    machine(NVIDIA)
    posing = f"import pathlib, vkrt.hardware as h; h.ROOT = pathlib.Path({str(tmp_path)!r})"
    ran = run_python(f"{posing}; {code}", VKCONV_DEVICE="")
    assert (ran.returncode, ran.stderr.count("libegl1")) == (0, 1), ran.stderr


def test_without_any_device_the_error_has_the_gpus_remedy(listing, machine):
    machine(NVIDIA)
    with pytest.raises(vkconv.NoDeviceError, match="libegl1"):
        listing()
