"""Searches for values, and for elements that are not zero."""

import math

from vkconv.compiler.guards import check_indices
from vkconv.core.dtypes import INT64
from vkconv.core.operands import operand
from vkconv.core.tensor import Tensor
from vkconv.functional import index, reduce, searching
from vkconv.functional.elementwise import function, where
from vkconv.functional.known import filled, iota
from vkconv.functional.shape import concat
from vkconv.torch.operators.casts import promoted
from vkconv.torch.registry import handles, require


def _in_common_type(a: Tensor | float, b: Tensor | float) -> list[Tensor]:
    return [operand(each, "a search", "an operand") for each in promoted(a, b)]


def _places(rows: Tensor, values: Tensor, right: bool) -> Tensor:
    """A NaN is after all else, and all else is after a NaN, as in PyTorch's loop."""
    require(rows.ndim == 1 or rows.shape[:-1] == values.shape[:-1] != (), "these shapes")
    if not rows.size or not values.size:
        return filled(values.shape, 0, INT64)
    relation, count = "less" if right else "less_equal", math.prod(rows.shape[:-1])
    given = rows.reshape(count, -1), values.reshape(count, -1)
    places = searching.bisected(*given, lambda own, value: ~function(relation, value, own))
    return places.reshape(values.shape)


@handles("searchsorted.Tensor searchsorted.Scalar")
def search_sorted(
    rows: Tensor,
    values: Tensor | float,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Tensor | None,
) -> Tensor:
    require(side in (None, "right") or (side == "left" and not right), "this side")
    rows, wanted = _in_common_type(rows, values)
    if sorter is not None:
        check_indices(sorter, rows.shape[-1], from_the_end=False)
        rows = index.gathered(rows, sorter, rows.ndim - 1)
    return _places(rows, wanted, right or side == "right")


@handles("bucketize.Tensor bucketize.Scalar")
def bucketize(values: Tensor | float, bounds: Tensor, out_int32: bool, right: bool) -> Tensor:
    require(bounds.ndim == 1, "these shapes")
    wanted, bounds = _in_common_type(values, bounds)
    return _places(bounds, wanted, right)


@handles("isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor")
def is_in(x: Tensor | float, others: Tensor | float, assume_unique: bool, invert: bool) -> Tensor:
    found = searching.is_among(*_in_common_type(x, others))
    return ~found if invert else found


@handles("nonzero_static")
def nonzero_static(x: Tensor, size: int, fill_value: int) -> Tensor:
    require(x.ndim and x.size, "no elements or no axes")
    places = index.counted_true_places(x, size)[:size]
    if len(places) < size:
        places = concat([places, filled([size - len(places)], 0, INT64)])
    is_found = reduce.count_nonzero(x) > iota(size, 1)
    return where(is_found, index.unraveled(places, x.shape).mT, fill_value)
