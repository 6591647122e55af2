"""Ops that copy elements to other places. They follow NumPy, and the pixel shuffles PyTorch."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from vkconv.core import parsing
from vkconv.core.dtypes import BOOL, INT64
from vkconv.core.operands import constant, operand
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import function, where
from vkconv.functional.index import taken
from vkconv.functional.known import host_values, iota
from vkconv.functional.operands import owned
from vkconv.functional.shape import along, apart, broadcast_to, concat, expand, moveaxis, shape_of
from vkconv.functional.subscripts import updated
from vkconv.ir.op import with_size


@parsing.axis_or_dim
def roll(x: ArrayLike, shift: PerAxis, axis: PerAxis | None = None) -> Tensor:
    """x moved along some axes, or as if flattened. What leaves at one end enters at the other."""
    y = source = owned(x, "roll")
    if axis is None:
        return roll(source.ravel(), shift, 0).reshape(source.shape)
    for step, each in np.broadcast(shift, axis):
        at = parsing.axis("roll", "axis", each, y.ndim)
        size = y.shape[at]
        if cut := -parsing.integer("roll", "shift", step, -(2**63), 2**63) % max(size, 1):
            y = concat([along(y, at, range(cut, size)), along(y, at, range(cut))], at)
    return apart(y, source)


def tile(x: ArrayLike, reps: PerAxis) -> Tensor:
    """x side by side with itself, so many times along each of the last axes."""
    source = owned(x, "tile")
    return apart(tiled(source, shape_of("tile", reps)), source)


def tiled(x: Tensor, counts: Sequence[int]) -> Tensor:
    """`tile`, but a broadcast of x where that is enough."""
    rank = max(x.ndim, len(counts))
    sizes, counts = ((1,) * (rank - len(each)) + tuple(each) for each in (x.shape, counts))
    pairs = list(zip(counts, sizes, strict=True))
    spaced = x.reshape([n for size in sizes for n in (1, size)])
    repeated = broadcast_to(spaced, [n for pair in pairs for n in pair])
    return repeated.reshape([count * size for count, size in pairs])


@parsing.axis_or_dim
def repeat(x: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Tensor:
    """Each element along an axis, or of the flattened x, so many times in a row."""
    source = owned(x, "repeat")
    if axis is None:
        return repeat(source.ravel(), repeats, 0)
    axis = parsing.axis("repeat", "axis", axis, source.ndim)
    counts = host_values("repeat", operand(repeats, "repeat", "repeats"), "repeats")
    size, before, after = source.shape[axis], source.shape[:axis], source.shape[axis + 1 :]
    if counts.size != 1:
        return taken(source, constant(np.arange(size).repeat(counts)), axis)
    count = parsing.integer("repeat", "repeats", counts.item(), 0)
    repeated = expand(source.reshape(*before, size, 1, *after), (*before, size, count, *after))
    return apart(repeated.reshape(*before, size * count, *after), source)


def meshgrid(*arrays: ArrayLike, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Each vector, repeated along the axes of the others. "xy" swaps the first two axes."""
    vectors = [owned(each, "meshgrid", "an array").ravel() for each in arrays]
    axes = list(range(len(vectors)))
    if parsing.choice("meshgrid", "indexing", indexing, ("xy", "ij")) == "xy":
        axes[:2] = axes[:2][::-1]
    shape = tuple([vectors[axis].size for axis in axes])
    lines = [
        vector.reshape(with_size((1,) * len(axes), axis, vector.size))
        for vector, axis in zip(vectors, axes, strict=True)
    ]
    return tuple([expand(line, shape).copy() for line in lines])


def tril(x: ArrayLike, k: ArrayLike = 0) -> Tensor:
    """x with zeros above the `k`th diagonal of its last two axes."""
    source, diagonal, columns = _triangle("tril", x, k)
    return where(columns <= diagonal, source, constant(0, source.dtype))


def triu(x: ArrayLike, k: ArrayLike = 0) -> Tensor:
    """x with zeros below the `k`th diagonal of its last two axes."""
    source, diagonal, columns = _triangle("triu", x, k)
    return where(diagonal <= columns, source, constant(0, source.dtype))


