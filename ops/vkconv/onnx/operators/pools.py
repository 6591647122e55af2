"""Pooling, and its reverse."""

import math
from dataclasses import replace

import numpy as np

from vkconv.core import parsing
from vkconv.core.dtypes import Array
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional import windows
from vkconv.functional.reduce import reduced
from vkconv.ir.resample import Pooling
from vkconv.onnx.operands import ints
from vkconv.onnx.operators.layers import AUTO_PAD, Sizes, halves, overhang, padding
from vkconv.onnx.registry import operator


def _rules(
    x: Tensor,
    kernel_shape: Sizes,
    auto_pad: str,
    ceil_mode: int,
    dilations: PerAxis,
    pads: Sizes | None,
    strides: PerAxis,
) -> dict[int, Pooling]:
    if len(kernel_shape) != (rank := x.ndim - 2):
        raise ValueError(f"kernel_shape {kernel_shape} does not suit X {x.shape}")
    taps = parsing.per_axis("pool", "kernel_shape", kernel_shape, rank, 1)
    strides = parsing.per_axis("pool", "strides", strides, rank, 1)
    dilations = parsing.per_axis("pool", "dilations", dilations, rank, 1)
    window = x.shape[2:], taps, strides, dilations
    if auto_pad.startswith("SAME"):
        pairs = halves(overhang(*window), auto_pad)
    else:
        given = 0 if auto_pad == "VALID" else pads or 0
        pairs = padding("", parsing.per_axis("pool", "pads", given, 2 * rank, 0), *window)
    rules, axes = {}, zip(*window, pairs, strict=True)
    for axis, (size, count, stride, dilation, (before, after)) in enumerate(axes, 2):
        rule = Pooling(size, 0, count, stride, dilation, before, after)
        # onnxruntime rounds toward zero, so a window may be larger than x with its padding.
        outputs = rule.count(True) if ceil_mode else math.trunc(rule.room / rule.stride) + 1
        if outputs < 0 or not size:
            raise ValueError(f"the window is larger than X {x.shape} with its padding")
        rules[axis] = replace(rule, outputs=outputs)
    return rules


@operator("MaxPool", choices=AUTO_PAD, outputs=2)
def max_pool(
    X: Tensor,
    *,
    outputs: int,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: PerAxis = 1,
    pads: Sizes | None = None,
    strides: PerAxis = 1,
    storage_order: int = 0,
) -> tuple[Tensor, ...]:
    rules = _rules(X, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    if outputs == 1:
        return (windows.pooled("max_pool", X, rules, maximum=True),)
    y, places = windows.peaks(X, rules)
    return y, windows.places_in_batch(places, X.shape, column_major=bool(storage_order))


@operator("MaxUnpool", known=("output_shape",))
def max_unpool(
    X: Tensor,
    indices: Tensor,
    output_shape: Array | None = None,
    *,
    kernel_shape: Sizes,
    pads: Sizes | None = None,
    strides: PerAxis = 1,
) -> Tensor:
    cropped = np.sum(padding("", pads, X.shape[2:], kernel_shape, strides, 1), 1)
    shape = (*X.shape[:2], *ints((np.array(X.shape[2:]) - 1) * strides + kernel_shape - cropped))
    return windows.unpooled(X, indices, shape if output_shape is None else (*ints(output_shape),))


@operator("AveragePool", choices=AUTO_PAD)
def average_pool(
    X: Tensor,
    *,
    kernel_shape: Sizes,
    opset: int = 19,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: PerAxis = 1,
    pads: Sizes | None = None,
    strides: PerAxis = 1,
    count_include_pad: int = 0,
) -> Tensor:
    rules = _rules(X, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    for axis, rule in rules.items():
        # What sticks out past the padding seldom counts. It does in ONNX's test of a dilated window
        # with `ceil_mode`, and in onnxruntime's older opsets without `ceil_mode`.
        counts_all = rule.dilation > 1 if ceil_mode else rule.room < 0 and opset < 19
        if count_include_pad and counts_all:
            rules[axis] = replace(rule, divisor=rule.taps)
        elif not count_include_pad and (rule.before or rule.after):
            rules[axis] = replace(rule, counts_padding=False)
    return windows.pooled("avg_pool", X, rules, maximum=False)


@operator("LpPool", choices=AUTO_PAD)
def lp_pool(
    X: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: PerAxis = 1,
    pads: Sizes | None = None,
    strides: PerAxis = 1,
    p: int = 2,
) -> Tensor:
    rules = _rules(X, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    return windows.lp_pooled(X, rules, float(p))


@operator("GlobalLpPool")
def global_lp_pool(X: Tensor, *, p: int = 2) -> Tensor:
    return windows.lp_pooled(X, None, float(p))


@operator("GlobalAveragePool")
def global_average_pool(X: Tensor) -> Tensor:
    return reduced("avg_pool", X, "mean", tuple(range(2, X.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(X: Tensor) -> Tensor:
    return reduced("max_pool", X, "max", tuple(range(2, X.ndim)), keepdims=True)
