"""Gathers, scatters, sorting and searching.

`gathered`, `taken` and `scattered` are for indices that are known to be in range. The other ops
check theirs.
"""

import contextlib
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler import host, trace
from vkconv.compiler.apply import apply, write
from vkconv.compiler.guards import check_indices, check_range
from vkconv.core import parsing
from vkconv.core.dtypes import BOOL, INT32, INT64, Array, Shape
from vkconv.core.operands import constant, is_tensor, operand
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import function, where
from vkconv.functional.known import (
    assigned_value,
    filled,
    host_values,
    iota,
    known_values,
    of_sizes,
)
from vkconv.functional.logic import equal
from vkconv.functional.operands import as_type
from vkconv.functional.reduce import count_nonzero, reduced, running
from vkconv.functional.shape import along, broadcast_to, expand, expand_dims, reshaped
from vkconv.ir.index import MOST_IN_ORDER, Gather, Scatter, TopK
from vkconv.ir.op import with_size

_NEUTRAL = {"sum": 0.0, "mean": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf}


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


@parsing.axis_or_dim
def take(x: ArrayLike, indices: ArrayLike, axis: int | None = None) -> Tensor:
    """The slices at these indices along an axis, or the elements of the flattened x."""
    source, axis = _with_axis("take", x, axis)
    places, size = _indices("take", indices), source.shape[axis]
    if run := _run(known_values(places), size):
        shape = (*source.shape[:axis], *places.shape, *source.shape[axis + 1 :])
        return reshaped(along(source, axis, run).copy(), shape)  # In a plan, it is only a view.
    check_indices(places, size)
    return taken(source, places, axis)


