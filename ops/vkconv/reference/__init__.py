"""Convolution and the activations by their definitions, in float64 on the host.

It shares no code with the kernels' planning, and the tests hold it to onnxruntime.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[np.float64]

TOLERANCE = {4: 1e-5, 2: 2e-3}
"""The most `error` that a result may have, by the bytes of the narrowest type involved."""

_NUMPY_MODES = {"zeros": "constant", "replicate": "edge", "circular": "wrap"}
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda v: np.maximum(v, 0),
    "relu6": lambda v: np.clip(v, 0, 6),
    "leaky_relu": lambda v: np.where(v < 0, 0.01 * v, v),
    "silu": lambda v: v * np.exp(-np.logaddexp(0, -v)),
    "gelu": lambda v: v / 2 * np.vectorize(math.erfc, otypes=[float])(-v / math.sqrt(2)),
    "sigmoid": lambda v: np.exp(-np.logaddexp(0, -v)),
    "tanh": np.tanh,
    "hardswish": lambda v: v * np.clip(v + 3, 0, 6) / 6,
}


def tolerance(dtype: str) -> float:
    return TOLERANCE[np.dtype(dtype).itemsize]


def error(result: ArrayLike, expected: ArrayLike) -> float:
    """‖result − expected‖ / ‖expected‖. A wrong shape, or a value that is not finite, gives ∞."""
    got, wanted = np.asarray(result, np.float64), np.asarray(expected, np.float64)
    if got.shape != wanted.shape or not np.isfinite(got).all():
        return math.inf
    return float(np.linalg.norm(got - wanted) / (np.linalg.norm(wanted) or 1))


def conv(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = 0,
    transposed: bool = False,
    activation: str | tuple[str, float] | None = None,
    residual: ArrayLike | None = None,
    padding_mode: str = "zeros",
    channels_last: bool = False,
) -> Array:
    """Any of the convolution ops, for a batched x. The weight's shape tells the rank."""
    x, w = np.asarray(x, np.float64), np.asarray(weight, np.float64)
    x = np.moveaxis(x, -1, 1) if channels_last else x
    rank = w.ndim - 2
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    reach = dilation * (np.array(w.shape[2:]) - 1) + 1
    pads = _pads(padding, np.array(x.shape[2:]), reach, stride)
    if transposed:
        size = (np.array(x.shape[2:]) - 1) * stride + reach + output_padding
        y = _scatter(x, w, size, stride, dilation, groups)
        y = y[:, :, *(slice(a, n - b) for (a, b), n in zip(pads, size, strict=True))]
    else:
        mode: Any = _NUMPY_MODES.get(padding_mode, padding_mode)
        x = np.pad(x, [(0, 0), (0, 0), *pads], mode)
        y = _gather(x, w, (x.shape[2:] - reach) // stride + 1, stride, dilation, groups)
    if bias is not None:
        y = y + np.asarray(bias, np.float64).reshape(-1, *[1] * rank)
    y = np.moveaxis(y, 1, -1) if channels_last else y
    return activate(y if residual is None else y + np.asarray(residual, np.float64), activation)


def exact_conv(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    zero_points: tuple[Any, Any] = (0, 0),
    **options: Any,
) -> NDArray[np.int32]:
    """`conv` on bytes, with int32 sums that wrap around. float64 holds 2³⁷ products exactly."""
    x, w = np.asarray(x, np.float64), np.asarray(weight, np.float64)
    x_zero, w_zero = (np.asarray(0 if zero is None else zero, np.float64) for zero in zero_points)
    if w_zero.size > 1 and options.get("transposed"):
        by_group = w_zero.reshape(-1, w.shape[1])
        w_zero = by_group.repeat(len(w) // len(by_group), 0)
    w_zero = w_zero.reshape(w_zero.shape + (1,) * (w.ndim - w_zero.ndim))
    return conv(x - x_zero, w - w_zero, bias, **options).astype(np.int64).astype(np.int32)


def gradients(
    x: ArrayLike,
    weight: ArrayLike,
    grad_output: ArrayLike,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    transposed: bool = False,
    channels_last: bool = False,
) -> tuple[Array, Array]:
    """The gradients of a convolution's input and weight.

    Each tap joins two sets of places: all of one tensor, the *narrow* one, and a window of the
    *wide* one with its padding.
    """
    x, w, dy = (np.asarray(each, np.float64) for each in (x, weight, grad_output))
    x, dy = (np.moveaxis(each, -1, 1) if channels_last else each for each in (x, dy))
    narrow, wide = (x, dy) if transposed else (dy, x)
    rank, size, image = w.ndim - 2, narrow.shape[2:], wide.shape[2:]
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    pads = _pads(padding, np.array(image), dilation * (np.array(w.shape[2:]) - 1) + 1, stride)
    wide = np.pad(wide, [(0, 0), (0, 0), *pads])

    dw = np.empty_like(w)
    rows = narrow.reshape(len(x), groups, len(w) // groups, math.prod(size))
    for tap in np.ndindex(w.shape[2:]):
        seen = wide[_window(tap, size, stride, dilation)]
        seen = seen.reshape(len(x), groups, w.shape[1], math.prod(size))
        dw[(..., *tap)] = (rows @ seen.mT).sum(0).reshape(w.shape[:2])
    if transposed:
        dx = _gather(wide, w, size, stride, dilation, groups)
    else:
        dx = _scatter(narrow, w, wide.shape[2:], stride, dilation, groups)
        dx = dx[:, :, *(slice(a, a + n) for (a, _), n in zip(pads, image, strict=True))]
    return np.moveaxis(dx, 1, -1) if channels_last else dx, dw


def activate(v: Array, activation: str | tuple[str, float] | None) -> Array:
    if isinstance(activation, tuple):
        return np.where(v < 0, activation[1] * v, v)
    return _ACTIVATIONS[activation](v) if activation else v


def _pads(padding: Any, size: Any, reach: Any, stride: Any) -> list[Sequence[int]]:
    if padding == "full":
        return [(each - 1, each - 1) for each in reach]
    if padding == "same":
        totals = np.maximum(0, (size - 1) // stride * stride + reach - size)
        return [(total // 2, (total + 1) // 2) for total in totals]
    per_axis = [0 if padding == "valid" else padding] if np.isscalar(padding) else list(padding)
    return [tuple(np.broadcast_to(item, 2)) for item in per_axis * (len(size) // len(per_axis))]


def _window(tap: Sequence[int], count: Any, stride: Any, dilation: Any) -> tuple[Any, ...]:
    """The places that one tap meets, as an index."""
    axes = zip(tap, count, stride, dilation, strict=True)
    return (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in axes))


def _gather(x: Array, w: Array, size: Any, stride: Any, dilation: Any, groups: int) -> Array:
    n, k, c, pixels = len(x), len(w) // groups, w.shape[1], math.prod(size)
    y = np.zeros((n, groups, k, pixels))
    for tap in np.ndindex(w.shape[2:]):
        seen = x[_window(tap, size, stride, dilation)].reshape(n, groups, c, pixels)
        y += np.ascontiguousarray(w[(..., *tap)]).reshape(groups, k, c) @ seen
    return y.reshape(n, groups * k, *size)


def _scatter(x: Array, w: Array, size: Any, stride: Any, dilation: Any, groups: int) -> Array:
    n, c, k, image = len(x), len(w) // groups, w.shape[1], x.shape[2:]
    y = np.zeros((n, groups * k, *size))
    inputs = x.reshape(n, groups, c, math.prod(image))
    for tap in np.ndindex(w.shape[2:]):
        spread = np.ascontiguousarray(w[(..., *tap)].reshape(groups, c, k).mT) @ inputs
        y[_window(tap, image, stride, dilation)] += spread.reshape(n, groups * k, *image)
    return y
