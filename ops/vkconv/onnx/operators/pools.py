"""Pooling, and its reverse."""

from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor
from vkconv.functional import windows
from vkconv.functional.reduce import reduced
from vkconv.functional.sliding_window import SlidingWindow
from vkconv.onnx.operands import ints
from vkconv.onnx.operators.layers import AUTO_PAD
from vkconv.onnx.registry import operator


@operator("MaxPool", choices=AUTO_PAD, outputs=2)
def max_pool(
    X: Tensor, *, outputs: int, window: SlidingWindow, ceil_mode: int = 0, storage_order: int = 0
) -> tuple[Tensor, ...]:
    rules = window.pool_rules(X.shape, bool(ceil_mode))
    if outputs == 1:
        return (windows.pooled("max_pool", X, rules, maximum=True),)
    y, places = windows.peaks(X, rules)
    return y, windows.places_in_batch(places, X.shape, column_major=bool(storage_order))


@operator("MaxUnpool", known=("output_shape",))
def max_unpool(
    X: Tensor, indices: Tensor, output_shape: Array | None = None, *, window: SlidingWindow
) -> Tensor:
    shape = window.unpooled_shape(X.shape) if output_shape is None else tuple(ints(output_shape))
    return windows.unpooled(X, indices, shape)


@operator("AveragePool", choices=AUTO_PAD)
def average_pool(
    X: Tensor,
    *,
    window: SlidingWindow,
    opset: int = 19,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    rules = window.mean_rules(X.shape, bool(ceil_mode), bool(count_include_pad), opset < 19)
    return windows.pooled("avg_pool", X, rules, maximum=False)


@operator("LpPool", choices=AUTO_PAD)
def lp_pool(X: Tensor, *, window: SlidingWindow, ceil_mode: int = 0, p: int = 2) -> Tensor:
    return windows.lp_pooled(X, window.pool_rules(X.shape, bool(ceil_mode)), float(p))


@operator("GlobalLpPool")
def global_lp_pool(X: Tensor, *, p: int = 2) -> Tensor:
    return windows.lp_pooled(X, None, float(p))


@operator("GlobalAveragePool")
def global_average_pool(X: Tensor) -> Tensor:
    return reduced("avg_pool", X, "mean", tuple(range(2, X.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(X: Tensor) -> Tensor:
    return reduced("max_pool", X, "max", tuple(range(2, X.ndim)), keepdims=True)
