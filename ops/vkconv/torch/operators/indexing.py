"""Gathers and scatters. An index out of range raises `IndexError`, as in eager PyTorch."""

import math
from collections.abc import Sequence
from typing import Any

from vkconv.compiler import guards
from vkconv.core.dtypes import BOOL, INT32, INT64
from vkconv.core.tensor import Tensor
from vkconv.core.view import inverse
from vkconv.functional import index, shape
from vkconv.functional.elementwise import function, where
from vkconv.ir.elementwise import broadcast
from vkconv.torch.operands import as_type, axis_of, expanded, filled
from vkconv.torch.operators.movement import slice_, slice_scatter
from vkconv.torch.registry import handles, require, result_dtype

_REDUCTIONS = {  # With the values that they start from.
    "sum": ("sum", 0.0),
    "mean": ("sum", 0.0),
    "prod": ("prod", 1.0),
    "amax": ("max", -math.inf),
    "amin": ("min", math.inf),
}


def _check(indices: Any, size: int, from_the_end: bool = False) -> None:
    guards.check_range(indices, "an index", -size * from_the_end, size - 1)


def _with_an_axis(*operands: Any) -> list[Any]:
    return [each if each.shape else each.reshape(1) for each in operands]


def _corner(x: Any, size: Sequence[int], but: int | None = None) -> Any:
    """The first places of x, on all axes but one."""
    for axis, count in enumerate(size):
        x = x if axis == but else shape.along(x, axis, range(count))
    return x


@handles("embedding")
def embedding(weight: Any, indices: Any, *for_the_gradient: Any) -> Tensor:
    _check(indices, weight.shape[0])
    return index.taken(weight, indices, 0)


@handles("index_select")
def index_select(x: Any, dim: int, indices: Any) -> Tensor:
    source, listed = _with_an_axis(x, indices)
    _check(listed, source.shape[dim])
    taken = index.taken(source, listed, axis_of(x, dim))
    return taken if x.shape else taken.reshape(())


@handles("gather")
def gather(x: Any, dim: int, indices: Any, sparse_grad: bool) -> Tensor:
    (source, listed), axis = _with_an_axis(x, indices), axis_of(x, dim)
    _check(listed, source.shape[axis])
    taken = index.gathered(_corner(source, listed.shape, axis), listed, axis)
    return taken.reshape(indices.shape)


@handles("scatter.src scatter.value")
def scatter(x: Any, dim: int, indices: Any, updates: Any, reduction: str | None = None) -> Any:
    if 0 in indices.shape:
        return x
    (target, listed), axis = _with_an_axis(x, indices), axis_of(x, dim)
    _check(listed, target.shape[axis])
    updates = as_type(updates, x.dtype)
    updates = _corner(updates, listed.shape) if updates.shape else expanded(updates, listed.shape)
    return index.scattered(target, listed, updates, axis, reduction).reshape(x.shape)


@handles("scatter_add")
def scatter_add(x: Any, dim: int, indices: Any, updates: Any) -> Any:
    return scatter(x, dim, indices, updates, "max" if x.dtype == BOOL else "sum")


@handles("scatter_reduce.two")
def scatter_reduce(
    x: Any, dim: int, indices: Any, updates: Any, kind: str, include_self: bool
) -> Any:
    require(result_dtype().kind == "f", "integers")
    reduction, neutral = _REDUCTIONS[kind]
    start = x if include_self else scatter(x, dim, indices, neutral)
    reduced = scatter(start, dim, indices, updates, reduction)
    if kind != "mean":
        return reduced
    counts = scatter(filled(x.shape, int(include_self), INT32), dim, indices, 1, "sum")
    return reduced / function("max", counts, 1)


