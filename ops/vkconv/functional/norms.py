"""Softmax and the norms, which follow PyTorch. Their statistics are float32."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32, Shape
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import evaluate, function
from vkconv.functional.operands import floats
from vkconv.functional.reduce import moments, reduced, working_type
from vkconv.functional.windows import resampled
from vkconv.ir.chain import Expression, call, steps_of
from vkconv.ir.reduce import Norm, Softmax
from vkconv.ir.rules import Pooling


@parsing.axis_or_dim
def softmax(x: ArrayLike, dim: int = -1) -> Tensor:
    """exp(x) over its sum along an axis."""
    source = floats(x, "softmax", "x")
    axis = parsing.axis("softmax", "dim", dim, len(source.shape))
    return apply("softmax", Softmax(axis), {"x": source})


@parsing.axis_or_dim
def log_softmax(x: ArrayLike, dim: int = -1) -> Tensor:
    """The logarithm of `softmax`, which stays accurate where that underflows."""
    source = floats(x, "log_softmax", "x")
    axis = parsing.axis("log_softmax", "dim", dim, source.ndim)
    return apply("softmax", Softmax(axis, logarithm=True), {"x": source})


def rms_norm(x: ArrayLike, *, weight: ArrayLike | None = None, eps: float = 1e-6) -> Tensor:
    """x / sqrt(mean(x²) + eps) over the last axis, times a weight that broadcasts to x."""
    op, source = "rms_norm", floats(x, "rms_norm", "x")
    if not source.shape:
        raise ValueError(f"{op}: x must have an axis, got a single number")
    scale = None if weight is None else floats(weight, op, "weight")
    if scale is not None and not _broadcasts(scale.shape, source.shape):
        raise ValueError(f"{op}: weight must broadcast to x {source.shape}, got {scale.shape}")
    return normalized(op, source, (source.ndim - 1,), False, _eps(op, eps), scale)


def layer_norm(
    x: ArrayLike,
    normalized_shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Mean 0 and variance 1 over the last axes, then a weight and a bias of their shape."""
    op, source = "layer_norm", floats(x, "layer_norm", "x")
    row = parsing.per_axis(op, "normalized_shape", normalized_shape, np.size(normalized_shape), 0)
    if not row or source.shape[-len(row) :] != row:
        raise ValueError(f"{op}: the shape of x must end in {row}, got {source.shape}")
    factors = _shaped(op, row, row, weight=weight, bias=bias)
    axes = tuple(range(source.ndim - len(row), source.ndim))
    return normalized(op, source, axes, True, _eps(op, eps), *factors)


