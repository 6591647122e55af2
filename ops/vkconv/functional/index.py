"""Gathers, scatters, sorting and running totals, for the front ends. They check the indices."""

import math

from vkconv.compiler.apply import apply
from vkconv.core.tensor import Tensor
from vkconv.ir.index import Gather, Scatter, TopK
from vkconv.ir.reduce import Cumulative


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return apply("gather", Gather(axis), {"x": x, "indices": indices})


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    listed = indices.reshape(*[1] * len(before), math.prod(indices.shape), *[1] * len(after))
    return take_along_axis(x, listed, axis).reshape((*before, *indices.shape, *after))


def put_along_axis(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str | None = None
) -> Tensor:
    return apply(
        "scatter", Scatter(axis, reduction), {"x": x, "indices": indices, "updates": updates}
    )


def top_k(x: Tensor, k: int, axis: int, largest: bool = True) -> Tensor:
    """The places, and not the values."""
    return apply("top_k", TopK(axis, k, largest), {"x": x})


def cumulative(kind: str, x: Tensor, axis: int) -> Tensor:
    return apply(f"cum{kind}", Cumulative(kind, axis), {"x": x})
