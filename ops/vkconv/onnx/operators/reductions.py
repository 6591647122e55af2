"""Reductions, running totals, and the places of the largest values."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from vkconv.core import parsing
from vkconv.core.dtypes import Array, Dtype, Shape
from vkconv.core.tensor import Tensor
from vkconv.functional import index, reduce
from vkconv.functional.elementwise import function
from vkconv.functional.known import filled, iota
from vkconv.functional.operands import as_type
from vkconv.functional.shape import along
from vkconv.functional.transcendental import log, sqrt
from vkconv.onnx.operands import ints
from vkconv.onnx.operators.norms import as_rows
from vkconv.onnx.registry import operator


def _wide(x: Tensor) -> Dtype | None:
    return reduce.working_type(x) if x.dtype.kind == "f" else None


def _sum(x: Tensor, axes: Shape) -> Tensor:
    return reduce.reduced("sum", x, "sum", axes, True, _wide(x))


def _squares(x: Tensor, axes: Shape) -> Tensor:
    return _sum(function("mul", x, x, dtype=_wide(x)), axes)


_COMPOSED: dict[str, Callable[[Tensor, Shape], Tensor]] = {
    "L1": lambda x, axes: _sum(abs(x), axes),
    "L2": lambda x, axes: sqrt(_squares(x, axes)),
    "SumSquare": _squares,
    "LogSum": lambda x, axes: log(_sum(x, axes)),
    "LogSumExp": lambda x, axes: reduce.logsumexp(x, axes, keepdims=True),
}


def _ends(dtype: Dtype) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-math.inf, math.inf) if dtype.kind == "f" else (False, True)


def _plain(kind: str, x: Tensor, axes: Shape) -> Tensor:
    count = math.prod([x.shape[axis] for axis in axes])
    if kind in ("max", "min", "mean") and not count:
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return filled(shape, 0 if kind == "mean" else _ends(x.dtype)[kind == "min"], x.dtype)
    if x.dtype.kind != "f" and kind == "mean":
        return function("quotient", _sum(x, axes), count, dtype=x.dtype)
    return reduce.reduced(kind, x, kind, axes, True, x.dtype)


def _reduction(name: str) -> Callable[..., Tensor]:
    def handler(
        data: Tensor,
        axes: Array | Sequence[int] | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        listed = ints(() if axes is None else axes) or (() if noop_with_empty_axes else None)
        chosen = parsing.axes(name, "axes", listed, data.ndim)
        y = (
            _COMPOSED[name](data, chosen)
            if name in _COMPOSED
            else _plain(name.lower(), data, chosen)
        )
        return as_type(y if keepdims else reduce.without(y, chosen), data.dtype)

    return handler


for _name in ("Sum", "Mean", "Max", "Min", "Prod"):
    operator(f"Reduce{_name}", known=("axes",))(_reduction(_name))
for _name in _COMPOSED:
    operator(f"Reduce{_name}", known=("axes",))(_reduction(_name))


def _backward(x: Tensor, axis: int) -> Tensor:
    return along(x, axis, range(x.shape[axis])[::-1])


def _place(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def handler(
        data: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        axis = parsing.axis(find.__name__, "axis", axis, data.ndim)
        if not select_last_index:
            return find(data, axis, keepdims=bool(keepdims))
        return data.shape[axis] - 1 - find(_backward(data, axis), axis, keepdims=bool(keepdims))

    return handler


operator("ArgMax")(_place(reduce.argmax))
operator("ArgMin")(_place(reduce.argmin))


@operator("Hardmax")
def hardmax(input: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
    rows, axis = as_rows(input, axis, opset)
    is_largest = rows.argmax(axis, keepdims=True) == iota(rows.shape[axis], rows.ndim - 1 - axis)
    return as_type(is_largest, input.dtype).reshape(input.shape)


@operator("TopK", known=("K",), outputs=2)
def top_k(
    X: Tensor,
    K: Array | None = None,
    *,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
    k: int = 0,
) -> tuple[Tensor, Tensor]:
    """The result is always sorted. Before opset 10, `k` was an attribute."""
    return index.topk(X, k if K is None else K.item(), axis, bool(largest))


def _running(kind: str) -> Callable[..., Tensor]:
    def handler(x: Tensor, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        at = parsing.axis(f"cum{kind}", "axis", axis.item(), x.ndim)
        x = _backward(x, at) if reverse else x
        if shifts := bool(exclusive and x.shape[at]):
            x = along(x, at, range(x.shape[at] - 1))
        y = reduce.running(kind, x, at, x.dtype, include_initial=shifts)
        return _backward(y, at) if reverse else y

    return handler


operator("CumSum", known=("axis",))(_running("sum"))
operator("CumProd", known=("axis",))(_running("prod"))
