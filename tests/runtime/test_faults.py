"""Device loss, lack of memory and failed pipelines. No uncomputed result is ever seen."""

import concurrent.futures
import random
import sys
import warnings

import numpy as np
import pytest

import vkconv
from tests.support.faults import LOST, NO_MEMORY
from tests.support.values import assert_close, assert_conv, normal, run_python
from vkconv import reference
from vkconv.measure import checks
from vkrt.binding import ffi, lib

X, W = normal(1, 4, 6, 6), normal(4, 4, 3, 3)


@pytest.mark.parametrize("function", ["vkQueueSubmit", "vkWaitSemaphores"])
def test_after_a_loss_every_call_and_read_raises(open_device, faults, function):
    device = open_device()
    earlier, y = vkconv.asarray(X), vkconv.conv2d(X, W)
    faults.fail(function, LOST)
    for action in (
        y.numpy,
        y.numpy,
        earlier.numpy,
        device.synchronize,
        lambda: vkconv.conv2d(X, W),
    ):
        with pytest.raises(vkconv.DeviceLostError, match=f"{function} returned"):
            action()


@pytest.mark.parametrize("first", ["wait", "poll"])
def test_a_loss_that_only_the_counter_shows(open_device, faults, first):
    def all_ones(*arguments):
        arguments[-1][0] = 2**64 - 1

    device = open_device()
    y = vkconv.conv2d(X, W)
    device.runtime.queue.flush()
    faults.after["vkGetSemaphoreCounterValue"] = all_ones
    actions = {"wait": y.numpy, "poll": lambda: device.runtime.allocate(100 << 20)}
    for action in (actions[first], y.numpy):
        with pytest.raises(vkconv.DeviceLostError, match="0xffffffffffffffff"):
            action()
        faults.after.clear()


@pytest.mark.parametrize("function", ["vkQueueSubmit", "vkEndCommandBuffer", "vkWaitSemaphores"])
@pytest.mark.parametrize("failure", [NO_MEMORY, KeyboardInterrupt()])
def test_a_failed_submission_loses_no_work(device, faults, function, failure):
    y = vkconv.conv2d(X, W)
    faults.fail(function, failure)
    with pytest.raises((vkconv.OutOfMemoryError, KeyboardInterrupt)):
        y.numpy()
    assert_close(y, reference.conv(X, W))


def test_a_device_that_fails_to_open_is_destroyed(open_device, faults):
    destroyed = []
    faults.after["vkDestroyDevice"] = lambda device, _: destroyed.append(device)
    faults.fail("vkCreateBuffer", NO_MEMORY)
    with pytest.raises(vkconv.OutOfMemoryError):
        open_device()
    assert len(destroyed) == 1


def test_the_device_survives_a_refused_allocation(device, faults):
    faults.fail("vkAllocateMemory", NO_MEMORY, times=3)
    with pytest.raises(vkconv.OutOfMemoryError, match=r"256 bytes are needed.*out of memory"):
        vkconv.conv2d(X, W)
    assert faults.handles == 0
    assert_conv(X, W)


@pytest.mark.parametrize("address", [0, -1])
def test_a_mapping_that_succeeds_with_no_address(device, faults, address):
    def unmapped(*arguments):
        arguments[-1][0] = ffi.cast("void *", address)

    faults.after["vkMapMemory"] = unmapped
    with pytest.raises(vkconv.OutOfMemoryError, match="MEMORY_MAP_FAILED"):
        vkconv.conv2d(X, W)
    faults.after.clear()
    assert_conv(X, W)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_an_allocation_past_the_address_space_limit():
    if vkconv.device().info.kind != "cpu":
        pytest.skip("a GPU's memory need not take address space")
    ran = run_python("""
        import resource
        kept = vkconv.asarray([1, 2])
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20), -1))
        try:
            vkconv.asarray(np.broadcast_to(np.float32(1), 1 << 27))
        except vkconv.OutOfMemoryError:
            print(kept.numpy())
    """)
    assert (ran.returncode, ran.stdout) == (0, "[1 2]\n")


def test_a_failed_pipeline_falls_to_the_next_config(device, faults):
    faults.fail("vkCreateComputePipelines", lib.VK_ERROR_UNKNOWN)
    with pytest.warns(RuntimeWarning, match="cannot build .* Trying the next config"):
        assert_conv(X, W)


def test_no_pipeline_at_all_is_an_error(device, faults):
    faults.fail("vkCreateComputePipelines", lib.VK_ERROR_UNKNOWN, times=999)
    with pytest.warns(RuntimeWarning), pytest.raises(vkconv.UnsupportedError, match="cannot build"):
        vkconv.conv2d(X, W)


def test_a_half_written_out_cannot_be_read(open_device, faults, monkeypatch):
    monkeypatch.setattr(vkconv.DeviceInfo, "work_budget", 1e4)
    open_device()
    w, out = vkconv.pack(W), vkconv.asarray(X)
    vkconv.conv2d(X, w, padding=1).numpy()
    faults.fail("vkQueueSubmit", NO_MEMORY)
    with pytest.raises(vkconv.OutOfMemoryError):
        vkconv.conv2d(X, w, padding=1, out=out)
    with pytest.raises(vkconv.Error, match="did not finish"):
        out.numpy()
    assert_close(vkconv.conv2d(X, w, padding=1, out=out), reference.conv(X, W, padding=1))


def in_threads(work):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, range(4)))


def test_4_threads_each_get_their_own_results(device):
    w = vkconv.pack(W)

    def work(thread):
        for index in range(200):
            assert_conv(normal(1, 4, 6, 6, seed=[thread, index]), w)

    in_threads(work)
    assert device.stats().dispatches >= 800


@pytest.mark.slow
@pytest.mark.parametrize("staging", [False, True])
def test_a_soak_with_faults_gives_no_wrong_result_and_no_leak(open_device, faults, staging):
    device = open_device(staging=staging)
    jobs = []
    for check in checks.CHECKS[::3]:
        arrays, expected = check.operands()
        for weight in (arrays["weight"], vkconv.pack(arrays["weight"])):
            jobs += [(check, arrays | {"weight": weight}, a, expected) for a in ("auto", "im2col")]
    fallible = {"vkQueueSubmit", "vkAllocateMemory", "vkBeginCommandBuffer", "vkWaitSemaphores"}
    fallible |= {"vkCreateComputePipelines"}
    dice = random.Random(0)
    faults.rule = lambda name: NO_MEMORY if name in fallible and dice.random() < 0.02 else None

    def work(thread):
        right = 0
        for check, arrays, algorithm, expected in random.Random(thread).choices(jobs, k=500):
            try:
                y = check.run(arrays, algorithm=algorithm).numpy()
            except vkconv.OutOfMemoryError:
                continue
            assert_close(y, expected)
            right += 1
        return right

    levels = []
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for _ in range(5):
            assert sum(in_threads(work)) > 1600
            levels.append((device.stats().bytes_in_use, faults.handles))
    assert faults.injected > 100
    assert np.array_equal(levels[1:], levels[-1:] * 4)
