"""Softmax and the normalizations. Statistics are always float32, which `stash_type` 1 asks for."""

import math
from typing import Any

import numpy as np

from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32
from vkconv.core.tensor import Tensor
from vkconv.functional import reduce as ops
from vkconv.functional.elementwise import evaluate, function
from vkconv.functional.reduce import normalized, reduced
from vkconv.functional.resample import resampled
from vkconv.functional.shape import transpose
from vkconv.ir.elementwise import call
from vkconv.ir.reduce import Softmax
from vkconv.ir.resample import Pooling
from vkconv.onnx.registry import operator

_STASH = {"stash_type": [1]}


def _softmax(x: Any, axis: int | None, opset: int, logarithm: bool) -> Tensor:
    axis = (1 if opset < 13 else -1) if axis is None else axis
    axis = parsing.axis("softmax", "axis", axis, len(x.shape))
    # Before opset 13, all axes from this one on form a row.
    rows = x if opset >= 13 else x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
    return apply("softmax", Softmax(axis, logarithm), {"x": rows}).reshape(x.shape)


@operator("Softmax")
def softmax(input: Any, *, opset: int, axis: int | None = None) -> Tensor:
    return _softmax(input, axis, opset, logarithm=False)


@operator("LogSoftmax")
def log_softmax(input: Any, *, opset: int, axis: int | None = None) -> Tensor:
    return _softmax(input, axis, opset, logarithm=True)


@operator("BatchNormalization", choices={"spatial": [1]})
def batch_normalization(
    X: Any,
    scale: Any,
    B: Any,
    input_mean: Any,
    input_var: Any,
    *,
    outputs: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Tensor:
    """In training mode it takes the batch's own statistics. Exporters write weight standardization
    so. Before opset 14, it is the further outputs that ask for that mode.
    """
    if not training_mode and outputs == 1:
        return ops.batch_norm(X, input_mean, input_var, scale, B, False, momentum, epsilon)
    swapped = (1, 0, *range(2, X.ndim))
    by_channel = transpose(X, swapped)[None]
    return transpose(ops.group_norm(by_channel, X.shape[1], scale, B, epsilon)[0], swapped)


@operator("InstanceNormalization")
def instance_normalization(input: Any, scale: Any, B: Any, *, epsilon: float = 1e-5) -> Tensor:
    # Exporters write a group norm as this with ones and zeros, and then its real weight and bias.
    if all(w.host is not None and np.all(w.host == n) for w, n in ((scale, 1), (B, 0))):
        scale = B = None
    return ops.group_norm(input, input.shape[1], scale, B, epsilon)


@operator("GroupNormalization", choices=_STASH)
def group_normalization(
    X: Any,
    scale: Any,
    bias: Any,
    *,
    opset: int,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    # Before opset 21, scale and bias have a value for each group.
    x = (
        X
        if opset >= 21
        else X.reshape(X.shape[0], num_groups, math.prod(X.shape[1:]) // num_groups)
    )
    return ops.group_norm(x, num_groups, scale, bias, epsilon).reshape(X.shape)


def _over_last_axes(
    op: str, x: Any, axis: int, epsilon: float, scale: Any, bias: Any = None
) -> Tensor:
    length = math.prod(x.shape[parsing.axis(op, "axis", axis, len(x.shape)) :])
    y = function("mul", normalized(op, x, length, op == "layer_norm", epsilon), scale)
    return y if bias is None else function("add", y, bias)


@operator("LayerNormalization", choices=_STASH, outputs=3)
def layer_normalization(
    X: Any,
    Scale: Any,
    B: Any = None,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    y = _over_last_axes("layer_norm", X, axis, epsilon, Scale, B)
    if outputs == 1:
        return (y,)
    axes, deviation = tuple(range(len(X.shape))[axis:]), call("sub", "a", "b")
    mean = reduced("mean", X, "mean", axes, True, FLOAT32)
    squares = evaluate("variance", call("mul", deviation, deviation), X, mean)
    inverse = call("div", 1.0, call("sqrt", call("add", "a", epsilon)))
    return y, mean, evaluate("inverse", inverse, reduced("mean", squares, "mean", axes, True))


@operator("RMSNormalization", "SimplifiedLayerNormalization", choices=_STASH)
def rms_normalization(
    X: Any, scale: Any, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return _over_last_axes("rms_norm", X, axis, epsilon, scale)


@operator("LpNormalization", choices={"p": (1, 2)})
def lp_normalization(input: Any, *, axis: int = -1, p: int = 2) -> Tensor:
    axis = parsing.axis("LpNormalization", "axis", axis, len(input.shape))
    powers = evaluate(
        "pow", call("abs", "a") if p == 1 else call("mul", "a", "a"), input, dtype=FLOAT32
    )
    sums = reduced("sum", powers, "sum", (axis,), keepdims=True)
    divided = call("where", "b", call("div", "a", "b" if p == 1 else call("sqrt", "b")), 0.0)
    return evaluate("normalize", divided, input, sums, dtype=input.dtype)


@operator("LRN")
def lrn(X: Any, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    channels, size = X.shape[1], parsing.integer("LRN", "size", size, 1)
    window = Pooling(channels, channels, size, before=(size - 1) // 2, after=size // 2)
    means = resampled(
        "lrn", evaluate("square", call("mul", "a", "a"), X, dtype=FLOAT32), {1: window}
    )
    divided = call("div", "a", call("pow", call("muladd", "b", alpha, bias), beta))
    return evaluate("lrn", divided, X, means, dtype=X.dtype)
