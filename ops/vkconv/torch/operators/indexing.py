"""Gathers and scatters. An index out of range raises an error, as in eager PyTorch."""

from collections.abc import Sequence

import numpy as np

from vkconv.compiler.guards import check_indices, check_range
from vkconv.core.dtypes import BOOL, INT32
from vkconv.core.tensor import Tensor
from vkconv.functional import index
from vkconv.functional.elementwise import where
from vkconv.functional.operands import as_type
from vkconv.functional.reduce import running
from vkconv.functional.shape import broadcast_to
from vkconv.functional.subscripts import updated
from vkconv.torch.operands import axis_of, in_result_type, with_an_axis
from vkconv.torch.operators import casts
from vkconv.torch.registry import handles, require, result_dtype


def _sum(x: Tensor) -> str:
    return "max" if x.dtype == BOOL else "sum"


@handles("embedding")
def embedding(weight: Tensor, indices: Tensor, *for_the_gradient: object) -> Tensor:
    check_indices(indices, len(weight), from_the_end=False)
    return index.taken(weight, indices, 0)


@handles("index_select")
def index_select(x: Tensor, dim: int, indices: Tensor) -> Tensor:
    check_indices(indices, (source := with_an_axis(x)).shape[dim], from_the_end=False)
    return index.taken(source, indices.reshape(indices.size if x.shape else ()), axis_of(x, dim))


@handles("gather")
def gather(x: Tensor, dim: int, indices: Tensor, sparse_grad: bool) -> Tensor:
    y = index.gather_elements(with_an_axis(x), with_an_axis(indices), dim, from_the_end=False)
    return y.reshape(indices.shape)


@handles("scatter.src")
def scatter(
    x: Tensor,
    dim: int,
    indices: Tensor,
    updates: Tensor,
    reduction: str | None = None,
    include_self: bool = True,
) -> Tensor:
    given = with_an_axis(in_result_type(x)), with_an_axis(indices), in_result_type(updates)
    y = index.scatter_elements(*given, dim, reduction, from_the_end=False, includes_x=include_self)
    return y.reshape(x.shape)


@handles("scatter.value")
def scatter_value(x: Tensor, dim: int, indices: Tensor, value: float) -> Tensor:
    return scatter(x, dim, indices, casts.checked_number(value))


@handles("scatter_add")
def scatter_add(x: Tensor, dim: int, indices: Tensor, updates: Tensor) -> Tensor:
    return scatter(x, dim, indices, updates, _sum(x))


@handles("scatter_reduce.two")
def scatter_reduce(
    x: Tensor, dim: int, indices: Tensor, updates: Tensor, kind: str, include_self: bool
) -> Tensor:
    require(result_dtype().kind == "f", "integers")
    return scatter(x, dim, indices, updates, kind.removeprefix("a"), include_self)


def _is_mask(indices: Tensor | None) -> bool:
    return indices is not None and indices.itemsize == 1


@handles("index.Tensor _unsafe_index.Tensor")
def advanced_index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    require(not any(map(_is_mask, indices)), "a mask")
    return x[*(slice(None) if each is None else each for each in indices)]


@handles("index_put _unsafe_index_put")
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    if any(map(_is_mask, indices)):
        require(values.size == 1 and sum(each is not None for each in indices) == 1, "a mask")
        indices = [None if each is None else as_type(each, BOOL) for each in indices]
    key = tuple([slice(None) if each is None else each for each in indices])
    return updated(in_result_type(x), key, values, _sum(x) if accumulate else None)


@handles("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    require(x.size and source.size, "no elements")
    require((mask.dtype, source.dtype) == (BOOL, x.dtype), "these types")
    flags = broadcast_to(mask, np.broadcast_shapes(x.shape, mask.shape))
    counts = running("sum", flags.ravel(), 0, INT32)
    check_range(counts[-1:], "the mask's count of ones", 0, source.size, RuntimeError)
    return where(flags, index.taken(source.ravel(), counts - 1, 0).reshape(flags.shape), x)
