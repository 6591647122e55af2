"""Global, shared and scratch memory, each of which checks the accesses that it serves."""

import enum
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tools.rdna3.errors import RaceError, StrayAccessError
from tools.rdna3.floats import Array

POISON = 0x7FC17FC1  # A NaN as a float32, and in each half as a float16.
ADDRESS_MASK = 2**48 - 1  # The hardware ignores an address's upper bits.


class Use(enum.Flag):
    LOAD = enum.auto()
    STORE = enum.auto()
    ATOMIC = enum.auto()

    def __str__(self) -> str:
        return str(self.name).lower()


class Piece(NamedTuple):
    """Where some of an instruction's accesses go: to the items at these indices."""

    accesses: Array | slice
    items: Array
    indices: Array


Pieces: TypeAlias = Iterator[Piece]


def item_type(size: int) -> np.dtype[Any]:
    """A type that NumPy moves quickly. Its values mean nothing."""
    return np.dtype({1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "c16"}.get(size, f"V{size}"))


def _items(data: Array, offsets: Array, size: int) -> tuple[Array, Array]:
    """A view of memory as items of this size, and the indices of those at these byte offsets."""
    if size % 3 == 0 or np.bitwise_or.reduce(offsets) % size:
        return np.ndarray((data.nbytes - size + 1,), item_type(size), data, strides=(1,)), offsets
    return np.ndarray(data.nbytes // size, item_type(size), data), offsets >> size.bit_length() - 1


class Range(NamedTuple):
    address: int
    data: Array
    uses: Use


class GlobalMemory:
    """The ranges that one dispatch may touch."""

    def __init__(self, ranges: Sequence[Range]) -> None:
        self._ranges = [each._replace(address=each.address & ADDRESS_MASK) for each in ranges]

    def locate(self, addresses: Array, size: int, use: Use) -> Pieces:
        allowed = [each for each in self._ranges if use in each.uses]
        low, high = int(addresses.min()), int(addresses.max())
        for start, data, _ in allowed:
            if start <= low and high + size <= start + data.size:
                yield Piece(slice(None), *_items(data, addresses - start, size))
                return
        left = np.ones(addresses.size, bool)
        for start, data, _ in allowed:
            inside = left & (addresses >= start) & (addresses + size <= start + data.size)
            if inside.any():
                yield Piece(inside, *_items(data, addresses[inside] - start, size))
                left &= ~inside
        if left.any():
            raise self._stray(int(addresses[left][0]), size, use)

    def _stray(self, address: int, size: int, use: Use) -> StrayAccessError:
        def distance(each: Range) -> int:
            return max(each.address - address, address - each.address - each.data.size + 1, 0)

        start, data, uses = min(self._ranges, key=distance)
        return StrayAccessError(
            f"a {use} of {size} bytes is outside the dispatch's ranges: at byte "
            f"{address - start} of the nearest, which has {data.size} bytes "
            f"to {'read' if uses is Use.LOAD else 'write'}"
        )


def _check_bounds(addresses: Array, size: int, limit: int, use: Use, memory: str) -> None:
    for address in (int(addresses.min()), int(addresses.max())):
        if not 0 <= address <= limit - size:
            raise StrayAccessError(
                f"a {use} of {size} bytes at {address} is outside "
                f"the {limit} bytes of {memory} memory"
            )


class ScratchMemory:
    """Each lane's private memory, for spills and for arrays with a variable index."""

    def __init__(self, lanes: int, size: int) -> None:
        self._size = size
        self._data = np.full(lanes * size // 4, POISON, np.uint32)
        self._starts = np.arange(lanes) * size

    def locate(self, addresses: Array, size: int, use: Use, lanes: Array | slice) -> Pieces:
        _check_bounds(addresses, size, self._size, use, "scratch")
        yield Piece(slice(None), *_items(self._data, self._starts[lanes] + addresses, size))


class SharedMemory:
    """Each workgroup's shared memory, and which bytes each wave has used since the last barrier.

    Comparing those bytes at the next barrier finds a race in whatever order the waves ran.
    """

    def __init__(self, workgroups: int, waves: int, width: int, size: int) -> None:
        self._size = size
        self._data = np.full(workgroups * size // 4, POISON, np.uint32)
        wave = np.arange(workgroups * waves).repeat(width)
        self._starts, self._mark_starts = wave // waves * size, wave * size
        self._shape = (workgroups, waves)
        self._grain = 4  # The bytes to a mark, until an access takes only a part of a word.
        self._marks: dict[Use, Array] = {}

    def locate(self, addresses: Array, size: int, use: Use, lanes: Array | slice) -> Pieces:
        _check_bounds(addresses, size, self._size, use, "shared")
        if self._shape[1] > 1:
            self._mark(self._mark_starts[lanes] + addresses, size, use)
        yield Piece(slice(None), *_items(self._data, self._starts[lanes] + addresses, size))

    def _mark(self, offsets: Array, size: int, use: Use) -> None:
        if (size | np.bitwise_or.reduce(offsets)) % self._grain:
            self._marks = {
                each: marks.repeat(self._grain, 2) for each, marks in self._marks.items()
            }
            self._grain = 1
        if use not in self._marks:
            self._marks[use] = np.zeros((*self._shape, self._size // self._grain), np.uint8)
        shift = self._grain.bit_length() - 1
        items, indices = _items(self._marks[use], offsets >> shift, size >> shift)
        items[indices] = np.ones(size >> shift, np.uint8).view(items.dtype)

    def synchronize(self, workgroups: Array) -> None:
        """All the waves of these workgroups have reached a barrier, or their end."""
        everyone = workgroups.all()
        marks = {use: each if everyone else each[workgroups] for use, each in self._marks.items()}
        if marks.keys() - {Use.LOAD}:
            _check_races(marks, self._grain)
        if everyone:
            self._marks = {}
        for each in self._marks.values():
            each[workgroups] = 0


def _check_races(marks: dict[Use, Array], grain: int) -> None:
    """A byte that several waves used must have been only loaded, or only changed atomically."""
    first, *others = marks.values()
    used = first
    for each in others:
        used = used | each
    by_several = used.sum(1, dtype=np.uint8) > 1
    if not by_several.any():
        return
    found = {use: each.any(1) for use, each in marks.items()}
    stored, loaded, changed = (found.get(use, False) for use in (Use.STORE, Use.LOAD, Use.ATOMIC))
    if (races := by_several & (stored | (loaded & changed))).any():
        workgroup, place = np.argwhere(races)[0]
        uses = " and ".join(
            f"a {use} by wave {wave}"
            for use, each in marks.items()
            for wave in np.flatnonzero(each[workgroup, :, place])
        )
        raise RaceError(f"a race in shared memory: no barrier parts {uses} at byte {place * grain}")
