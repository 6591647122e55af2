"""Ops along axes: reductions, running totals, softmax and sorting."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from vkconv.compiler.apply import apply
from vkconv.core.dtypes import BOOL, FLOAT32, Shape
from vkconv.core.tensor import Tensor
from vkconv.functional import index
from vkconv.functional.elementwise import evaluate, function
from vkconv.functional.reduce import reduced
from vkconv.ir.elementwise import call
from vkconv.ir.reduce import Softmax
from vkconv.torch.operands import as_type, axes_of, axis_of
from vkconv.torch.registry import handles, require, result_dtype

Dims = int | Sequence[int] | None


def _reduce(kind: str, x: Any, dims: Dims = None, keepdim: bool = False) -> Any:
    dtype = result_dtype()
    x = x if x.dtype.kind == dtype.kind == "f" else as_type(x, dtype)
    return reduced(kind, x, kind, axes_of(x, dims), keepdim, dtype) if x.shape else x


for _kind, _ops in {
    "sum": "sum sum.dim_IntList",
    "mean": "mean mean.dim",
    "prod": "prod prod.dim_int",
    "max": "amax max",
    "min": "amin min",
}.items():
    handles(_ops)(functools.partial(_reduce, _kind))


def _truth(kind: str, x: Any, dims: Dims = None, keepdim: bool = False) -> Any:
    require(0 not in x.shape, "an empty tensor")
    x = as_type(x, BOOL)
    return x if dims == [] or not x.shape else reduced(kind, x, kind, axes_of(x, dims), keepdim)


handles("any any.dim any.dims")(functools.partial(_truth, "max"))
handles("all all.dim all.dims")(functools.partial(_truth, "min"))


def _place(kind: str, x: Any, dim: int | None, keepdim: bool) -> Tensor:
    if dim is None or not x.shape:
        place = _place(kind, x.reshape(math.prod(x.shape)), 0, False)
        return place.reshape((1,) * len(x.shape) * keepdim)
    if kind == "min":  # For integers, a complement reverses the order and cannot overflow.
        x = function("sub", 0 if x.dtype.kind == "f" else 1 if x.dtype == BOOL else -1, x)
    return reduced(f"arg{kind}", x, "argmax", axes_of(x, dim), keepdim)


def _extreme(kind: str, x: Any, dim: int, keepdim: bool) -> tuple[Any, Tensor]:
    return _reduce(kind, x, dim, keepdim), _place(kind, x, dim, keepdim)


for _kind in ("max", "min"):
    handles(f"arg{_kind}")(functools.partial(_place, _kind))
    handles(f"{_kind}.dim")(functools.partial(_extreme, _kind))


def moments(x: Any, axes: Shape) -> tuple[Tensor, Tensor]:
    """The mean and the mean squared deviation, in float32. The axes stay, with size 1."""
    mean, deviation = reduced("mean", x, "mean", axes, True, FLOAT32), call("sub", "a", "b")
    squares = evaluate("variance", call("mul", deviation, deviation), x, mean, dtype=FLOAT32)
    return mean, reduced("variance", squares, "mean", axes, True)


@handles("var_mean.correction")
def var_mean(x: Any, dims: Dims, correction: float | None, keepdim: bool) -> list[Tensor]:
    require(x.shape, "no axes")
    axes = axes_of(x, dims)
    count, (mean, variance) = math.prod([x.shape[axis] for axis in axes]), moments(x, axes)
    if freedom_lost := 1 if correction is None else correction:
        variance = variance * (count / (count - freedom_lost) if count > freedom_lost else math.inf)
    size = mean.shape if keepdim else [n for axis, n in enumerate(x.shape) if axis not in axes]
    return [variance.reshape(size), mean.reshape(size)]


@handles("var.correction")
def var(x: Any, dims: Dims, correction: float | None, keepdim: bool) -> Tensor:
    return var_mean(x, dims, correction, keepdim)[0]


def _running(kind: str, x: Any, dim: int) -> Any:
    x = as_type(x, result_dtype())
    return index.cumulative(kind, x, axis_of(x, dim)) if x.shape else x


handles("cumsum")(functools.partial(_running, "sum"))
handles("cumprod")(functools.partial(_running, "prod"))


def _softmax(logarithm: bool, x: Any, dim: int, half_to_float: bool) -> Tensor:
    op = Softmax(axis_of(x, dim), logarithm, dtype=result_dtype())
    return apply("softmax", op, {"x": x.reshape(x.shape or (1,))}).reshape(x.shape)


handles("_softmax")(functools.partial(_softmax, False))
handles("_log_softmax")(functools.partial(_softmax, True))


@handles("topk")
def top_k(x: Any, k: int, dim: int, largest: bool, in_order: bool = True) -> tuple[Tensor, Tensor]:
    require(x.shape, "no axes")
    places = index.top_places(x, k, axis_of(x, dim), largest)
    return index.gathered(x, places, axis_of(x, dim)), places


@handles("sort sort.stable")
def sort(x: Any, dim: int, descending: bool, stable: bool = True) -> tuple[Tensor, Tensor]:
    return top_k(x, x.shape[dim] if x.shape else 1, dim, descending)
