"""Reductions, running totals, and the places of the largest values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32, Dtype, Shape
from vkconv.core.tensor import Tensor
from vkconv.functional import elementwise as ops
from vkconv.functional import index
from vkconv.functional.reduce import reduced
from vkconv.functional.shape import along, concat
from vkconv.ir.elementwise import call
from vkconv.ir.op import with_size
from vkconv.onnx.operands import as_type, filled, ints, iota, typed
from vkconv.onnx.registry import operator

_Reduce = Callable[[Any, str], Tensor]


def _log_sum_exp(x: Any, reduce: _Reduce) -> Tensor:
    # The bounds keep a row of infinities from giving ∞ − ∞.
    top = ops.clip(reduce(x, "max"), -3e38, 3e38)
    weights = ops.evaluate("exp", call("exp", call("sub", "a", "b")), x, top)
    return ops.function("log", reduce(weights, "sum")) + top


def _squared(x: Any) -> Tensor:
    return ops.function("mul", x, x, dtype=FLOAT32 if x.dtype.kind == "f" else None)


_COMPOSED: dict[str, Callable[[Any, _Reduce], Tensor]] = {
    "L1": lambda x, reduce: reduce(ops.function("abs", x), "sum"),
    "L2": lambda x, reduce: ops.function("sqrt", reduce(_squared(x), "sum")),
    "SumSquare": lambda x, reduce: reduce(_squared(x), "sum"),
    "LogSum": lambda x, reduce: ops.function("log", reduce(x, "sum")),
    "LogSumExp": _log_sum_exp,
}
_PLAIN = ("Sum", "Mean", "Max", "Min", "Prod")


def _ends(dtype: Dtype) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-math.inf, math.inf) if dtype.kind == "f" else (False, True)


def _plain(kind: str, x: Any, axes: Shape) -> Any:
    count = math.prod([x.shape[axis] for axis in axes])
    if kind in ("max", "min", "mean") and not count:
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return np.full(shape, 0 if kind == "mean" else _ends(x.dtype)[kind == "min"], x.dtype)
    if x.dtype.kind != "f" and kind == "mean":
        return ops.function("quotient", reduced("sum", x, "sum", axes, True), count, dtype=x.dtype)
    return reduced(kind, typed(x), kind, axes, True, x.dtype)


def _reduction(name: str) -> Callable[..., Any]:
    def handler(
        data: Any, axes: Any = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        listed = ints(() if axes is None else axes) or (() if noop_with_empty_axes else None)
        chosen = parsing.axes(name, "axes", listed, len(data.shape))

        def reduce(x: Any, kind: str) -> Tensor:
            return reduced(kind, x, kind, chosen, True, FLOAT32 if x.dtype.kind == "f" else None)

        if name in _PLAIN:
            y = _plain(name.lower(), data, chosen)
        else:
            y = as_type(_COMPOSED[name](data, reduce), data.dtype)
        return y.reshape([n for axis, n in enumerate(y.shape) if keepdims or axis not in chosen])

    return handler


for _name in (*_PLAIN, *_COMPOSED):
    _runs = "both" if _name in _PLAIN else "device"
    operator(f"Reduce{_name}", runs=_runs, known=("axes",))(_reduction(_name))


def _backward(x: Any, axis: int) -> Tensor:
    return along(x, axis, range(x.shape[axis])[::-1])


def _place_of_extreme(largest: bool) -> Callable[..., Tensor]:
    def handler(
        data: Any, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        axis = parsing.axis("argmax", "axis", axis, len(data.shape))
        if not data.shape[axis]:
            raise ValueError(f"an empty axis has no extreme; data is {data.shape}")
        if not largest:  # The complement turns the order of integers around, and cannot overflow.
            data = -data if data.dtype.kind == "f" else ops.function("bit_xor", data, -1)
        x = _backward(data, axis) if select_last_index else data
        place = reduced("argmax", x, "argmax", (axis,), bool(keepdims))
        return data.shape[axis] - 1 - place if select_last_index else place

    return handler


argmax = operator("ArgMax")(_place_of_extreme(largest=True))
operator("ArgMin")(_place_of_extreme(largest=False))


@operator("Hardmax")
def hardmax(input: Any, *, opset: int, axis: int | None = None) -> Tensor:
    axis = parsing.axis(
        "Hardmax", "axis", (1 if opset < 13 else -1) if axis is None else axis, input.ndim
    )
    rows = (
        input if opset >= 13 else input.reshape(*input.shape[:axis], math.prod(input.shape[axis:]))
    )
    places = iota(rows.shape[axis], rows.ndim - 1 - axis)
    return ops.equal(argmax(rows, axis=axis), places).astype(input.dtype).reshape(input.shape)


@operator("TopK", known=("K",), outputs=2)
def top_k(
    X: Any, K: Any = None, *, axis: int = -1, largest: int = 1, sorted: int = 1, k: int = 0
) -> tuple[Tensor, Tensor]:
    """The result is always sorted. Before opset 10, `k` was an attribute."""
    axis = parsing.axis("TopK", "axis", axis, len(X.shape))
    places = index.top_places(X, k if K is None else K.item(), axis, bool(largest))
    return index.gathered(X, places, axis), places


def _running(kind: str, identity: int) -> Callable[..., Tensor]:
    def handler(x: Any, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        axis = parsing.axis(f"cum{kind}", "axis", axis.item(), len(x.shape))
        x = _backward(x, axis) if reverse else x
        if exclusive and x.shape[axis]:
            first = filled(with_size(x.shape, axis, 1), identity, x.dtype)
            x = concat([first, along(x, axis, range(x.shape[axis] - 1))], axis)
        y = index.cumulative(kind, x, axis)
        return _backward(y, axis) if reverse else y

    return handler


operator("CumSum", known=("axis",))(_running("sum", 0))
operator("CumProd", known=("axis",))(_running("prod", 1))
