"""Batch norm by a batch's own statistics, and its gradients. Channels are on axis 1."""

import math

from vkconv.core.dtypes import Shape
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import evaluate, function
from vkconv.functional.norms import inverse_deviation
from vkconv.functional.reduce import moments, reduced, working_type
from vkconv.ir.chain import call

_DEVIATION = call("sub", "a", "b")
_SCALED_DEVIATION = call("muladd", _DEVIATION, "c", "d")


def batch_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance."""
    mean, variance = moments(x, _other_axes(x))
    return mean.ravel(), variance.ravel()


def batch_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The result, and each channel's mean, inverse deviation and variance."""
    mean, variance = moments(x, _other_axes(x))
    inverse = inverse_deviation(variance, eps)
    scale = inverse if weight is None else inverse * _spread(weight, x)
    shift = 0.0 if bias is None else _spread(bias, x)
    y = evaluate("batch_norm", _SCALED_DEVIATION, x, mean, scale, shift, dtype=x.dtype)
    return y, mean.ravel(), inverse.ravel(), variance.ravel()


def moving_average(old: Tensor, new: Tensor, rate: float, factor: float = 1.0) -> Tensor:
    """(1 − rate) · old + rate · factor · new, in old's type."""
    moved = call("muladd", "b", float(rate * factor), call("mul", "a", float(1 - rate)))
    return evaluate("batch_norm", moved, old, new, dtype=old.dtype)


def bessel(x: Tensor) -> float:
    """The factor that makes each channel's variance unbiased."""
    count = _samples_per_channel(x)
    return count / (count - 1) if count > 1 else math.inf


def batch_norm_gradients(
    dy: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, inverse: Tensor, training: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, the weight and the bias, in float32."""
    op, wide = "batch_norm", working_type(x)
    mean, inverse = _spread(mean, x), _spread(inverse, x)
    scale = function("mul", inverse, 1.0 if weight is None else _spread(weight, x), dtype=wide)
    products = evaluate(op, call("mul", _DEVIATION, "c"), x, mean, dy, dtype=wide)
    d_bias = reduced(op, dy, "sum", _other_axes(x), True, wide)
    d_weight = reduced(op, products, "sum", _other_axes(x), True) * inverse
    if training:  # The mean and the variance depend on x too.
        count = _samples_per_channel(x)
        slope, shift = d_weight * inverse / count, d_bias / count
        through_statistics = evaluate(op, _SCALED_DEVIATION, x, mean, slope, shift, dtype=wide)
        dy = function("sub", dy, through_statistics, dtype=wide)
    return function("mul", dy, scale, dtype=wide), d_weight.ravel(), d_bias.ravel()


def _samples_per_channel(x: Tensor) -> int:
    return math.prod([x.shape[axis] for axis in _other_axes(x)])


def _other_axes(x: Tensor) -> Shape:
    return (0, *range(2, x.ndim))


def _spread(values: Tensor, x: Tensor) -> Tensor:
    """A value for each channel, in the shape that broadcasts to x."""
    return values.reshape(1, x.shape[1], *[1] * (x.ndim - 2))
