"""Placing intermediates and workspaces in shared memory by lifetime. It needs no device."""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkconv.kernels.schedule import round_up
from vkrt import DeviceInfo
from vkrt.memory import ALIGNMENT

_FEW = 64


class Lifetime(NamedTuple):
    size: int
    first: int
    last: int
    """The first and the last step that touch it."""


def block_bytes(info: DeviceInfo) -> int:
    """An arena is made of allocations of this size."""
    return info.max_allocation // ALIGNMENT * ALIGNMENT


def place(items: Sequence[Lifetime], limit: int) -> tuple[list[int], int]:
    """Each item's offset, and the bytes of all. No item crosses a multiple of `limit`, so an
    arena that is too large for one allocation can be several.

    The largest go first, each into the lowest gap that it fits.
    """
    offsets = [0] * len(items)
    firsts, lasts, starts, ends = np.zeros((4, len(items)), np.int64)
    for count, (at, item) in enumerate(sorted(enumerate(items), key=lambda pair: -pair[1].size)):
        size, offset = round_up(item.size, ALIGNMENT), 0
        (near,) = ((firsts[:count] <= item.last) & (lasts[:count] >= item.first)).nonzero()
        for start, end in _merged(starts[near], ends[near]):
            if offset + size <= start:
                break
            offset = max(offset, end)
            offset = round_up(offset, limit) if offset % limit + size > limit else offset
        offsets[at] = starts[count] = offset
        firsts[count], lasts[count], ends[count] = item.first, item.last, offset + size
    return offsets, int(ends.max(initial=0))


def most_alive(items: Collection[Lifetime]) -> int:
    """The bytes of the largest set that is alive at once, which no placing can beat."""
    changes = [(i.first, i.size) for i in items] + [(i.last + 1, -i.size) for i in items]
    return max(itertools.accumulate(size for _, size in sorted(changes)), default=0)


def _merged(starts: NDArray[np.int64], ends: NDArray[np.int64]) -> list[tuple[int, int]]:
    """Ranges in order. Many are first joined where they touch, to leave few to step over."""
    if len(starts) > _FEW:
        starts, ends = np.sort(starts), np.sort(ends)
        (gaps,) = (starts[1:] > ends[:-1]).nonzero()
        starts, ends = starts[np.r_[0, gaps + 1]], ends[np.r_[gaps, -1]]
    return sorted(zip(starts.tolist(), ends.tolist(), strict=True))
