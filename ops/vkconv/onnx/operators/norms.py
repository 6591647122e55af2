"""Softmax and the normalizations. Statistics are at least float32, whatever `stash_type` is."""

import math

import numpy as np

from vkconv.core import parsing
from vkconv.core.tensor import Tensor
from vkconv.functional import norms, training_norms
from vkconv.functional.operands import as_type
from vkconv.onnx import elements
from vkconv.onnx.registry import operator


def as_rows(x: Tensor, axis: int | None, opset: int) -> tuple[Tensor, int]:
    """Before opset 13, all axes from this one on form a row."""
    default = 1 if opset < 13 else -1
    axis = parsing.axis("softmax", "axis", default if axis is None else axis, x.ndim)
    return x if opset >= 13 else x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])), axis


@operator("Softmax")
def softmax(input: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
    return norms.softmax(*as_rows(input, axis, opset)).reshape(input.shape)


@operator("LogSoftmax")
def log_softmax(input: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
    return norms.log_softmax(*as_rows(input, axis, opset)).reshape(input.shape)


@operator("BatchNormalization", outputs=5)
def batch_normalization(
    X: Tensor,
    scale: Tensor,
    B: Tensor,
    input_mean: Tensor,
    input_var: Tensor,
    *,
    outputs: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Tensor, ...]:
    """In training mode it takes the batch's own statistics. Exporters write weight standardization
    so. Before opset 14, it is the further outputs that ask for that mode.
    """
    # A vector is one channel. Without `spatial`, each element of an image is one.
    x = X if spatial and X.ndim > 1 else X.reshape(len(X), math.prod(X.shape[1:]))
    weight, bias, *stored = (each.ravel() for each in (scale, B, input_mean, input_var))
    if not training_mode and outputs == 1:
        y = norms.batch_norm(x, stored[0], stored[1], weight, bias, eps=epsilon)
        return (y.reshape(X.shape),)
    y = norms.instance_norm(x.swapaxes(0, 1)[None], weight=weight, bias=bias, eps=epsilon)
    mean, variance = training_norms.batch_moments(x)
    pairs = zip(stored, (mean, variance), strict=True)
    running = [training_norms.moving_average(old, new, 1 - momentum) for old, new in pairs]
    saved = [as_type(each, X.dtype) for each in (mean, norms.inverse_deviation(variance, epsilon))]
    return y[0].swapaxes(0, 1).reshape(X.shape), *running, *saved


@operator("InstanceNormalization")
def instance_normalization(
    input: Tensor, scale: Tensor, B: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    # Exporters write a group norm as this with ones and zeros, and then its real weight and bias.
    if all(w.host is not None and np.all(w.host == n) for w, n in ((scale, 1), (B, 0))):
        return norms.group_norm(input, input.shape[1], eps=epsilon)
    return norms.instance_norm(input, weight=scale, bias=B, eps=epsilon)


@operator("GroupNormalization")
def group_normalization(
    X: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    opset: int,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    # Before opset 21, scale and bias have a value for each group.
    x = X if opset >= 21 else X.reshape(len(X), num_groups, math.prod(X.shape[1:]) // num_groups)
    return norms.group_norm(x, num_groups, scale, bias, epsilon).reshape(X.shape)


def _row_axes(x: Tensor, axis: int) -> tuple[int, ...]:
    return tuple(range(parsing.axis("norm", "axis", axis, x.ndim), x.ndim))


@operator("LayerNormalization", outputs=3)
def layer_normalization(
    X: Tensor,
    Scale: Tensor,
    B: Tensor | None = None,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = elements.FLOAT,
) -> tuple[Tensor, ...]:
    y = norms.normalized("layer_norm", X, _row_axes(X, axis), True, epsilon) * Scale
    statistics = norms.statistics(X, _row_axes(X, axis), epsilon) if outputs > 1 else ()
    stashed = elements.dtype_of(stash_type)
    return y if B is None else y + B, *(as_type(each, stashed) for each in statistics)


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    X: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return norms.normalized("rms_norm", X, _row_axes(X, axis), False, epsilon) * scale


@operator("LpNormalization", choices={"p": (1, 2)})
def lp_normalization(input: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    return norms.unit_length(input, parsing.axis("LpNormalization", "axis", axis, input.ndim), p)


@operator("LRN")
def lrn(
    X: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    return norms.local_response_norm(X, size, alpha, beta, bias)