def group_norm(
    x: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Mean 0 and variance 1 in each group of an image's channels, then a weight and a bias."""
    op = "group_norm"
    source, factors = _by_channel(op, x, weight=weight, bias=bias)
    groups = parsing.integer(op, "num_groups", num_groups, 1)
    if source.shape[1] % groups:
        raise ValueError(f"{op}: num_groups={groups} must divide the channels of x {source.shape}")
    if groups == source.shape[1]:
        return normalized(op, source, tuple(range(2, source.ndim)), True, _eps(op, eps), *factors)
    axes = tuple(range(1, source.ndim))
    return normalized(op, source, axes, True, _eps(op, eps), *factors, groups=groups)


def instance_norm(
    x: ArrayLike,
    running_mean: ArrayLike | None = None,
    running_var: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Mean 0 and variance 1 in each channel of each image, then a weight and a bias.

    It is for inference: stored statistics need `use_input_stats=False`, and are never updated.
    """
    op = "instance_norm"
    if not use_input_stats and running_mean is not None and running_var is not None:
        return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    if not use_input_stats or running_mean is not None or running_var is not None:
        raise ValueError(f"{op}: running_mean and running_var go with use_input_stats=False")
    source, factors = _by_channel(op, x, weight=weight, bias=bias)
    return normalized(op, source, tuple(range(2, source.ndim)), True, _eps(op, eps), *factors)


def batch_norm(
    x: ArrayLike,
    running_mean: ArrayLike,
    running_var: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel by stored statistics. It is for inference: `training` is False."""
    op = "batch_norm"
    if training is not False or running_mean is None or running_var is None:
        raise ValueError(f"{op}: it needs running_mean, running_var and training=False")
    source, (means, variances, scales, shifts) = _by_channel(
        op, x, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    assert means is not None
    assert variances is not None
    wide = working_type(source)
    over_spread = call("div", "a", call("sqrt", call("add", "b", _eps(op, eps))))
    scale = evaluate(op, over_spread, 1 if scales is None else scales, variances, dtype=wide)
    less_mean = call("sub", "a", call("mul", "b", "c"))
    shift = evaluate(op, less_mean, 0 if shifts is None else shifts, means, scale, dtype=wide)
    return evaluate(op, call("muladd", "a", "b", "c"), source, scale, shift, dtype=source.dtype)


def normalized(
    op: str,
    x: Tensor,
    axes: Shape,
    centred: bool,
    eps: float,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    groups: int = 1,
) -> Tensor:
    """x normalized along these axes, times `weight` plus `bias`, which must broadcast to x."""
    given = {"x": x}
    value: Expression = "y"
    if weight is not None:
        given["weight"], value = weight, call("mul", value, "weight")
    if bias is not None:
        given["bias"], value = bias, call("add", value, "bias")
    return apply(op, Norm(axes, centred, eps, groups=groups, epilogue=steps_of(value)), given)


def inverse_deviation(variance: Tensor, eps: float) -> Tensor:
    """1 / sqrt(variance + eps)."""
    inverse = call("div", 1.0, call("sqrt", call("add", "a", float(eps))))
    return evaluate("norm", inverse, variance, dtype=working_type(variance))


def statistics(x: Tensor, axes: Shape, eps: float) -> tuple[Tensor, Tensor]:
    """The mean and the inverse deviation that a norm over these axes uses."""
    mean, variance = moments(x, axes)
    return mean, inverse_deviation(variance, eps)


def unit_length(x: Tensor, axis: int, power: int) -> Tensor:
    """x over its 1-norm or 2-norm along an axis. A row of zeros stays."""
    term = call("abs", "a") if power == 1 else call("mul", "a", "a")
    sums = reduced("sum", evaluate("pow", term, x, dtype=working_type(x)), "sum", (axis,), True)
    length = "b" if power == 1 else call("sqrt", "b")
    divided = call("where", "b", call("div", "a", length), 0.0)
    return evaluate("normalize", divided, x, sums, dtype=x.dtype)


def local_response_norm(x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    """x / (bias + alpha · mean(x²))^beta, with the mean over `size` neighbouring channels."""
    channels, size = x.shape[1], parsing.integer("lrn", "size", size, 1)
    window = Pooling(channels, channels, size, before=(size - 1) // 2, after=size // 2)
    means = resampled("lrn", function("mul", x, x, dtype=FLOAT32), {1: window})
    divided = call("div", "a", call("pow", call("muladd", "b", alpha, bias), beta))
    return evaluate("lrn", divided, x, means, dtype=x.dtype)


def _eps(op: str, value: float) -> float:
    return parsing.number(op, "eps", value, 0)


def _broadcasts(shape: Shape, to: Shape) -> bool:
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(own in (1, size) for own, size in pairs)


def _by_channel(
    op: str, x: ArrayLike, **values: ArrayLike | None
) -> tuple[Tensor, list[Tensor | None]]:
    source = floats(x, op, "x")
    if len(source.shape) < 2:
        raise ValueError(f"{op}: x must be (N, C, ...), got shape {source.shape}")
    _, channels, *image = source.shape
    return source, _shaped(op, (channels,), (channels, *[1] * len(image)), **values)


def _shaped(op: str, wanted: Shape, used: Shape, **values: ArrayLike | None) -> list[Tensor | None]:
    found: list[Tensor | None] = []
    for name, value in values.items():
        given = None if value is None else floats(value, op, name)
        if given is not None and given.shape != wanted:
            raise ValueError(f"{op}: {name} must have shape {wanted}, got {given.shape}")
        found.append(None if given is None else given.reshape(used))
    return found
