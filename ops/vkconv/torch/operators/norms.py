"""The norms. Statistics are float32, and those that nothing reads are never computed."""

import math
from collections.abc import Sequence
from typing import Any

from vkconv.core.dtypes import FLOAT32, Shape
from vkconv.core.tensor import Tensor
from vkconv.functional import reduce
from vkconv.functional.elementwise import evaluate
from vkconv.ir.elementwise import Formula, call
from vkconv.torch.operands import filled
from vkconv.torch.operators.elementwise import formula
from vkconv.torch.operators.reductions import moments
from vkconv.torch.registry import handles

_DEVIATION = call("sub", "a", "b")


def _wide(expression: Formula, *operands: Any) -> Tensor:
    return evaluate("norm", expression, *operands, dtype=FLOAT32)


def _inverse_spread(variance: Any, eps: float) -> Tensor:
    return _wide(call("div", 1.0, call("sqrt", call("add", "a", float(eps)))), variance)


def _statistics(x: Any, axes: Shape, eps: float) -> tuple[Tensor, Tensor]:
    mean, variance = moments(x, axes)
    return mean, _inverse_spread(variance, eps)


@handles("native_layer_norm")
def layer_norm(x: Any, row: Sequence[int], weight: Any, bias: Any, eps: float) -> list[Tensor]:
    axes = tuple(range(len(x.shape) - len(row), len(x.shape)))
    return [reduce.layer_norm(x, row, weight, bias, eps), *_statistics(x, axes, eps)]


@handles("native_group_norm")
def group_norm(
    x: Any, weight: Any, bias: Any, batch: int, channels: int, pixels: int, groups: int, eps: float
) -> list[Tensor]:
    rows = x.reshape(batch, groups, channels // groups, pixels)
    statistics = [each.reshape(batch, groups) for each in _statistics(rows, (2, 3), eps)]
    return [reduce.group_norm(x, groups, weight, bias, eps), *statistics]


class _Channels:
    """Of a batch norm's x."""

    def __init__(self, x: Any) -> None:
        self.others = (0, *range(2, len(x.shape)))
        self.count = math.prod([x.shape[axis] for axis in self.others])
        self._shape = (1, x.shape[1], *[1] * len(x.shape[2:]))

    def spread(self, values: Any, default: float = 0.0) -> Any:
        """A value for each channel, in the shape that broadcasts to x."""
        return default if values is None else values.reshape(self._shape)

    def total(self, x: Any) -> Tensor:
        return reduce.reduced("batch_norm", x, "sum", self.others, True, FLOAT32)


@handles("_native_batch_norm_legit_no_training")
def stored_batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> list[Any]:
    nothing = filled((0,), 0, FLOAT32)
    return [reduce.batch_norm(x, mean, variance, weight, bias, eps=eps), nothing, nothing]


def _normalized(x: Any, weight: Any, bias: Any, eps: float) -> tuple[list[Tensor], Tensor]:
    """By its own statistics: the results that PyTorch has, and the variance."""
    channels = _Channels(x)
    mean, variance = moments(x, channels.others)
    inverse = _inverse_spread(variance, eps)
    scale = inverse if weight is None else inverse * channels.spread(weight)
    y = formula(call("muladd", _DEVIATION, "c", "d"), x, mean, scale, channels.spread(bias))
    return [y, mean.reshape(-1), inverse.reshape(-1)], variance.reshape(-1)


@handles("_native_batch_norm_legit.no_stats")
def batch_norm(x: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float) -> Any:
    return _normalized(x, weight, bias, eps)[0]


@handles("_native_batch_norm_legit_functional")
def tracked_batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_variance: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Any]:
    stored = [running_mean, running_variance]
    if not training:
        return stored_batch_norm(x, weight, bias, running_mean, running_variance, 0, eps) + stored
    (y, mean, inverse), variance = _normalized(x, weight, bias, eps)
    count = _Channels(x).count
    unbiased = count / (count - 1) if count > 1 else math.inf

    def updated(old: Any, new: Tensor, factor: float) -> Tensor:
        kept = call("mul", "a", float(1 - momentum))
        return _wide(call("muladd", "b", momentum * factor, kept), old, new)

    return [y, mean, inverse, *map(updated, stored, (mean, variance), (1.0, unbiased))]


@handles("native_batch_norm_backward")
def batch_norm_backward(
    dy: Any,
    x: Any,
    weight: Any,
    running_mean: Any,
    running_variance: Any,
    mean: Any,
    inverse: Any,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> list[Tensor]:
    if not training:
        mean, inverse = running_mean, _inverse_spread(running_variance, eps)
    channels = _Channels(x)
    mean, inverse = channels.spread(mean), channels.spread(inverse)
    scale = _wide(call("mul", "a", "b"), inverse, channels.spread(weight, 1.0))
    d_bias = channels.total(dy)
    d_weight = channels.total(_wide(call("mul", _DEVIATION, "c"), x, mean, dy)) * inverse
    if training:  # The mean and the variance depend on x too.
        slope, shift = d_weight * inverse / channels.count, d_bias / channels.count
        through_statistics = _wide(call("muladd", _DEVIATION, "c", "d"), x, mean, slope, shift)
        dy = _wide(_DEVIATION, dy, through_statistics)
    return [_wide(call("mul", "a", "b"), dy, scale), d_weight.reshape(-1), d_bias.reshape(-1)]
