"""Pooling, and its reverse."""

import math
from typing import Any

import numpy as np

from vkconv.compiler.guards import check_indices
from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32
from vkconv.core.tensor import Tensor
from vkconv.functional import index
from vkconv.functional.elementwise import evaluate
from vkconv.functional.operands import floats
from vkconv.functional.pools import pooled
from vkconv.functional.reduce import reduced
from vkconv.ir.elementwise import call
from vkconv.ir.resample import Pooling
from vkconv.onnx.operands import as_type, check_size, filled, ints, typed
from vkconv.onnx.operators.layers import AUTO_PAD, padding
from vkconv.onnx.registry import operator


def _windows(
    op: str, x: Any, window: tuple[Any, ...], counts_padding: bool = False
) -> list[dict[str, Any]]:
    kernel_shape, auto_pad, dilations, pads, strides = window
    rank = len(x.shape) - 2
    if len(kernel_shape) != rank:
        raise ValueError(f"kernel_shape {kernel_shape} does not suit X {x.shape}")
    taps = parsing.per_axis(op, "kernel_shape", kernel_shape, rank, 1)
    strides = parsing.per_axis(op, "strides", strides, rank, 1)
    dilations = parsing.per_axis(op, "dilations", dilations, rank, 1)
    pairs = padding(auto_pad, pads, x.shape[2:], taps, strides, dilations)
    windows = []
    for n, stride, dilation, pair in zip(taps, strides, dilations, pairs, strict=True):
        before, after = parsing.per_axis(op, "pads", pair, 2, 0)
        # ONNX's tests count the part of a dilated window that `ceil_mode` lets stick out. Of other
        # windows they say nothing, and PyTorch and onnxruntime do not count it.
        divisor = 1 if op == "lp_pool" else n if counts_padding and dilation > 1 else None
        windows.append(
            {"taps": n, "stride": stride, "dilation": dilation, "before": before, "after": after}
            | {"divisor": divisor, "counts_padding": counts_padding or not any(pair)}
        )
    return windows


@operator("MaxPool", choices=AUTO_PAD, outputs=2)
def max_pool(
    X: Any,
    *,
    outputs: int,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = 1,
    pads: Any = None,
    strides: Any = 1,
    storage_order: int = 0,
) -> tuple[Tensor, ...]:
    windows = _windows("max_pool", X, (kernel_shape, auto_pad, dilations, pads, strides))
    y = as_type(
        pooled("max_pool", floats(X, "max_pool", "X"), windows, bool(ceil_mode), True), X.dtype
    )
    if outputs == 1:
        return (y,)
    pairs = zip(X.shape[2:], windows, strict=True)
    rules = [Pooling.fitted(size, bool(ceil_mode), **window) for size, window in pairs]
    planes, area = math.prod(X.shape[:2]), math.prod(X.shape[2:])
    taps = index.taken(X.reshape(planes, area), typed(_taps(rules, "C")), 1)
    best = reduced("argmax", taps, "argmax", (1,), keepdims=True)
    places = typed(_taps(rules, "F" if storage_order else "C")[None], np.int64)
    return y, (
        index.gathered(places, best, 1) + typed(np.arange(planes)[:, None, None] * area)
    ).reshape(y.shape)


def _taps(rules: list[Pooling], order: Any) -> Any:
    """(taps, outputs): each window's places in its plane. One that is cut repeats its last tap."""
    check_size([rule.outputs * rule.taps for rule in rules], 8)
    places = []
    for axis, rule in enumerate(rules):
        table, shape = rule.table(), np.ones((2, len(rules)), int)
        shape[:, axis] = rule.taps, rule.outputs
        steps = np.minimum(np.arange(rule.taps)[:, None], np.maximum(table["taps"], 1) - 1)
        places.append((table["start"] + steps * rule.dilation).reshape(shape.ravel()))
    flat = np.ravel_multi_index(np.broadcast_arrays(*places), [r.size for r in rules], order=order)
    return flat.reshape(math.prod(rule.taps for rule in rules), -1)


@operator("MaxUnpool", known=("output_shape",))
def max_unpool(
    X: Any,
    indices: Any,
    output_shape: Any = None,
    *,
    kernel_shape: Any,
    pads: Any = None,
    strides: Any = 1,
) -> Tensor:
    cropped = np.sum(padding("", pads, X.shape[2:], kernel_shape, strides, 1), 1)
    shape = (*X.shape[:2], *ints((np.array(X.shape[2:]) - 1) * strides + kernel_shape - cropped))
    shape = shape if output_shape is None else tuple(ints(output_shape))
    check_indices(indices, size := math.prod(shape))
    zeros, count = filled([size], 0, X.dtype), math.prod(X.shape)
    return index.scattered(zeros, indices.reshape(count), X.reshape(count), 0).reshape(shape)


@operator("AveragePool", choices=AUTO_PAD)
def average_pool(
    X: Any,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = 1,
    pads: Any = None,
    strides: Any = 1,
    count_include_pad: int = 0,
) -> Tensor:
    window = (kernel_shape, auto_pad, dilations, pads, strides)
    windows = _windows("avg_pool", X, window, bool(count_include_pad))
    return pooled("avg_pool", X, windows, bool(ceil_mode), maximum=False)


@operator("LpPool", choices=AUTO_PAD)
def lp_pool(
    X: Any,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = 1,
    pads: Any = None,
    strides: Any = 1,
    p: int = 2,
) -> Tensor:
    windows = _windows("lp_pool", X, (kernel_shape, auto_pad, dilations, pads, strides))
    powers = evaluate("pow", call("pow", call("abs", "a"), float(p)), X, dtype=FLOAT32)
    sums = pooled("lp_pool", powers, windows, bool(ceil_mode), maximum=False)
    return evaluate("pow", call("pow", "a", 1 / p), sums, dtype=X.dtype)


@operator("GlobalLpPool")
def global_lp_pool(X: Any, *, p: int = 2) -> Tensor:
    return lp_pool(X, kernel_shape=X.shape[2:], p=p)


@operator("GlobalAveragePool")
def global_average_pool(X: Any) -> Tensor:
    return reduced("avg_pool", X, "mean", tuple(range(2, len(X.shape))), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(X: Any) -> Tensor:
    return reduced("max_pool", X, "max", tuple(range(2, len(X.shape))), keepdims=True)
