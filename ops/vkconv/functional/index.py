"""Gathers, scatters, sorting and searching.

`gathered`, `taken` and `scattered` are for indices that are known to be in range. The other ops
check theirs.
"""

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler import host, trace
from vkconv.compiler.apply import apply
from vkconv.compiler.guards import check_indices
from vkconv.core import parsing
from vkconv.core.dtypes import BOOL, INT32, INT64, Dtype, Shape
from vkconv.core.operands import constant, operand
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import function, where
from vkconv.functional.known import filled, host_values, iota, known_values
from vkconv.functional.operands import as_type
from vkconv.functional.reduce import reduced
from vkconv.functional.shape import along, expand
from vkconv.ir.index import MOST_IN_ORDER, Gather, Scatter, TopK
from vkconv.ir.op import with_size
from vkconv.ir.reduce import Cumulative


class Best(NamedTuple):
    values: Tensor
    indices: Tensor


@parsing.axis_or_dim
def take(x: ArrayLike, indices: ArrayLike, axis: int | None = None) -> Tensor:
    """The slices at these indices along an axis, or the elements of the flattened x."""
    source, axis = _with_axis("take", x, axis)
    places, size = _indices("take", indices), source.shape[axis]
    check_indices(places, size)
    if (known := known_values(places)) is not None and known.size:
        first = known.item(0) % size
        run = range(first, first + known.size)
        if run.stop <= size and (known.size == 1 or np.array_equal(known.ravel(), run)):
            shape = (*source.shape[:axis], *places.shape, *source.shape[axis + 1 :])
            return along(source, axis, run).copy().reshape(shape)  # In a plan, it is only a view.
    return taken(source, places, axis)


@parsing.axis_or_dim
def take_along_axis(x: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Tensor:
    """For each line of x along an axis, its elements at that line's indices."""
    source, axis = _with_axis("take_along_axis", x, axis)
    places = _indices("take_along_axis", indices)
    check_indices(places, source.shape[axis])
    return gathered(source, places, axis)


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
def topk(x: ArrayLike, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> Best:
    """The k largest or smallest values along an axis, always in order, and their int64 indices."""
    source, axis = _with_axis("topk", x, axis)
    count = parsing.integer("topk", "k", k, 0, source.shape[axis])
    places = top_places(source, count, axis, parsing.flag("topk", "largest", largest))
    return Best(gathered(source, places, axis), places)


def nonzero(x: ArrayLike) -> tuple[Tensor, ...]:
    """For each axis, the int64 coordinates of the elements that are not zero."""
    source = operand(x, "nonzero", "x")
    if not source.ndim:
        raise ValueError("nonzero: x must have axes, got a single number")
    return tuple(unraveled(true_places("nonzero", source, "x"), source.shape))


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


def cumulative(kind: str, x: Tensor, axis: int) -> Tensor:
    return apply(f"cum{kind}", Cumulative(kind, axis), {"x": x})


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
) -> Tensor:
    """The reverse of `gather_elements`. Updates beyond the indices' shape are left out."""
    axis = parsing.axis("scatter", "axis", axis, x.ndim)
    check_indices(indices, x.shape[axis], from_the_end)
    used = _corner(updates, indices.shape) if updates.ndim else expand(updates, indices.shape)
    return scattered(x, indices, used, axis, reduction) if indices.size else x


def last_updates(places: Tensor, updates: Tensor, axis: int, size: int) -> Tensor:
    """Gives each of the updates along an axis the value of the last one that has its place.

    Then the order in which a scatter applies them no longer matters.
    """
    known = known_values(places)
    is_distinct = known is not None and np.unique(known % np.int64(size)).size == known.size
    if places.size <= MOST_IN_ORDER or is_distinct or not updates.view.strides[axis]:
        return updates
    nothing = expand(constant(0, INT32).copy(), (size,))
    last = scattered(nothing, places, iota(places.size, dtype=INT32), 0, "max")
    return taken(updates, taken(last, places, 0), axis)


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


def count_true(x: Tensor) -> Tensor:
    return reduced("count", as_type(x, BOOL), "sum", tuple(range(x.ndim)), False, INT64)


def true_places(op: str, x: Tensor, name: str) -> Tensor:
    """The places in C order of the elements that are not zero. It waits for their number."""
    if (known := known_values(x)) is not None:
        return constant(np.flatnonzero(known), INT64)
    return counted_true_places(x, host_values(op, count_true(x), name).item())


def counted_true_places(x: Tensor, count: int) -> Tensor:
    """`true_places`, where their number is known."""
    if (known := known_values(x)) is not None:
        return constant(np.flatnonzero(known), INT64)
    if not count:
        return constant([], INT64)
    # The running count tells each place where to go. The places of zeros go to a spare slot.
    flags = as_type(x, BOOL).ravel()
    slots = where(flags, running_count(flags), 0)
    # The device counts the places too, so that no table of them has to be uploaded.
    true = function("max", flags[:1], True)
    places = running_count(expand(true, flags.shape), INT64) - 1
    return scattered(filled([count + 1], 0, INT64), slots, places, 0)[1:]


def running_count(flags: Tensor, dtype: Dtype = INT32) -> Tensor:
    return apply("cumsum", Cumulative("sum", 0, dtype=dtype), {"x": flags})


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


def _corner(x: Tensor, shape: Shape) -> Tensor:
    """The first places of each axis."""
    if len(shape) != x.ndim or any(np.greater(shape, x.shape)):
        raise ValueError(f"the indices reach {shape}, which does not lie within {x.shape}")
    return x[*map(slice, shape), ...]
