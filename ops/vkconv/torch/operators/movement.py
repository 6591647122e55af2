"""Views, copies and joins. A handler sees values, and never PyTorch's strides."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vkconv.core.dtypes import BOOL, INT32
from vkconv.core.operands import constant
from vkconv.functional import index, shape
from vkconv.functional.elementwise import where
from vkconv.functional.resample import pad
from vkconv.ir.op import with_size
from vkconv.torch.operands import as_type, axis_of, expanded, swapped
from vkconv.torch.registry import handles, require, result_dtype


@handles("alias detach clone lift_fresh_copy")
def same(x: Any) -> Any:
    return x


@handles("sym_size.int")
def size_of(x: Any, dim: int) -> int:
    return int(x.shape[dim])


@handles("sym_numel")
def count_of(x: Any) -> int:
    return math.prod(x.shape)


@handles("_assert_tensor_metadata")
def assert_type(x: Any, *wanted: Any) -> None:
    """Tracing has checked it."""


@handles("view _unsafe_view")
def view(x: Any, size: Sequence[int]) -> Any:
    return x.reshape(tuple(size))


@handles("unsqueeze")
def unsqueeze(x: Any, dim: int) -> Any:
    at = dim % (len(x.shape) + 1)
    return x.reshape((*x.shape[:at], 1, *x.shape[at:]))


@handles("squeeze squeeze.dim squeeze.dims")
def squeeze(x: Any, dims: int | Sequence[int] | None = None) -> Any:
    listed = range(len(x.shape)) if dims is None else [axis_of(x, dim) for dim in np.ravel(dims)]
    return x.reshape([n for axis, n in enumerate(x.shape) if n != 1 or axis not in listed])


@handles("permute")
def permute(x: Any, dims: Sequence[int]) -> Any:
    return shape.transpose(x, dims) if dims else x


handles("t transpose.int")(swapped)


@handles("expand")
def expand(x: Any, size: Sequence[int]) -> Any:
    own = (1,) * (len(size) - len(x.shape)) + x.shape
    return expanded(x, [old if new == -1 else new for old, new in zip(own, size, strict=True)])


@handles("prims.broadcast_in_dim")
def broadcast_in_dim(x: Any, size: Sequence[int], dims: Sequence[int]) -> Any:
    sizes = dict(zip(dims, x.shape, strict=True))
    return expanded(x.reshape([sizes.get(axis, 1) for axis in range(len(size))]), size)


@handles("repeat")
def repeat(x: Any, repeats: Sequence[int]) -> Any:
    for axis, count in enumerate(repeats, -len(repeats)):
        x = x.reshape((1,) * (len(repeats) - len(x.shape)) + x.shape)
        at = axis % len(x.shape)
        stacked = expanded(unsqueeze(x, at), (*x.shape[:at], count, *x.shape[at:]))
        x = stacked.reshape(with_size(x.shape, at, count * x.shape[at]))
    return x


@handles("slice.Tensor")
def slice_(x: Any, dim: int, start: int | None, end: int | None, step: int = 1) -> Any:
    return shape.along(x, axis_of(x, dim), range(x.shape[dim])[start:end:step])


@handles("select.int")
def select(x: Any, dim: int, at: int) -> Any:
    return squeeze(slice_(x, dim, at, at + 1 or None), dim)


@handles("split_with_sizes")
def split_with_sizes(x: Any, sizes: Sequence[int], dim: int) -> list[Any]:
    edges = itertools.accumulate(sizes, initial=0)
    return [slice_(x, dim, start, end) for start, end in itertools.pairwise(edges)]


@handles("flip")
def flip(x: Any, dims: Sequence[int]) -> Any:
    for dim in dims if x.shape else ():
        x = slice_(x, dim, None, None, -1)
    return x


@handles("cat")
def cat(parts: Sequence[Any], dim: int) -> Any:
    """An empty vector may join tensors of any shape."""
    joined = [as_type(part, result_dtype()) for part in parts if 0 not in part.shape]
    return shape.concat(joined or [part for part in parts if part.shape != (0,)] or parts[:1], dim)


@handles("roll")
def roll(x: Any, shifts: Sequence[int], dims: Sequence[int]) -> Any:
    if not dims:
        return roll(x.reshape(math.prod(x.shape)), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % max(x.shape[dim], 1)
        x = cat([slice_(x, dim, cut, None), slice_(x, dim, 0, cut)], dim)
    return x


@handles("slice_scatter")
def slice_scatter(x: Any, part: Any, dim: int, start: Any, end: Any, step: int = 1) -> Any:
    axis, places = axis_of(x, dim), range(x.shape[dim])[start:end:step]
    if not places:
        return x
    if step == 1:
        before, after = slice_(x, axis, 0, places.start), slice_(x, axis, places.stop, None)
        return cat([before, part, after], axis)
    sources = np.full(x.shape[axis], -1)
    sources[places] = range(len(places))
    is_replaced = constant((sources >= 0).reshape(-1, *[1] * len(x.shape[axis + 1 :])), BOOL)
    return where(
        is_replaced, index.taken(as_type(part, result_dtype()), constant(sources, INT32), axis), x
    )


@handles("select_scatter")
def select_scatter(x: Any, part: Any, dim: int, at: int) -> Any:
    return slice_scatter(x, unsqueeze(part, dim), dim, at, at + 1 or None)


@handles("constant_pad_nd")
def constant_pad(x: Any, pads: Sequence[int], value: float) -> Any:
    x, pairs = cropped(x, pads)
    return pad(x, pairs, constant_values=value) if np.any(pairs) else x


def cropped(x: Any, pads: Sequence[int]) -> tuple[Any, list[tuple[int, int]]]:
    """x without what negative pads cut off, and the other pads as NumPy has them."""
    pairs = [(0, 0)] * len(x.shape)
    for axis, before, after in zip(
        reversed(range(len(pairs))), pads[::2], pads[1::2], strict=False
    ):
        if min(before, after) < 0:
            x = slice_(x, axis, max(-before, 0), after if after < 0 else None)
        pairs[axis] = max(before, 0), max(after, 0)
    return x, pairs


@handles("unfold")
def unfold(x: Any, dim: int, size: int, step: int) -> Any:
    require(x.shape, "no axes")
    axis, rank = axis_of(x, dim), len(x.shape)
    places = np.arange(0, x.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    windows = index.taken(x, constant(places, INT32), axis)
    return shape.transpose(windows, (*range(axis + 1), *range(axis + 2, rank + 1), axis + 1))
