"""Memory as other devices have it. The test's driver poses as them."""

import numpy as np
import pytest

import vkconv
from tests.support.faults import NO_MEMORY
from tests.support.values import assert_conv, normal
from vkrt import binding
from vkrt.binding import ffi
from vkrt.heaps import CACHED, COHERENT, LOCAL, VISIBLE
from vkrt.pool import BLOCK_BYTES
from vkrt.transfers import LARGE

UNCACHED, INCOHERENT = LOCAL | VISIBLE | COHERENT, LOCAL | VISIBLE | CACHED
X, W = normal(1, 4, 6, 6), normal(4, 4, 3, 3)


class MemoryTypes:
    """Shows a CPU driver's one memory type as several.

    One that is not coherent is mapped to a copy, which only flushes and invalidations reach past.
    """

    def __init__(self, monkeypatch, flags):
        if vkconv.device().info.kind != "cpu":
            pytest.skip("only a CPU driver's memory can stand in for every type")
        self.flags, self.allocated, self.copies = flags, {}, 0
        self._call, self._views = binding.call, {}
        monkeypatch.setattr(binding, "call", self._spy)

    def _spy(self, name, *args):
        if name == "vkAllocateMemory":
            flags, args[1].memoryTypeIndex = self.flags[args[1].memoryTypeIndex], 0
        result = self._call(name, *args)
        if name == "vkGetPhysicalDeviceMemoryProperties":
            args[1].memoryTypeCount = len(self.flags)
            args[1].memoryTypes[0 : len(self.flags)] = [(flags, 0) for flags in self.flags]
        elif name == "vkGetBufferMemoryRequirements":
            args[2].memoryTypeBits = 2 ** len(self.flags) - 1
        elif name == "vkAllocateMemory":
            self.allocated[args[3][0]] = flags
        elif name == "vkMapMemory" and not self.allocated[args[1]] & COHERENT:
            real = np.frombuffer(ffi.buffer(args[5][0], args[3]), np.uint8)
            self._views[args[1]] = real, (cache := np.zeros(real.size, np.uint8))
            args[5][0] = ffi.cast("void *", cache.ctypes.data)
        elif name.endswith("MappedMemoryRanges"):
            span = slice(args[2].offset, args[2].offset + args[2].size)
            assert span.start % 256 == span.stop % 256 == 0
            target, source = self._views[args[2].memory][:: 1 if "Flush" in name else -1]
            target[span] = source[span]
        self.copies += name == "vkCmdCopyBuffer"
        return result


@pytest.mark.parametrize("staging", [False, True])
def test_mali_reads_results_from_its_cached_memory(open_device, monkeypatch, staging):
    types = MemoryTypes(monkeypatch, [UNCACHED, INCOHERENT])
    open_device(staging=staging)
    assert_conv(X, W)
    assert set(types.allocated.values()) == {UNCACHED, INCOHERENT}
    assert types.copies == (3 if staging else 1)


def test_a_result_that_may_be_written_does_not_lie_in_incoherent_memory(open_device, monkeypatch):
    """Vulkan leaves a range undefined if the host writes it, and then invalidates it unflushed."""
    MemoryTypes(monkeypatch, [UNCACHED, INCOHERENT])
    runtime = open_device().runtime
    assert runtime.download(runtime.upload(np.ones(LARGE), np.uint8)).flags.owndata


def test_with_no_cached_memory_a_result_is_not_copied_twice(open_device, monkeypatch):
    types = MemoryTypes(monkeypatch, [UNCACHED])
    open_device()
    assert_conv(X, W)
    assert types.copies == 0


@pytest.fixture
def leave(device, faults):
    """Makes other programs use all of the heap but so many bytes."""
    if "VK_EXT_memory_budget" not in device.runtime.physical.extensions:
        pytest.skip("the driver reports no budget")
    return lambda size: faults.report(
        "vkGetPhysicalDeviceMemoryProperties2",
        "VkPhysicalDeviceMemoryBudgetPropertiesEXT",
        heapBudget=[(1 << 30) + size] * 16,
        heapUsage=[1 << 30] * 16,
    )


def test_free_memory_follows_other_programs_and_our_own_tensors(device, leave):
    leave(100 << 20)
    assert device.free_memory() == 100 << 20
    held = device.runtime.allocate(1 << 20)
    leave(-5)
    assert device.free_memory() == BLOCK_BYTES - held.size
    del held
    assert device.free_memory() == BLOCK_BYTES


def test_with_no_budget_free_memory_is_the_rest_of_the_heap(device, monkeypatch):
    runtime = device.runtime
    monkeypatch.setattr(runtime.physical, "extensions", set())
    held = runtime.allocate(1 << 20)
    assert device.free_memory() == runtime.pool.capacity - held.size


def test_in_a_crowded_heap_memory_is_reused_and_none_is_taken_to_spare(device, leave, faults):
    runtime = device.runtime
    leave(1 << 20)
    held = runtime.allocate(2 << 20)
    for _ in range(5):
        runtime.copy(held)
    assert runtime.pool.bytes_reserved == 2 * held.size
    faults.fail("vkAllocateMemory", NO_MEMORY)
    with pytest.raises(vkconv.OutOfMemoryError, match="at most 1,048,576 available"):
        runtime.allocate(3 << 20)
