"""Which memory a device's buffers come from, and when the driver is asked for more."""

import contextlib
from collections.abc import Sequence

from vkrt.binding import CData
from vkrt.errors import OutOfMemoryError
from vkrt.heaps import CACHED, COHERENT, LOCAL, VISIBLE, Heaps
from vkrt.info import DeviceInfo
from vkrt.memory import ALIGNMENT, Block, Buffer
from vkrt.physical import PhysicalDevice
from vkrt.pool import BLOCK_BYTES, Pool
from vkrt.queue import Queues

_SHARED = VISIBLE | COHERENT


class Allocator:
    """A pool for tensors, and one for staging each way. The caller holds the device's lock."""

    def __init__(
        self,
        device: CData,
        physical: PhysicalDevice,
        info: DeviceInfo,
        queues: Queues,
        families: Sequence[int],
        staging: bool,
    ) -> None:
        self._physical, self._info = physical, info
        self._queues, self._queue = queues, queues.compute
        heaps = Heaps(physical, Block.allowed_types(device))
        if staging:
            main = heaps.best([LOCAL])
        else:
            main = heaps.best([LOCAL | _SHARED | CACHED, LOCAL | _SHARED, LOCAL])
            if main.heap_size < info.memory // 2:
                # An APU whose device-local heap is a small carve-out of the memory that it can use.
                main = heaps.best([_SHARED])
        host = heaps.best([_SHARED | CACHED, VISIBLE | CACHED, _SHARED])
        self.pool = Pool(device, main, not staging and main.has(_SHARED), families)
        self.uploads, self.downloads = (Pool(device, host, True, families) for _ in range(2))
        self.reads_directly = self.pool.mapped and (main.has(CACHED) or not host.has(CACHED))
        """Uncached memory is slow to read, so it is copied first if there is a cached kind."""

    def allocate(self, pool: Pool, size: int) -> Buffer:
        pool.collect(self._queue.completed)
        return pool.take(size) or self._make_room(pool, size)

    def check_size(self, pool: Pool, size: int) -> None:
        limit = min(self._info.max_allocation, pool.capacity) // ALIGNMENT * ALIGNMENT
        if size > limit:
            raise OutOfMemoryError(
                f"{size:,} bytes are needed in one piece, and {self._info.name} allows {limit:,}. "
                "Use a smaller batch or image, or float16"
            )

    def free_bytes(self) -> int:
        """What tensors can still take: the heap's headroom, and the room in our own blocks."""
        self.pool.collect(self._queue.completed)
        return self._headroom(self.pool) + self.pool.bytes_reserved - self.pool.bytes_in_use

    def close(self) -> None:
        for pool in (self.pool, self.uploads, self.downloads):
            pool.close()

    def _headroom(self, pool: Pool) -> int:
        left = self._physical.heap_left(pool.kind.heap)
        return pool.available if left is None else min(left, pool.available)

    def _make_room(self, pool: Pool, size: int) -> Buffer:
        """Reuse what finished work has let go of; failing that, ask the driver for more."""
        self.check_size(pool, size)
        for queue in self._queues.present:
            queue.poll()
        pool.collect(self._queue.completed)
        if buffer := pool.take(size):
            return buffer
        # Waiting stalls a GPU, so it may hold more. A CPU does better to reuse warm memory.
        slack = BLOCK_BYTES // 2 if self._info.kind == "cpu" else pool.capacity // 16
        if pool.bytes_in_flight < slack and max(size, BLOCK_BYTES) <= self._headroom(pool):
            with contextlib.suppress(OutOfMemoryError):
                pool.grow(size, spare=True)
                return self.allocate(pool, size)
        for queue, ticket in self._queues.flush():
            queue.wait(ticket)
        # An interrupted call may have given its buffers the ticket of a batch that is still empty.
        pool.collect(self._queue.submitted + 1)
        if buffer := pool.take(size):
            return buffer
        pool.trim()
        # The budget is an estimate, so past it the driver is still asked, for no more than we need.
        for spare in (True, False) if self._headroom(pool) >= BLOCK_BYTES else (False,):
            try:
                pool.grow(size, spare)
                return self.allocate(pool, size)
            except OutOfMemoryError as error:
                cause = str(error)
        raise OutOfMemoryError(
            f"{size:,} bytes are needed, and {self._info.name} has at most "
            f"{self._headroom(pool):,} available: {cause}. Delete tensors, or use a smaller batch "
            "or image"
        )
