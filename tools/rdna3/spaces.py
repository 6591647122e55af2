"""Global, shared and scratch memory, each of which checks the accesses that it serves."""

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tools.rdna3.errors import OutOfRangeError, RaceError
from tools.rdna3.floats import Array

POISON = 0x7FC17FC1  # A NaN as a float32, and in each half as a float16.
ADDRESS_MASK = 2**48 - 1  # The hardware ignores an address's upper bits.


class Use(enum.Enum):
    LOAD = "load"
    STORE = "store"
    ATOMIC = "atomic"


class Piece(NamedTuple):
    """Where some of an instruction's accesses go."""

    accesses: Array | slice
    items: Array
    """An item of the access's size at every byte of a memory."""
    offsets: Array


Pieces: TypeAlias = Iterator[Piece]


def _items(data: Array, size: int) -> Array:
    return np.ndarray((data.nbytes - size + 1,), f"V{size}", data, strides=(1,))


class Range(NamedTuple):
    address: int
    data: Array
    writable: bool


class GlobalMemory:
    """The ranges that one dispatch may touch."""

    def __init__(self, ranges: Sequence[Range]) -> None:
        self._ranges = [each._replace(address=each.address & ADDRESS_MASK) for each in ranges]

    def locate(self, addresses: Array, size: int, use: Use) -> Pieces:
        allowed = [each for each in self._ranges if each.writable or use is Use.LOAD]
        low, high = int(addresses.min()), int(addresses.max())
        for start, data, _ in allowed:
            if start <= low and high + size <= start + data.size:
                yield Piece(slice(None), _items(data, size), addresses - start)
                return
        left = np.ones(addresses.size, bool)
        for start, data, _ in allowed:
            inside = left & (addresses >= start) & (addresses + size <= start + data.size)
            if inside.any():
                yield Piece(inside, _items(data, size), addresses[inside] - start)
                left &= ~inside
        if left.any():
            raise self._stray(int(addresses[left][0]), size, use)

    def _stray(self, address: int, size: int, use: Use) -> OutOfRangeError:
        def distance(each: Range) -> int:
            return max(each.address - address, address - each.address - each.data.size + 1, 0)

        start, data, writable = min(self._ranges, key=distance)
        return OutOfRangeError(
            f"a {use.value} of {size} bytes is outside the dispatch's ranges: at byte "
            f"{address - start} of the nearest, which has {data.size} bytes "
            f"to {'write' if writable else 'read'}"
        )


def _check_bounds(addresses: Array, size: int, limit: int, use: Use, memory: str) -> None:
    for address in (int(addresses.min()), int(addresses.max())):
        if not 0 <= address <= limit - size:
            raise OutOfRangeError(
                f"a {use.value} of {size} bytes at {address} is outside "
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
        yield Piece(slice(None), _items(self._data, size), self._starts[lanes] + addresses)


class SharedMemory:
    """Each workgroup's shared memory, and which bytes each wave has used since the last barrier.

    Comparing those bytes at the next barrier finds a race in whatever order the waves ran.
    """

    def __init__(self, workgroups: int, waves: int, width: int, size: int) -> None:
        self._size = size
        self._data = np.full(workgroups * size // 4, POISON, np.uint32)
        wave = np.arange(workgroups * waves).repeat(width)
        self._starts, self._mark_starts = wave // waves * size, wave * size
        self._shape = (workgroups, waves, size)
        self._marks: dict[Use, Array] = {}

    def locate(self, addresses: Array, size: int, use: Use, lanes: Array | slice) -> Pieces:
        _check_bounds(addresses, size, self._size, use, "shared")
        if self._shape[1] > 1:
            if use not in self._marks:
                self._marks[use] = np.zeros(self._shape, np.uint8)
            _items(self._marks[use], size)[self._mark_starts[lanes] + addresses] = b"\1" * size
        yield Piece(slice(None), _items(self._data, size), self._starts[lanes] + addresses)

    def synchronize(self, workgroups: Array) -> None:
        """All the waves of these workgroups have reached a barrier, or their end."""
        everyone = workgroups.all()
        marks = {use: each if everyone else each[workgroups] for use, each in self._marks.items()}
        if marks.keys() - {Use.LOAD}:
            _check_races(marks)
        if everyone:
            self._marks = {}
        for each in self._marks.values():
            each[workgroups] = 0


def _check_races(marks: dict[Use, Array]) -> None:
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
        workgroup, byte = np.argwhere(races)[0]
        uses = [
            f"a {use.value} by wave {wave}"
            for use, each in marks.items()
            for wave in np.flatnonzero(each[workgroup, :, byte])
        ]
        raise RaceError(
            f"a race in shared memory: no barrier parts {' and '.join(uses)} at byte {byte}"
        )