@parsing.axis_or_dim
def diff(
    x: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Tensor:
    """The differences of neighbours along an axis, taken `n` times."""
    y = owned(x, "diff")
    axis = parsing.axis("diff", "axis", axis, y.ndim)
    if not parsing.integer("diff", "n", n, 0):
        return y
    parts = [operand(each, "diff", "an end") for each in (prepend, y, append) if each is not None]
    if len(parts) > 1:
        edge = with_size(y.shape, axis, 1)
        y = concat([part if part.ndim else expand(part, edge) for part in parts], axis)
    for _ in range(n):
        places = range(y.shape[axis])
        later, earlier = along(y, axis, places[1:]), along(y, axis, places[:-1])
        y = later != earlier if y.dtype == BOOL else later - earlier
    return y


def pixel_shuffle(x: ArrayLike, upscale_factor: int) -> Tensor:
    """(..., C·r², H, W) as (..., C, H·r, W·r)."""
    source = operand(x, "pixel_shuffle", "x")
    r = parsing.integer("pixel_shuffle", "upscale_factor", upscale_factor, 1)
    return apart(depth_to_space("pixel_shuffle", source, r), source)


def pixel_unshuffle(x: ArrayLike, downscale_factor: int) -> Tensor:
    """(..., C, H·r, W·r) as (..., C·r², H, W)."""
    source = operand(x, "pixel_unshuffle", "x")
    r = parsing.integer("pixel_unshuffle", "downscale_factor", downscale_factor, 1)
    return apart(space_to_depth("pixel_unshuffle", source, r), source)


def depth_to_space(op: str, x: Tensor, r: int, blocks_first: bool = False) -> Tensor:
    """With `blocks_first`, the depth is ordered as (r, r, C), and otherwise as (C, r, r)."""
    if x.ndim < 3 or x.shape[-3] % (r * r):
        raise ValueError(f"{op}: x must be (..., C·{r * r}, H, W), got {x.shape}")
    *batch, depth, h, w = x.shape
    n, c = math.prod(batch), depth // (r * r)
    if blocks_first:
        moved = x.reshape(n, r, r, c, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        moved = x.reshape(n, c, r, r, h, w).transpose(0, 1, 4, 2, 5, 3)
    return moved.reshape(*batch, c, h * r, w * r)


def space_to_depth(op: str, x: Tensor, r: int, blocks_first: bool = False) -> Tensor:
    """The reverse of `depth_to_space`."""
    if x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise ValueError(f"{op}: x must be (..., C, H·{r}, W·{r}), got {x.shape}")
    *batch, c, h, w = x.shape
    blocks = x.reshape(math.prod(batch), c, h // r, r, w // r, r)
    moved = blocks.transpose((0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4))
    return moved.reshape(*batch, c * r * r, h // r, w // r)


def with_diagonal(x: Tensor, values: Tensor, offset: int, axis1: int, axis2: int) -> Tensor:
    """A copy of x with these values on a `diagonal`."""
    matrices, steps = moveaxis(x, (axis1, axis2), (-2, -1)), np.arange(values.shape[-1])
    rows, columns = constant(steps + max(-offset, 0)), constant(steps + max(offset, 0))
    return moveaxis(updated(matrices, (..., rows, columns), values), (-2, -1), (axis1, axis2))


def _triangle(op: str, x: ArrayLike, k: ArrayLike) -> tuple[Tensor, Tensor, Tensor]:
    """x, the column in which each of its rows meets the diagonal, and the columns' numbers."""
    source, offset = operand(x, op, "x"), operand(k, op, "k")
    if not source.ndim:
        raise ValueError(f"{op}: x must have axes, got a single number")
    if offset.size != 1 or offset.dtype.kind not in "iu":
        raise TypeError(f"{op}: k must be an integer, got {k!r}")
    matrix = source.shape[-2:]  # As in NumPy, a vector stands for each row of a square.
    diagonal = function("add", iota(matrix[0], 1), offset.reshape(()), dtype=INT64)
    return source, diagonal, iota(matrix[-1])
