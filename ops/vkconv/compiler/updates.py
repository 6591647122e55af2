"""A write through a view, as ops that make a new value."""

import numpy as np

from vkconv.compiler.apply import apply, move
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.core.view import inverse
from vkconv.ir.index import Scatter
from vkconv.ir.movement import Concat, Movement, Reshape, Slice, Transpose

_NAME = "write"


def written(op: Movement, x: Tensor, part: Tensor) -> Tensor:
    """The values of x, but with `part` in the view that `op` takes of it."""
    match op:
        case Transpose(axes):
            return move(_NAME, Transpose(inverse(axes)), part)
        case Slice(ranges):
            for axis in reversed(range(x.ndim)):
                around = (*ranges[:axis], *map(range, x.shape[axis:]))
                part = _along(move(_NAME, Slice(around), x), axis, ranges[axis], part)
            return part
    return move(_NAME, Reshape(x.shape), part)


def _along(x: Tensor, axis: int, places: range, part: Tensor) -> Tensor:
    """x, with `part` at these places of one axis."""
    size = x.shape[axis]
    if len(places) > 1 and abs(places.step) > 1:
        indices = constant(np.reshape(places, [-1 if a == axis else 1 for a in range(x.ndim)]))
        return apply(_NAME, Scatter(axis), {"x": x, "indices": indices, "updates": part})
    if len(places) > 1 and places.step < 0:
        places, part = places[::-1], _sliced(part, axis, range(len(places))[::-1])
    if len(places) == size:
        return part
    before, after = (
        _sliced(x, axis, range(places[0])),
        _sliced(x, axis, range(places[-1] + 1, size)),
    )
    parts = [each for each in (before, part, after) if each.size]
    return apply(_NAME, Concat(axis), {f"x{at}": each for at, each in enumerate(parts)})


def _sliced(x: Tensor, axis: int, places: range) -> Tensor:
    return move(_NAME, Slice.along(x.shape, axis, places), x)
