"""The other ops by their definitions, under vkconv's names, for float64 arrays.

A function that takes a module of ops can so be run on the device and on the host.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from vkconv import reference
from vkconv.reference import Array

transpose, pad, matmul, clip, roll = np.transpose, np.pad, np.matmul, np.clip, np.roll
sum, mean, var, max, concat = np.sum, np.mean, np.var, np.max, np.concatenate
broadcast_to = np.broadcast_to
relu, relu6, silu, gelu, sigmoid, tanh, hardswish = (
    functools.partial(reference.activate, activation=name)
    for name in ("relu", "relu6", "silu", "gelu", "sigmoid", "tanh", "hardswish")
)


def conv2d(
    x: Array, w: Array, bias: Any = None, stride: Any = 1, padding: Any = 0, **more: Any
) -> Array:
    return reference.conv(x, w, bias, stride=stride, padding=padding, **more)


conv_transpose2d = functools.partial(conv2d, transposed=True)


def linear(x: Array, weight: Array, bias: Any = 0) -> Any:
    return x @ weight.T + bias


def attention(
    q: Array, k: Array, v: Array, mask: Any = None, *, causal: bool = False, scale: Any = None
) -> Any:
    if q.ndim > 2:
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) if x.ndim > 2 else x for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:]) > 0, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=np.finfo(float).min))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1) @ v


def leaky_relu(x: Array, negative_slope: Any = 0.01) -> Array:
    return np.where(x < 0, negative_slope * x, x)


def prelu(x: Array, weight: Array) -> Array:
    return leaky_relu(x, _by_channel(weight, x))


def hardsigmoid(x: Array) -> Array:
    return np.clip(x / 6 + 0.5, 0, 1)


def softmax(x: Array, dim: int = -1) -> Any:
    return np.exp(x - np.logaddexp.reduce(x, dim, keepdims=True))


def rms_norm(x: Array, *, weight: Any = 1, eps: float = 1e-6) -> Any:
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps) * weight


def layer_norm(x: Array, shape: Any, weight: Any = 1, bias: Any = 0, eps: float = 1e-5) -> Any:
    rows = x.reshape(-1, math.prod(np.atleast_1d(shape)))
    return rms_norm(rows - rows.mean(-1, keepdims=True), eps=eps).reshape(x.shape) * weight + bias


def group_norm(x: Array, groups: int, weight: Any = 1, bias: Any = 0, eps: float = 1e-5) -> Any:
    return layer_norm(x, x[0].size // groups, _by_channel(weight, x), _by_channel(bias, x), eps)


def batch_norm(
    x: Array, means: Any, variances: Any, weight: Any = 1, bias: Any = 0, eps: float = 1e-5
) -> Any:
    m, v, w, b = (_by_channel(each, x) for each in (means, variances, weight, bias))
    return (x - m) / np.sqrt(v + eps) * w + b


def pixel_shuffle(x: Array, r: int) -> Array:
    y = np.empty((len(x), x.shape[1] // r**2, x.shape[2] * r, x.shape[3] * r))
    for i, j in np.ndindex(r, r):
        y[..., i::r, j::r] = x[:, i * r + j :: r * r]
    return y


def interpolate(
    x: Array,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
) -> Array:
    for axis, n in enumerate(x.shape[2:], 2):
        m = np.broadcast_to(size, x.ndim - 2)[axis - 2] if size else int(n * scale_factor)
        scale = m / n if size else scale_factor
        at = np.linspace(0, n - 1, m) if align_corners else (np.arange(m) + 0.5) / scale - 0.5
        at = np.floor(np.arange(m) / scale + 1e-9) if mode == "nearest" else np.clip(at, 0, n - 1)
        shares = np.maximum(0, 1 - np.abs(at[:, None] - np.arange(n)))
        x = np.moveaxis(np.tensordot(shares, x, (1, axis)), 0, axis)
    return x


def _pool(
    combine: Callable[..., Any],
    rank: int,
    x: Array,
    kernel_size: int,
    stride: int | None = None,
    padding: int = 0,
    *,
    dilation: int = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """A NaN marks the padding that does not count."""
    fill = 0 if combine is np.nanmean and count_include_pad else np.nan
    stride, reach = stride or kernel_size, dilation * (kernel_size - 1) + 1
    for _ in range(rank):
        x = np.moveaxis(x, -rank, -1)
        padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(padding, padding)], constant_values=fill)
        stop = padded.shape[-1] - reach + 1
        stop = min(stop + stride - 1, x.shape[-1] + padding) if ceil_mode else stop
        windows = (padded[..., at : at + reach : dilation] for at in range(0, stop, stride))
        x = np.stack([combine(window, -1) for window in windows], -1)
    return x


def _adaptive(combine: Callable[..., Any], x: Array, size: int) -> Array:
    for _ in range(2):
        x, n = x.swapaxes(-1, -2), x.shape[-2]
        windows = (x[..., i * n // size : math.ceil((i + 1) * n / size)] for i in range(size))
        x = np.stack([combine(window, -1) for window in windows], -1)
    return x


max_pool1d, max_pool2d, max_pool3d = (functools.partial(_pool, np.nanmax, n) for n in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (functools.partial(_pool, np.nanmean, n) for n in (1, 2, 3))
adaptive_avg_pool2d, adaptive_max_pool2d = (functools.partial(_adaptive, f) for f in (mean, max))


def _by_channel(values: Any, x: Array) -> Any:
    return np.reshape(values, (-1, *[1] * (x.ndim - 2)))
