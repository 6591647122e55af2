"""The shape ops. They follow NumPy, and give views where it does."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler.apply import apply, executor, move
from vkconv.core import parsing
from vkconv.core.dtypes import Shape
from vkconv.core.operands import operand
from vkconv.core.tensor import Tensor
from vkconv.functional.operands import owned, together
from vkconv.ir.movement import Concat, Expand, Reshape, Slice, Transpose


def transpose(x: ArrayLike, axes: Sequence[int] | None = None) -> Tensor:
    """x with its axes in this order, or else reversed."""
    return transposed(owned(x, "transpose"), axes)


def transposed(source: Tensor, axes: Sequence[int] | None) -> Tensor:
    rank = len(source.shape)
    order = parsing.axes("transpose", "axes", axes, rank)[:: -1 if axes is None else 1]
    if len(order) != rank:
        raise ValueError(f"transpose: axes must name all {rank} axes of x, got {axes!r}")
    return move("transpose", Transpose(order), source)


def concat(arrays: Sequence[Any], axis: int = 0) -> Tensor:
    """The arrays joined along an axis. The result has the widest of their types."""
    return _joined("concat", _listed("concat", arrays), axis)


def stack(arrays: Sequence[ArrayLike], axis: int = 0) -> Tensor:
    """Arrays of one shape, joined along a new axis."""
    parts = _listed("stack", arrays)
    if len({part.shape for part in parts}) > 1:
        raise ValueError(f"stack: the shapes must be equal, got {[part.shape for part in parts]}")
    shape = parts[0].shape
    axis = parsing.axis("stack", "axis", axis, len(shape) + 1)
    return _joined("stack", [p.reshape(*shape[:axis], 1, *shape[axis:]) for p in parts], axis)


def split(x: ArrayLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """As `numpy.split`: x in so many equal parts along an axis, or cut at these indices."""
    source = owned(x, "split")
    axis = parsing.axis("split", "axis", axis, len(source.shape))
    size, name, given = source.shape[axis], "indices_or_sections", np.asarray(indices_or_sections)
    if given.ndim:
        limit = parsing.AXIS_LIMIT
        cuts = [parsing.integer("split", name, at, -limit) for at in given.tolist()]
    else:
        count = parsing.integer("split", name, given.item(), 1)
        if size % count:
            raise ValueError(f"split: an axis of {size} has no {count} equal parts")
        cuts = [size // count * part for part in range(1, count)]
    pairs = itertools.pairwise([0, *cuts, size])
    return [along(source, axis, range(size)[start:stop]) for start, stop in pairs]


def pixel_shuffle(x: ArrayLike, upscale_factor: int) -> Tensor:
    """(..., C·r², H, W) as (..., C, H·r, W·r)."""
    source = operand(x, "pixel_shuffle", "x")
    r = parsing.integer("pixel_shuffle", "upscale_factor", upscale_factor, 1)
    if len(source.shape) < 3 or source.shape[-3] % (r * r):
        raise ValueError(f"pixel_shuffle: x must be (..., C·{r * r}, H, W), got {source.shape}")
    *batch, channels, h, w = source.shape
    blocks = source.reshape(math.prod(batch), channels // (r * r), r, r, h, w)
    moved = move("pixel_shuffle", Transpose((0, 1, 4, 2, 5, 3)), blocks)
    return executor.get().copy(moved).reshape(*batch, channels // (r * r), h * r, w * r)


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    """x under a shape that is known to have its size."""
    return x if shape == x.shape else move("reshape", Reshape(shape), x)


def along(x: Tensor, axis: int, places: range) -> Tensor:
    """A slice of one axis, at places that it is known to have."""
    return move("slice", Slice.along(x.shape, axis, places), x)


def expand(x: Tensor, shape: Shape) -> Tensor:
    """x broadcast to a shape that it is known to fit."""
    return move("expand", Expand(shape), x)


def _listed(op: str, arrays: Sequence[Any]) -> list[Tensor]:
    if not isinstance(arrays, list | tuple) or not arrays:
        raise TypeError(f"{op}: expected a list of arrays, got {arrays!r:.60}")
    return together(op, arrays, "an array")


def _joined(op: str, parts: list[Tensor], axis: int) -> Tensor:
    axis = parsing.axis(op, "axis", axis, len(parts[0].shape))
    return apply(op, Concat(axis), {f"x{i}": part for i, part in enumerate(parts)})
