"""Device memory: the driver's allocations, and buffers as ranges of them."""

import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vkrt import binding as vk
from vkrt.binding import CData, ffi, lib
from vkrt.heaps import COHERENT, MemoryType

ALIGNMENT = 256  # Also the most that `nonCoherentAtomSize` can be.


def padded(size: int) -> int:
    """The bytes that a buffer of this size takes."""
    return -(-size // ALIGNMENT) * ALIGNMENT or ALIGNMENT


class Block:
    """One Vulkan allocation under one Vulkan buffer. It holds neither until it is opened."""

    def __init__(self, device: CData, size: int, families: Sequence[int] = ()) -> None:
        """`families` has the queue families that use it."""
        self._device, self._families = device, families
        self.size = size
        self.address = 0
        self.coherent = True
        self.host: NDArray[np.uint8] | None = None
        self.buffer = vk.Owned("VkBuffer", device)
        self._memory = vk.Owned("VkDeviceMemory", device, "vkFreeMemory")

    def open(self, kind: MemoryType, mapped: bool) -> None:
        device, needs = self._device, self._create_buffer()
        flags = vk.struct(
            "VkMemoryAllocateFlagsInfo", flags=lib.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT
        )
        info = vk.struct(
            "VkMemoryAllocateInfo",
            pNext=flags,
            allocationSize=needs.size,
            memoryTypeIndex=kind.number,
        )
        memory = self._memory.create(info, creator="vkAllocateMemory")
        vk.call("vkBindBufferMemory", device, self.buffer.handle, memory, 0)
        if mapped:
            self.coherent = kind.has(COHERENT)
            pointer = vk.output("void *", "vkMapMemory", device, memory, 0, self.size, 0)
            if int(ffi.cast("intptr_t", pointer)) in (0, -1):  # lavapipe passes on mmap's failure.
                raise vk.failure("vkMapMemory", lib.VK_ERROR_MEMORY_MAP_FAILED)
            self.host = np.frombuffer(ffi.buffer(pointer, self.size), np.uint8)
        where = vk.struct("VkBufferDeviceAddressInfo", buffer=self.buffer.handle)
        self.address = vk.call("vkGetBufferDeviceAddress", device, where)

    def synchronize(self, function: str, offset: int, size: int) -> None:
        """Flush or invalidate the host's cache of a buffer."""
        span = vk.struct(
            "VkMappedMemoryRange", memory=self._memory.handle, offset=offset, size=padded(size)
        )
        vk.call(function, self._device, 1, span)

    def close(self) -> None:
        self.host = None
        self.buffer.destroy()
        self._memory.destroy()

    @classmethod
    def allowed_types(cls, device: CData) -> int:
        """A bit for each memory type that a block can have."""
        probe = cls(device, ALIGNMENT)
        try:
            return int(probe._create_buffer().memoryTypeBits)
        finally:
            probe.close()

    def _create_buffer(self) -> CData:
        """Create the buffer, and return what it needs of its memory."""
        usage = (
            lib.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
            | lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
            | lib.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
            | lib.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        )
        info = vk.struct(
            "VkBufferCreateInfo",
            size=self.size,
            usage=usage,
            queueFamilyIndexCount=len(self._families),
            pQueueFamilyIndices=list(self._families),
        )
        if len(self._families) > 1:
            info.sharingMode = lib.VK_SHARING_MODE_CONCURRENT
        buffer = self.buffer.create(info)
        return vk.output(
            "VkMemoryRequirements", "vkGetBufferMemoryRequirements", self._device, buffer
        )


class Lease(weakref.ref["Buffer"]):
    """What a pool knows of a buffer. It outlives the buffer until the device is done with it."""

    __slots__ = ("block", "offset", "size", "ticket")
    __hash__ = object.__hash__  # A weak reference has no other hash once it is dead.

    block: Block
    offset: int
    size: int
    ticket: int
    """The last submission that touches the buffer."""


class Buffer:
    """A range of device memory. When the last reference goes, its lease is put in `dropped`."""

    __slots__ = ("__weakref__", "address", "block", "lease", "offset", "size", "unfinished")

    def __init__(self, block: Block, offset: int, size: int, dropped: deque[Lease]) -> None:
        self.block = block
        self.offset = offset
        self.size = size
        self.address = block.address + offset
        self.unfinished = False  # Set while only a part of the work that writes it is recorded.
        # The callback is built in, so it needs no lock and no interrupt can be raised inside it.
        self.lease = lease = Lease(self, dropped.append)
        lease.block, lease.offset, lease.size, lease.ticket = block, offset, size, 0

    def write(self, array: NDArray[Any], dtype: DTypeLike) -> None:
        np.copyto(self.host.view(dtype).reshape(array.shape), array, "unsafe")
        if not self.block.coherent:
            self.block.synchronize("vkFlushMappedMemoryRanges", self.offset, self.size)

    def read(self) -> NDArray[np.uint8]:
        """The mapped memory itself."""
        if not self.block.coherent:
            self.block.synchronize("vkInvalidateMappedMemoryRanges", self.offset, self.size)
        return self.host

    @property
    def host(self) -> NDArray[np.uint8]:
        assert self.block.host is not None, "the pool is not mapped"
        return self.block.host[self.offset : self.offset + self.size]