@parsing.axis_or_dim
def take_along_axis(x: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Tensor:
    """For each line of x along an axis, its elements at that line's indices."""
    source, axis = _with_axis("take_along_axis", x, axis)
    places = _indices("take_along_axis", indices)
    check_indices(places, source.shape[axis])
    return gathered(source, places, axis)


@parsing.axis_or_dim
def put_along_axis(x: Tensor, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Write to the elements that `take_along_axis` reads. The last of repeated indices wins."""
    if not is_tensor(x):
        raise TypeError(f"put_along_axis: x must be a tensor, got {type(x).__name__}")
    target, axis = _with_axis("put_along_axis", x, axis)
    places, size = _indices("put_along_axis", indices), target.shape[axis]
    shape = Gather(axis).infer({"x": target.type, "indices": places.type})["y"].shape
    check_indices(places, size)
    updates = broadcast_to(as_type(assigned_value(values, x.dtype), x.dtype), shape)
    updates = last_updates(places, updates, axis, size)
    write("put_along_axis", x, scattered(target, places, updates, axis).reshape(x.shape))


@parsing.axis_or_dim
def argsort(
    x: ArrayLike, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The int64 indices that sort x along an axis. Equal values always keep their order."""
    source, axis = _with_axis("argsort", x, axis)
    largest = parsing.flag("argsort", "descending", descending)
    return top_places(source, source.shape[axis], axis, largest)


@parsing.axis_or_dim
def sort(
    x: ArrayLike, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """x sorted along an axis, or flattened and sorted. A NaN is the largest."""
    source, axis = _with_axis("sort", x, axis)
    return gathered(source, argsort(source, axis, descending=descending), axis)


@parsing.axis_or_dim
def topk(
    x: ArrayLike, k: int, axis: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    """The k largest or smallest values along an axis, always in order, and their int64 indices."""
    source, axis = _with_axis("topk", x, axis)
    count = parsing.integer("topk", "k", k, 0, source.shape[axis])
    places = top_places(source, count, axis, parsing.flag("topk", "largest", largest))
    return ValuesAndIndices(gathered(source, places, axis), places)


def nonzero(x: ArrayLike) -> tuple[Tensor, ...]:
    """For each axis, the int64 coordinates of the elements that are not zero."""
    source = operand(x, "nonzero", "x")
    if not source.ndim:
        raise ValueError("nonzero: x must have axes, got a single number")
    return tuple(unraveled(true_places("nonzero", source, "x"), source.shape))


def one_hot(x: ArrayLike, num_classes: int) -> Tensor:
    """x with a new last axis of int64 zeros, and a one at each index."""
    places = _indices("one_hot", x)
    count = parsing.integer("one_hot", "num_classes", num_classes, 1)
    check_indices(places, count, from_the_end=False)
    return function("equal", places[..., None], iota(count), dtype=INT64)


def is_hot(indices: Tensor, count: int, axis: int) -> Tensor:
    """`one_hot` as bools on any axis. Negative indices count from the end, and need no check."""
    axis = parsing.axis("one_hot", "axis", axis, indices.ndim + 1)
    places = expand_dims(as_type(indices, INT64), axis)
    return equal(where(places < 0, places + count, places), iota(count, indices.ndim - axis))


def hardmax(x: Tensor, axis: int) -> Tensor:
    """1 at the first largest value along an axis, and 0 elsewhere."""
    places = iota(x.shape[axis], x.ndim - 1 - axis)
    return as_type(x.argmax(axis, keepdims=True) == places, x.dtype)


def gathered(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take_along_axis`, unchecked."""
    return apply("gather", Gather(axis), {"x": x, "indices": indices})


def taken(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take`, unchecked."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    listed = indices.reshape(*[1] * len(before), indices.size, *[1] * len(after))
    return gathered(x, listed, axis).reshape((*before, *indices.shape, *after))


def scattered(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str | None = None
) -> Tensor:
    """A copy of x with the updates applied, as `Scatter` describes."""
    given = {"x": x, "indices": indices, "updates": updates}
    return apply("scatter", Scatter(axis, reduction), given)


def top_places(x: Tensor, k: int, axis: int, largest: bool = True) -> Tensor:
    return apply("top_k", TopK(axis, k, largest), {"x": x})


def gather_elements(x: Tensor, indices: Tensor, axis: int, from_the_end: bool = True) -> Tensor:
    """`take_along_axis`, but the indices do not broadcast, and may be shorter than x."""
    axis = parsing.axis("gather", "axis", axis, x.ndim)
    check_indices(indices, x.shape[axis], from_the_end)
    return gathered(_corner(x, with_size(indices.shape, axis, x.shape[axis])), indices, axis)


def scatter_elements(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int,
    reduction: str | None = None,
    from_the_end: bool = True,
    includes_x: bool = True,
) -> Tensor:
    """The reverse of `gather_elements`. Updates beyond the indices' shape are left out."""
    if not indices.size:
        return x
    axis = parsing.axis("scatter", "axis", axis, x.ndim)
    check_indices(indices, x.shape[axis], from_the_end)
    used = _corner(updates, indices.shape) if updates.ndim else expand(updates, indices.shape)
    return _combined(x, indices, used, axis, reduction, includes_x)


def gather_nd(x: Tensor, indices: Tensor, batch_axes: int = 0) -> Tensor:
    """The slices of x at the coordinates that lie along the last axis of the indices."""
    end = batch_axes + indices.shape[-1]
    if end > x.ndim or indices.shape[:batch_axes] != x.shape[:batch_axes]:
        raise ValueError(f"indices {indices.shape} do not suit data {x.shape}")
    batch, sizes, rest = x.shape[:batch_axes], x.shape[batch_axes:end], x.shape[end:]
    rows = x.reshape(*map(math.prod, (batch, sizes, rest)))
    places = _listed(indices, sizes).reshape(
        rows.shape[0], math.prod(indices.shape[batch_axes:-1]), 1
    )
    return gathered(rows, places, 1).reshape((*indices.shape[:-1], *rest))


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str | None) -> Tensor:
    """The reverse of `gather_nd`."""
    *listed, depth = indices.shape
    sizes, rest, count = x.shape[:depth], x.shape[depth:], math.prod(listed)
    if depth > x.ndim or updates.shape != (*listed, *rest):
        raise ValueError(
            f"indices {indices.shape} and updates {updates.shape} do not suit {x.shape}"
        )
    rows, places = x.reshape(math.prod(sizes), math.prod(rest)), _listed(indices, sizes)
    given = places.reshape(count, 1), updates.reshape(count, math.prod(rest))
    return _combined(rows, *given, 0, reduction).reshape(x.shape)


def put_runs(x: Tensor, starts: Tensor, runs: Tensor, axis: int, wraps: bool) -> Tensor:
    """x with a run along an axis replaced in each item of the batch, from that item's start."""
    axis = parsing.axis("scatter", "axis", axis, x.ndim)
    size, length = x.shape[axis], runs.shape[axis]
    if not wraps:
        check_range(starts, "a write index", 0, size - length)
    places = starts.reshape(len(runs), *[1] * (x.ndim - 1)) + iota(length, x.ndim - 1 - axis)
    return scattered(x, function("mod", places, size), runs, axis)


def reverse_sequences(x: Tensor, lengths: Tensor, batch_axis: int, time_axis: int) -> Tensor:
    """x with the first steps of each sequence in reverse order."""
    check_range(lengths, "a length", 0, x.shape[time_axis])
    times = iota(x.shape[time_axis], x.ndim - 1 - time_axis)
    ends = lengths.reshape(with_size((1,) * x.ndim, batch_axis, x.shape[batch_axis]))
    mirrored = ends - 1 - times
    return gathered(x, where(mirrored < 0, times, mirrored), time_axis)


def last_updates(places: Tensor, updates: Tensor, axis: int, size: int) -> Tensor:
    """Gives each of a scatter's updates the value of the last one that has its place.

    Then the order in which the device applies them no longer matters.
    """
    count = places.shape[axis]
    if count <= MOST_IN_ORDER or not updates.view.strides[axis]:
        return updates
    if (known := known_values(places)) is not None:
        in_order = np.sort(known % np.int64(size), axis)
        if np.diff(in_order, axis=axis).all():
            return updates
    zeros = expand(constant(0, INT32).copy(), with_size(places.shape, axis, size))
    turns = expand(iota(count, places.ndim - 1 - axis, INT32), places.shape)
    last = scattered(zeros, places, turns, axis, "max")
    return gathered(updates, gathered(last, places, axis), axis)


def raveled(coordinates: Sequence[Tensor], sizes: Shape) -> Tensor:
    """Coordinates that are in range as places in C order. Negative ones count from the end."""
    if len(coordinates) == 1:
        return coordinates[0]
    with contextlib.nullcontext() if trace.current() else host.evaluating():
        pairs = zip(coordinates, sizes, strict=True)
        places, *others = [function("mod", each, max(n, 1), dtype=INT64) for each, n in pairs]
        for coordinate, size in zip(others, sizes[1:], strict=True):
            places = places * size + coordinate
    return places


def unraveled(places: Tensor, shape: Shape) -> Tensor:
    """A vector of places in C order, as a row of coordinates for each axis."""
    row = places.reshape(1, places.size)
    if len(shape) <= 1:
        return row
    strides = constant([[math.prod(shape[axis + 1 :])] for axis in range(len(shape))], INT64)
    sizes = constant([[size] for size in shape], INT64)
    return function("mod", function("quotient", row, strides), sizes)


def true_places(op: str, x: Tensor, name: str) -> Tensor:
    """The places in C order of the elements that are not zero. It waits for their number."""
    if (known := known_values(x)) is not None:
        return constant(np.flatnonzero(known), INT64)
    return counted_true_places(x, host_values(op, count_nonzero(x), name).item())


def counted_true_places(x: Tensor, count: int) -> Tensor:
    """`true_places`, where their number is known."""
    if (known := known_values(x)) is not None:
        return constant(np.flatnonzero(known), INT64)
    if not count:
        return constant([], INT64)
    # The running count tells each place where to go. The places of zeros go to a spare slot.
    flags = as_type(x, BOOL).ravel()
    slots = where(flags, running("sum", flags, 0, INT32), 0)
    # The device counts the places too, so that no table of them has to be uploaded.
    true = function("max", flags[:1], True)
    places = running("sum", expand(true, flags.shape), 0, INT64) - 1
    return scattered(filled([count + 1], 0, INT64), slots, places, 0)[1:]


def compressed(x: Tensor, condition: Tensor, count: int, axis: int | None) -> Tensor:
    """`numpy.compress`, where the number of true conditions is known."""
    source, axis = _with_axis("compress", x, axis)
    places = counted_true_places(condition, count)
    if condition.size > source.shape[axis]:
        check_indices(places, source.shape[axis])
    return taken(source, places, axis)


def unique_on_host(x: Array, axis: int | None, by_value: bool) -> tuple[Array, ...]:
    """All the results of `numpy.unique`, in the order of the values or of their first places."""
    values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if by_value else np.argsort(firsts)
    indices = firsts[order], np.argsort(order)[inverse.ravel()], counts[order]
    return np.take(values, order, axis or 0), *(each.astype(np.int64) for each in indices)


def _with_axis(op: str, x: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    """Without an axis, x is flattened."""
    source = operand(x, op, "x")
    if axis is None:
        return source.ravel(), 0
    return source, parsing.axis(op, "axis", axis, source.ndim)


def _indices(op: str, indices: ArrayLike) -> Tensor:
    places = operand(indices, op, "indices")
    if not places.size:  # An empty list has no type of its own.
        return constant(np.empty(places.shape, INT64))
    if places.dtype.kind not in "iu":
        raise TypeError(f"{op}: indices must be integers, got {places.dtype}")
    return places


def _run(indices: Array | None, size: int) -> range | None:
    """The places, if the indices name neighbours in their order, within an axis of this size."""
    if indices is None or not indices.size:
        return None
    first = indices.item(0) + size if indices.item(0) < 0 else indices.item(0)
    run = range(first, first + indices.size)
    is_run = indices.size == 1 or np.array_equal(indices.ravel(), np.arange(len(run)) + first)
    return run if is_run and first >= 0 and run.stop <= size else None


def _combined(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int,
    reduction: str | None,
    includes_x: bool = True,
) -> Tensor:
    """`scattered` with "mean" too. Without `includes_x`, an element that is updated starts anew."""
    if reduction and not includes_x:
        x = scattered(x, indices, filled(updates.shape, _NEUTRAL[reduction], x.dtype), axis)
    if reduction != "mean":
        return scattered(x, indices, updates, axis, reduction)
    is_float = x.dtype.kind == "f"
    sums = scattered(x if is_float else as_type(x, INT64), indices, updates, axis, "sum")
    own, ones = filled(x.shape, includes_x, INT32), filled(updates.shape, 1, INT32)
    counts = function("max", scattered(own, indices, ones, axis, "sum"), 1)
    if is_float:
        return function("div", sums, counts, dtype=x.dtype)
    return function("quotient", sums - function("mod", sums, counts), counts, dtype=x.dtype)


def _listed(indices: Tensor, sizes: Shape) -> Tensor:
    """Checks the coordinates along the last axis, and gives their places in C order."""
    for axis, size in enumerate(sizes):
        check_indices(indices[..., axis], size)
    if len(sizes) == 1:
        return indices
    strides = of_sizes([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))])
    offsets = function("mod", indices, of_sizes(sizes)) * strides
    return reduced("sum", offsets, "sum", (indices.ndim - 1,), keepdims=True)


def _corner(x: Tensor, shape: Shape) -> Tensor:
    """The first places of each axis."""
    if len(shape) != x.ndim or any(map(operator.gt, shape, x.shape)):
        raise ValueError(f"the indices reach {shape}, which does not lie within {x.shape}")
    return x[*map(slice, shape), ...]
