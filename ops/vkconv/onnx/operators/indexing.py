"""Gathers and scatters, and the operators that are made of them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from vkconv.compiler import guards
from vkconv.compiler.guards import check_indices
from vkconv.core import parsing
from vkconv.core.dtypes import BOOL, INT32, INT64, Shape
from vkconv.core.tensor import Tensor
from vkconv.functional import index
from vkconv.functional.elementwise import function, where
from vkconv.functional.logic import equal
from vkconv.functional.reduce import reduced
from vkconv.functional.shape import along, expand
from vkconv.ir.op import with_size
from vkconv.onnx.model import Node
from vkconv.onnx.operands import as_type, check_size, filled, iota, typed
from vkconv.onnx.registry import REWRITES, helper_of, operator

_REDUCTIONS = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min"}


@operator("Gather", runs="both")
def gather(data: Any, indices: Any, *, axis: int = 0) -> Any:
    axis = parsing.axis("Gather", "axis", axis, len(data.shape))
    size, shape = data.shape[axis], (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
    check_indices(indices, size)
    if (places := indices.host) is not None and places.size:
        places = places.ravel() % size
        if (np.diff(places) == 1).all():
            return along(data, axis, range(places[0], places[-1] + 1)).reshape(shape)
    return index.taken(data, indices, axis)


@operator("GatherElements")
def gather_elements(data: Any, indices: Any, *, axis: int = 0) -> Tensor:
    axis = parsing.axis("GatherElements", "axis", axis, len(data.shape))
    reach = with_size(indices.shape, axis, data.shape[axis])
    if len(reach) != data.ndim or any(np.greater(reach, data.shape)):
        raise ValueError(f"indices {indices.shape} do not suit data {data.shape}")
    check_indices(indices, data.shape[axis])
    part = data if reach == data.shape else data[*map(slice, reach)]
    return index.gathered(part, indices, axis)


@operator("GatherND")
def gather_nd(data: Any, indices: Any, *, batch_dims: int = 0) -> Tensor:
    end = batch_dims + indices.shape[-1]
    if end > data.ndim or indices.shape[:batch_dims] != data.shape[:batch_dims]:
        raise ValueError(f"indices {indices.shape} do not suit data {data.shape}")
    batch, sizes, rest = data.shape[:batch_dims], data.shape[batch_dims:end], data.shape[end:]
    rows = data.reshape(*map(math.prod, (batch, sizes, rest)))
    places = _raveled(indices, sizes).reshape(len(rows), math.prod(indices.shape[batch_dims:-1]), 1)
    return index.gathered(rows, places, 1).reshape((*indices.shape[:-1], *rest))


@operator("ScatterElements", "Scatter", choices={"reduction": _REDUCTIONS})
def scatter_elements(
    data: Any, indices: Any, updates: Any, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = parsing.axis("ScatterElements", "axis", axis, len(data.shape))
    check_indices(indices, data.shape[axis])
    return index.scattered(data, indices, updates, axis, _REDUCTIONS[reduction])


@operator("ScatterND", choices={"reduction": _REDUCTIONS})
def scatter_nd(data: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Tensor:
    *listed, depth = indices.shape
    sizes, rest, count = data.shape[:depth], data.shape[depth:], math.prod(listed)
    if depth > data.ndim or updates.shape != (*listed, *rest):
        raise ValueError(
            f"indices {indices.shape} and updates {updates.shape} do not suit {data.shape}"
        )
    rows, places = data.reshape(math.prod(sizes), math.prod(rest)), _raveled(indices, sizes)
    given = places.reshape(count, 1), updates.reshape(count, math.prod(rest))
    return index.scattered(rows, *given, 0, _REDUCTIONS[reduction]).reshape(data.shape)


def _raveled(indices: Any, sizes: Shape) -> Any:
    """Coordinates along the last axis, as places in C order."""
    known = indices.host
    coordinates = [(indices if known is None else known)[..., axis] for axis in range(len(sizes))]
    for coordinate, size in zip(coordinates, sizes, strict=True):
        check_indices(typed(coordinate), size)
    if known is not None:
        return typed(
            np.ravel_multi_index(coordinates, sizes, "wrap") if known.size else known[..., 0]
        )
    if len(sizes) == 1:
        return indices
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    offsets = function("mod", indices, typed([*sizes], INT64)) * typed(strides, INT64)
    return reduced("sum", offsets, "sum", (indices.ndim - 1,), keepdims=True)


@operator("TensorScatter", choices={"mode": ("linear", "circular")})
def tensor_scatter(
    past_cache: Any, update: Any, write_indices: Any = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = parsing.axis("TensorScatter", "axis", axis, past_cache.ndim)
    size, count, ones = past_cache.shape[axis], update.shape[axis], [1] * (update.ndim - 1)
    starts = filled([len(update)], 0, INT64) if write_indices is None else write_indices
    places = starts.reshape(len(update), *ones) + iota(count, update.ndim - 1 - axis)
    if mode == "linear":
        guards.check_range(starts, "a write index", 0, size - count)
    return index.scattered(past_cache, function("mod", places, size), update, axis)


@operator("ReverseSequence", choices={"batch_axis": (0, 1), "time_axis": (0, 1)})
def reverse_sequence(
    input: Any, sequence_lens: Any, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    guards.check_range(sequence_lens, "a length", 0, input.shape[time_axis])
    times = iota(input.shape[time_axis], input.ndim - 1 - time_axis)
    lengths = sequence_lens.reshape(input.shape[batch_axis], *[1] * (input.ndim - 1 - batch_axis))
    mirrored = lengths - 1 - times
    return index.gathered(input, where(mirrored < 0, times, mirrored), time_axis)


@operator("Trilu")
def trilu(input: Any, k: Any = None, *, upper: int = 1) -> Tensor:
    check_size(input.shape[-2:], 4)
    diagonal, columns = (
        function("add", iota(input.shape[-2], 1), 0 if k is None else k, dtype=INT64),
        iota(input.shape[-1]),
    )
    kept = diagonal <= columns if upper else diagonal >= columns
    return where(kept, input, typed(0, input.dtype))


@operator("OneHot", known=("depth",))
def one_hot(indices: Any, depth: Any, values: Any, *, axis: int = -1) -> Tensor:
    axis, size = parsing.axis("OneHot", "axis", axis, indices.ndim + 1), int(depth.item())
    places = as_type(indices, INT64).reshape(*indices.shape[:axis], 1, *indices.shape[axis:])
    hot = equal(where(places < 0, places + size, places), iota(size, indices.ndim - axis))
    return where(hot, values[1], values[0])


@operator("vkconv.Count", runs="both")
def count_nonzero(x: Any) -> Any:
    return reduced("count", as_type(x, BOOL), "sum", tuple(range(x.ndim)), keepdims=False)


def _counted(node: Node) -> list[Node]:
    """The size of the result takes a stage of its own. The host reads only that number."""
    counting = helper_of(node, "Count", node.inputs[-1])
    return [counting, replace(node, inputs=(*node.inputs, *counting.outputs))]


REWRITES.update(NonZero=_counted, Compress=_counted)


def _flat_nonzero(x: Any, count: int) -> Any:
    """The running count tells each place where to go. Those of the zeros go to a spare slot."""
    if not count:
        return typed([], INT64)
    flags = as_type(x, BOOL).reshape(size := math.prod(x.shape))
    slots = where(flags, index.cumulative("sum", flags.astype(INT32), 0), 0)
    places = (
        index.cumulative("sum", expand(function("max", flags[:1], 1, dtype=INT64), (size,)), 0) - 1
    )
    return index.scattered(filled([count + 1], 0, INT64), slots, places, 0)[1:]


@operator("NonZero", runs="both", known=("count",))
def non_zero(X: Any, count: Any) -> Any:
    if not count:
        return np.zeros((max(X.ndim, 1), 0), np.int64)
    places = _flat_nonzero(X, count.item()).reshape(1, count.item())
    if X.ndim <= 1:
        return places
    strides = [[math.prod(X.shape[axis + 1 :])] for axis in range(X.ndim)]
    quotients = function("quotient", places, typed(strides, INT64))
    return function("mod", quotients, typed([[size] for size in X.shape], INT64))


@operator("Compress", runs="both", known=("count",))
def compress(input: Any, condition: Any, count: Any, *, axis: int | None = None) -> Any:
    x = input.reshape(math.prod(input.shape)) if axis is None else input
    known = condition.host
    axis = parsing.axis("Compress", "axis", axis or 0, x.ndim)
    places = (
        _flat_nonzero(condition, count.item()) if known is None else typed(np.flatnonzero(known))
    )
    if len(condition) > x.shape[axis] and count:
        check_indices(places, x.shape[axis])
    return index.taken(x, places, axis)


@operator("Unique", runs="host", outputs=4)
def unique(X: Any, *, axis: int | None = None, sorted: int = 1) -> tuple[Any, ...]:
    values, firsts, inverse, counts = np.unique(X, True, True, True, axis)
    order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
    indices = firsts[order], np.argsort(order)[inverse.ravel()], counts[order]
    return np.take(values, order, axis or 0), *(each.astype(np.int64) for each in indices)
