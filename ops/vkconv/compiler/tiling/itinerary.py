"""A tiled plan as data. Its values lie on the host, and are known by their numbers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import vkrt
from vkconv.core.dtypes import Array, Dtype, Shape
from vkconv.core.view import Order, inverse

Places: TypeAlias = tuple[range, ...]
Box: TypeAlias = Any
"""An index that gives a view, also of an array with no axes."""


class HostValue(NamedTuple):
    shape: Shape
    dtype: Dtype
    order: Order
    """How its axes lie in memory, on the host and in a tile."""

    def empty(self) -> Array:
        try:
            array = np.empty([self.shape[axis] for axis in self.order], self.dtype)
        except MemoryError:
            nbytes = math.prod(self.shape) * self.dtype.itemsize
            raise vkrt.OutOfMemoryError(
                f"a value of shape {self.shape} takes {nbytes:,} bytes, which the host cannot hold"
            ) from None
        return array.transpose(inverse(self.order))


class TileRead(NamedTuple):
    value: int
    places: Places


class TileWrite(NamedTuple):
    value: int
    within: Places
    """The part of the tile's result that is kept."""
    places: Places
    elements: int
    """For a statistic, the elements from which the tile has each of its numbers."""


class TileRun(NamedTuple):
    description: int
    reads: Sequence[TileRead]
    writes: Sequence[TileWrite]


class Gathered(NamedTuple):
    """A reduction that is put together from those of the tiles."""

    kind: str
    elements: int
    values: Mapping[str, int]
    """By their roles."""


class StageRun(NamedTuple):
    tiles: Sequence[TileRun]
    results: Sequence[int]
    """But for those that are gathered."""
    gathered: Sequence[Gathered]
    arena_bytes: int
    port_bytes: int
    title: str
    flops: int
    untiled_flops: int


class Itinerary(NamedTuple):
    values: Sequence[HostValue]
    """The arguments are the first."""
    constants: Mapping[int, Array]
    stages: Sequence[StageRun]
    results: Sequence[int]

    @property
    def nbytes(self) -> int:
        """What a run takes beside the constants."""
        return max([stage.arena_bytes + stage.port_bytes for stage in self.stages], default=0)


CLASSES = HostValue, TileRead, TileWrite, TileRun, Gathered, StageRun, Itinerary


def box_of(places: Places) -> Box:
    return (..., *[slice(each.start, each.stop) for each in places])
