"""Ops along axes: reductions, running totals, softmax and sorting."""

import functools
from collections.abc import Callable, Sequence

from vkconv.core.tensor import Tensor
from vkconv.functional import index, norms, reduce
from vkconv.functional.operands import as_type
from vkconv.torch.operands import axes_of, axis_of, with_an_axis
from vkconv.torch.registry import handles, require, result_dtype

Dims = int | Sequence[int] | None


def _reduce(kind: str, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    dtype = result_dtype()
    x = reduce.for_totals(x, dtype)
    return reduce.reduced(kind, x, kind, axes_of(x, dims), keepdim, dtype) if x.shape else x


for _kind, _ops in {
    "sum": "sum sum.dim_IntList",
    "mean": "mean mean.dim",
    "prod": "prod prod.dim_int",
    "max": "amax max",
    "min": "amin min",
}.items():
    handles(_ops)(functools.partial(_reduce, _kind))


def _truth(
    op: Callable[..., Tensor], x: Tensor, dims: Dims = None, keepdim: bool = False
) -> Tensor:
    return op(x, () if dims == [] else axes_of(x, dims), keepdims=keepdim)


handles("any any.dim any.dims")(functools.partial(_truth, reduce.any))
handles("all all.dim all.dims")(functools.partial(_truth, reduce.all))


def _place(kind: str, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    find = reduce.argmax if kind == "max" else reduce.argmin
    return find(x, dim if x.shape else None, keepdims=keepdim)


def _extreme(kind: str, x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _reduce(kind, x, dim, keepdim), _place(kind, x, dim, keepdim)


for _kind in ("max", "min"):
    handles(f"arg{_kind}")(functools.partial(_place, _kind))
    handles(f"{_kind}.dim")(functools.partial(_extreme, _kind))


@handles("var_mean.correction")
def var_mean(x: Tensor, dims: Dims, correction: float | None, keepdim: bool) -> list[Tensor]:
    axes = axes_of(x, dims)
    mean, variance = reduce.moments(x, axes, 1 if correction is None else correction)
    return [each if keepdim else reduce.without(each, axes) for each in (variance, mean)]


@handles("var.correction")
def var(x: Tensor, dims: Dims, correction: float | None, keepdim: bool) -> Tensor:
    return var_mean(x, dims, correction, keepdim)[0]


def _running(kind: str, x: Tensor, dim: int) -> Tensor:
    x = reduce.for_totals(x, result_dtype())
    return reduce.running(kind, x, axis_of(x, dim), result_dtype()) if x.shape else x


handles("cumsum")(functools.partial(_running, "sum"))
handles("cumprod")(functools.partial(_running, "prod"))


def _softmax(op: Callable[..., Tensor], x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return op(as_type(with_an_axis(x), result_dtype()), dim).reshape(x.shape)


handles("_softmax")(functools.partial(_softmax, norms.softmax))
handles("_log_softmax")(functools.partial(_softmax, norms.log_softmax))


@handles("topk")
def top_k(
    x: Tensor, k: int, dim: int, largest: bool, in_order: bool = True
) -> tuple[Tensor, Tensor]:
    require(x.shape, "no axes")
    places = index.top_places(x, k, axis_of(x, dim), largest)
    return index.gathered(x, places, axis_of(x, dim)), places


@handles("sort sort.stable")
def sort(x: Tensor, dim: int, descending: bool, stable: bool = True) -> tuple[Tensor, Tensor]:
    return top_k(x, x.shape[dim] if x.shape else 1, dim, descending)