class _Indexed:
    """x as (the indexed axes, flattened; the others), and the indices as places on that axis."""

    def __init__(self, x: Any, indices: Sequence[Any]) -> None:
        given = {axis: each for axis, each in enumerate(indices) if each is not None}
        require(
            all(each.dtype.kind == "i" and each.dtype.itemsize > 1 for each in given.values()),
            "a mask",
        )
        others = [axis for axis in range(len(x.shape)) if axis not in given]
        self.order = (*given, *others)
        self.rest = tuple([x.shape[axis] for axis in others])
        self.permuted = shape.transpose(x, self.order)
        self.rows = self.permuted.reshape((math.prod([x.shape[a] for a in given]), *self.rest))
        self.size = broadcast([each.shape for each in given.values()])
        self.places = self._flattened(x, given)

        # NumPy's rule: the indices' axes stand where the indexed ones did, if those are neighbours.
        first = min(given) if max(given) - min(given) == len(given) - 1 else 0
        own, rank = len(self.size), len(self.size) + len(others)
        self.result_order = (*range(own, own + first), *range(own), *range(own + first, rank))

    @staticmethod
    def _flattened(x: Any, given: dict[int, Any]) -> Any:
        places = None
        for axis, each in given.items():
            _check(each, size := x.shape[axis], from_the_end=True)
            if len(given) == 1:
                return each
            own = function("mod", each, max(size, 1), dtype=INT64)
            places = own if places is None else places * size + own
        return places


@handles("index.Tensor _unsafe_index.Tensor")
def advanced_index(x: Any, indices: Sequence[Any]) -> Tensor:
    at = _Indexed(x, indices)
    taken = index.taken(at.rows, at.places, 0)
    return shape.transpose(taken, at.result_order) if taken.shape else taken


@handles("index_put _unsafe_index_put")
def index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool) -> Any:
    values, masks = as_type(values, x.dtype), [each for each in indices if each is not None]
    if len(masks) == 1 and masks[0].dtype == BOOL and math.prod(values.shape) == 1:
        after = len(x.shape) - list(indices).index(masks[0]) - len(masks[0].shape)
        mask, value = masks[0].reshape(masks[0].shape + (1,) * after), values.reshape(())
        return where(mask, x + value if accumulate else value, x)
    at = _Indexed(x, indices)
    rows, count = (*at.size, *at.rest), math.prod(at.size)
    if not count:
        return x
    as_read = [rows[axis] for axis in at.result_order]
    updates = expanded(
        values.reshape(values.shape[max(len(values.shape) - len(rows), 0) :]), as_read
    )
    updates = shape.transpose(updates, inverse(at.result_order)) if rows else updates
    places = at.places.reshape((count, *[1] * len(at.rest)))
    reduction = ("max" if x.dtype == BOOL else "sum") if accumulate else None
    put = index.scattered(at.rows, places, updates.reshape((count, *at.rest)), 0, reduction)
    return shape.transpose(put.reshape(at.permuted.shape), inverse(at.order))


class _Diagonal:
    """x with two of its axes as one last axis, and the places of a diagonal on that."""

    def __init__(self, x: Any, offset: int, *dims: int) -> None:
        pair = [axis_of(x, dim) for dim in dims]
        self.order = (*(axis for axis in range(len(x.shape)) if axis not in pair), *pair)
        self.permuted = shape.transpose(x, self.order)
        *others, rows, columns = self.permuted.shape
        self.flat = self.permuted.reshape((*others, rows * columns))
        first = max(-offset, 0) * columns + max(offset, 0)
        count = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
        self.places = range(first, first + count * (columns + 1), columns + 1)


@handles("diagonal")
def diagonal(x: Any, *which: int) -> Any:
    at = _Diagonal(x, *which)
    return slice_(at.flat, -1, at.places.start, at.places.stop, at.places.step)


@handles("diagonal_scatter")
def diagonal_scatter(x: Any, part: Any, *which: int) -> Any:
    at = _Diagonal(x, *which)
    put = slice_scatter(at.flat, part, -1, at.places.start, at.places.stop, at.places.step)
    return shape.transpose(put.reshape(at.permuted.shape), inverse(at.order))
