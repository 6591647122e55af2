"""A sub-allocating pool. Buffers are ranges of a few large Vulkan allocations."""

import bisect
import heapq
import itertools
from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vkrt import binding as vk
from vkrt.binding import CData, ffi, lib
from vkrt.errors import OutOfMemoryError
from vkrt.physical import PhysicalDevice

ALIGNMENT = 256
BLOCK_BYTES = 64 << 20


class Holes:
    """The free ranges of a block, in order. First fit; neighbours merge."""

    def __init__(self, size: int) -> None:
        self.ranges = [(0, size)]

    def take(self, size: int) -> int | None:
        for index, (start, end) in enumerate(self.ranges):
            if end - start >= size:
                self.ranges[index : index + 1] = [(start + size, end)] if end - start > size else []
                return start
        return None

    def give(self, start: int, end: int) -> None:
        ranges = self.ranges
        first = last = bisect.bisect(ranges, (start, end))
        if last < len(ranges) and ranges[last][0] == end:
            end = ranges[last][1]
            last += 1
        if first and ranges[first - 1][1] == start:
            first -= 1
            start = ranges[first][0]
        ranges[first:last] = [(start, end)]


class Block:
    """One Vulkan allocation under one Vulkan buffer, mapped if the pool is."""

    def __init__(self, pool: "Pool", size: int) -> None:
        self._device = device = pool.device
        self.size = size
        self.holes = Holes(size)
        self.host: NDArray[np.uint8] | None = None
        self._memory = ffi.NULL
        self.handle, needs = _create_buffer(device, size)
        try:
            flags = vk.struct(
                "VkMemoryAllocateFlagsInfo", flags=lib.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT
            )
            info = vk.struct(
                "VkMemoryAllocateInfo",
                pNext=flags,
                allocationSize=needs.size,
                memoryTypeIndex=pool.type_index,
            )
            self._memory = vk.output("VkDeviceMemory", "vkAllocateMemory", device, info, ffi.NULL)
            vk.call("vkBindBufferMemory", device, self.handle, self._memory, 0)
            if pool.mapped:
                pointer = vk.output("void *", "vkMapMemory", device, self._memory, 0, size, 0)
                self.host = np.frombuffer(ffi.buffer(pointer, size), np.uint8)
        except BaseException:
            self.close()
            raise
        where = vk.struct("VkBufferDeviceAddressInfo", buffer=self.handle)
        self.address: int = vk.call("vkGetBufferDeviceAddress", device, where)

    def close(self) -> None:
        self.host = None
        vk.call("vkDestroyBuffer", self._device, self.handle, ffi.NULL)
        vk.call("vkFreeMemory", self._device, self._memory, ffi.NULL)


class Buffer:
    """A range of device memory, which goes back to its pool when the last reference does."""

    __slots__ = ("_dropped", "address", "block", "offset", "size", "ticket", "unfinished")

    def __init__(self, block: Block, offset: int, size: int, dropped: "_Dropped") -> None:
        self.block = block
        self.offset = offset
        self.size = size
        self.address = block.address + offset
        self.ticket = 0  # The last submission that touches this buffer.
        self.unfinished = False  # Set while only a part of the work that writes it is recorded.
        self._dropped = dropped

    def __del__(self) -> None:
        # This can run on any thread and in the middle of any call, so it takes no lock.
        self._dropped.append((self.ticket, self.block, self.offset, self.size))

    def host(self) -> NDArray[np.uint8]:
        assert self.block.host is not None, "the pool is not mapped"
        return self.block.host[self.offset : self.offset + self.size]


_Dropped = deque[tuple[int, Block, int, int]]


class Pool:
    """Buffers of one memory type. The caller holds the device's lock."""

    def __init__(
        self, device: CData, physical: PhysicalDevice, preferences: Sequence[int], mappable: bool
    ) -> None:
        self.device = device
        probe, needs = _create_buffer(device, ALIGNMENT)
        vk.call("vkDestroyBuffer", device, probe, ffi.NULL)
        self.type_index, flags, self.capacity = physical.memory_type(
            needs.memoryTypeBits, preferences
        )
        coherent = (
            lib.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | lib.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
        )
        self.mapped = mappable and flags & coherent == coherent
        self.readable = self.mapped and bool(flags & lib.VK_MEMORY_PROPERTY_HOST_CACHED_BIT)
        self.blocks: list[Block] = []
        self.bytes_in_use = self.peak_bytes = 0
        self.bytes_in_flight = 0  # Dropped, but still touched by unfinished work.
        self._dropped: _Dropped = deque()
        self._in_flight: list[tuple[int, int, Block, int, int]] = []
        self._order = itertools.count()

    def collect(self, completed: int) -> None:
        """Free the dropped buffers that no submission after `completed` touches."""
        while self._dropped:
            ticket, block, offset, size = self._dropped.popleft()
            self.bytes_in_use -= size
            self.bytes_in_flight += size
            heapq.heappush(self._in_flight, (ticket, next(self._order), block, offset, size))
        while self._in_flight and self._in_flight[0][0] <= completed:
            _, _, block, offset, size = heapq.heappop(self._in_flight)
            self.bytes_in_flight -= size
            block.holes.give(offset, offset + _padded(size))

    def take(self, size: int) -> Buffer | None:
        """A buffer from the blocks that there are, if one has room."""
        padded = _padded(size)
        for block in self.blocks:
            offset = block.holes.take(padded)
            if offset is not None:
                self.bytes_in_use += size
                if self.bytes_in_use > self.peak_bytes:
                    self.peak_bytes = self.bytes_in_use
                return Buffer(block, offset, size, self._dropped)
        return None

    def grow(self, size: int, spare: bool) -> None:
        """Add a block for `size` bytes, with room to `spare` if it is a small one."""
        self.trim()
        size = max(_padded(size), BLOCK_BYTES * spare)
        if size > self.available:
            raise OutOfMemoryError("its heap is full")
        self.blocks.append(Block(self, size))

    def trim(self) -> None:
        """Give empty blocks back to the driver."""
        for block in [b for b in self.blocks if b.holes.ranges == [(0, b.size)]]:
            self.blocks.remove(block)
            block.close()

    @property
    def available(self) -> int:
        return self.capacity - sum(block.size for block in self.blocks)

    def close(self) -> None:
        while self.blocks:
            self.blocks.pop().close()


def _padded(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT or ALIGNMENT


def _create_buffer(device: CData, size: int) -> tuple[CData, CData]:
    usage = (
        lib.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
        | lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
        | lib.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
        | lib.VK_BUFFER_USAGE_TRANSFER_DST_BIT
    )
    buffer = vk.create("VkBuffer", device, vk.struct("VkBufferCreateInfo", size=size, usage=usage))
    return buffer, vk.output(
        "VkMemoryRequirements", "vkGetBufferMemoryRequirements", device, buffer
    )
