"""A sub-allocating pool. Buffers are ranges of a few large Vulkan allocations."""

import bisect
import heapq
import itertools
from collections import deque
from collections.abc import Iterable, Sequence

from vkrt.binding import CData
from vkrt.errors import OutOfMemoryError
from vkrt.heaps import MemoryType
from vkrt.memory import Block, Buffer, Lease, padded

BLOCK_BYTES = 64 << 20


class Holes:
    """The free ranges of a block, in order. First fit; neighbours merge."""

    def __init__(self, size: int, taken: Iterable[tuple[int, int]] = ()) -> None:
        edges = [0, *itertools.chain.from_iterable(sorted(taken)), size]
        self.ranges = [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]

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


class Pool:
    """Buffers of one memory type. The caller holds the device's lock.

    The leases say what is taken, and the holes and byte counts follow from them. If an interrupt
    cuts an update short, the next one works those out again.
    """

    def __init__(
        self, device: CData, kind: MemoryType, mapped: bool, families: Sequence[int]
    ) -> None:
        self._device, self._families = device, families
        self.kind, self.mapped, self.capacity = kind, mapped, kind.heap_size
        self.bytes_in_use = self.peak_bytes = 0
        self.bytes_in_flight = 0  # Dropped, but still touched by unfinished work.
        self._blocks: list[Block] = []
        self._holes: dict[Block, Holes] = {}  # For each block that is open.
        self._held: set[Lease] = set()
        self._dropped: deque[Lease] = deque()
        self._in_flight: list[tuple[int, int, Lease]] = []  # A heap, by ticket.
        self._updating = False

    def collect(self, completed: int) -> None:
        """Free the dropped buffers that no submission after `completed` touches."""
        self._begin_update()
        while self._dropped:
            if (lease := self._dropped.popleft()) in self._held:
                heapq.heappush(self._in_flight, (lease.ticket, id(lease), lease))
                self._held.remove(lease)
                self.bytes_in_use -= lease.size
                self.bytes_in_flight += lease.size
        while self._in_flight and self._in_flight[0][0] <= completed:
            lease = heapq.heappop(self._in_flight)[2]
            self.bytes_in_flight -= lease.size
            self._holes[lease.block].give(*_range(lease))
        self._updating = False

    def take(self, size: int) -> Buffer | None:
        """A buffer from the blocks that there are, if one has room."""
        self._begin_update()
        buffer, needed = None, padded(size)
        for block, holes in self._holes.items():
            if (offset := holes.take(needed)) is not None:
                buffer = Buffer(block, offset, size, self._dropped)
                self._held.add(buffer.lease)
                self.bytes_in_use += size
                if self.bytes_in_use > self.peak_bytes:
                    self.peak_bytes = self.bytes_in_use
                break
        self._updating = False
        return buffer

    def grow(self, size: int, spare: bool) -> None:
        """Add a block for `size` bytes, with room to `spare` if it is a small one."""
        self.trim()
        size = max(padded(size), BLOCK_BYTES * spare)
        if size > self.available:
            raise OutOfMemoryError("its heap is full")
        self._blocks.append(block := Block(self._device, size, self._families))
        try:
            block.open(self.kind, self.mapped)
        except OutOfMemoryError:
            self.trim()
            raise
        self._holes[block] = Holes(size)

    def trim(self) -> None:
        """Give the driver back the blocks that are empty, or that failed to open."""
        for block in self._blocks.copy():
            if block not in self._holes or self._holes[block].ranges == [(0, block.size)]:
                self._holes.pop(block, None)
                block.close()
                self._blocks.remove(block)

    @property
    def oldest_ticket(self) -> int:
        """The first submission whose end would free a dropped buffer."""
        return self._in_flight[0][0] if self._in_flight else 0

    @property
    def bytes_reserved(self) -> int:
        return sum(block.size for block in self._holes)

    @property
    def available(self) -> int:
        """What the heap could still give, if no other program used it."""
        return self.capacity - self.bytes_reserved

    def close(self) -> None:
        self._holes.clear()
        self._held.clear()
        self._in_flight.clear()
        self.trim()

    def _begin_update(self) -> None:
        if self._updating:
            self._rebuild()
        self._updating = True

    def _rebuild(self) -> None:
        self._held.update([lease for _, _, lease in self._in_flight])
        self._in_flight.clear()
        self._dropped.extend([lease for lease in self._held if lease() is None])
        self.bytes_in_use, self.bytes_in_flight = sum(lease.size for lease in self._held), 0
        for block in self._holes:
            taken = [_range(lease) for lease in self._held if lease.block is block]
            self._holes[block] = Holes(block.size, taken)


def _range(lease: Lease) -> tuple[int, int]:
    return lease.offset, lease.offset + padded(lease.size)
