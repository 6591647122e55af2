"""Reductions, which follow NumPy, and softmax and the norms, which follow PyTorch."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32, Dtype, Shape
from vkconv.core.operands import operand
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import evaluate
from vkconv.functional.operands import floats
from vkconv.ir.elementwise import call
from vkconv.ir.reduce import Norm, Reduce, Softmax

Axes: TypeAlias = int | Sequence[int] | None


def sum(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The sum over some axes, or over all."""
    return _reduce("sum", x, axis, keepdims)


def mean(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The mean over some axes, or over all."""
    return _reduce("mean", x, axis, keepdims)


def max(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest value over some axes, or over all. A NaN wins."""
    return _reduce("max", x, axis, keepdims)


def argmax(x: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The int64 place of the largest value along an axis, or in all of x, flattened.

    Of equal values it takes the first. A NaN wins.
    """
    source = operand(x, "argmax", "x")
    if axis is not None:
        return _reduce(
            "argmax", source, parsing.axis("argmax", "axis", axis, len(source.shape)), keepdims
        )
    place = _reduce("argmax", source.reshape(math.prod(source.shape)), 0, False)
    return place.reshape((1,) * len(source.shape) * parsing.flag("argmax", "keepdims", keepdims))


def softmax(x: ArrayLike, dim: int = -1) -> Tensor:
    """exp(x) over its sum along an axis."""
    source = floats(x, "softmax", "x")
    axis = parsing.axis("softmax", "dim", dim, len(source.shape))
    return apply("softmax", Softmax(axis), {"x": source})


def rms_norm(x: ArrayLike, *, weight: ArrayLike | None = None, eps: float = 1e-6) -> Tensor:
    """x / sqrt(mean(x²) + eps) over the last axis, times a weight that broadcasts to x."""
    op, source = "rms_norm", floats(x, "rms_norm", "x")
    if not source.shape:
        raise ValueError(f"{op}: x must have an axis, got a single number")
    scale = None if weight is None else floats(weight, op, "weight")
    if scale is not None and not _broadcasts(scale.shape, source.shape):
        raise ValueError(f"{op}: weight must broadcast to x {source.shape}, got {scale.shape}")
    return normalized(op, source, source.shape[-1], False, _eps(op, eps), scale)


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
    return normalized(op, source, math.prod(row), True, _eps(op, eps), *factors)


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
    length = math.prod(source.shape[1:]) // groups
    return normalized(op, source, length, True, _eps(op, eps), *factors)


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
    over_spread = call("div", "a", call("sqrt", call("add", "b", _eps(op, eps))))
    scale = evaluate(op, over_spread, 1 if scales is None else scales, variances, dtype=FLOAT32)
    less_mean = call("sub", "a", call("mul", "b", "c"))
    shift = evaluate(op, less_mean, 0 if shifts is None else shifts, means, scale, dtype=FLOAT32)
    return evaluate(op, call("muladd", "a", "b", "c"), source, scale, shift, dtype=source.dtype)


def reduced(
    op: str, x: Tensor, kind: str, axes: Shape, keepdims: bool, dtype: Dtype | None = None
) -> Tensor:
    y = apply(op, Reduce(kind, tuple(sorted(axes)), dtype=dtype), {"x": x})
    return y if keepdims else y.reshape([n for axis, n in enumerate(y.shape) if axis not in axes])


def normalized(
    op: str,
    x: Tensor,
    length: int,
    centred: bool,
    eps: float,
    weight: Tensor | None = None,
    term: Tensor | None = None,
) -> Tensor:
    """x in rows of `length`, times `weight` plus `term`, which must broadcast to x."""
    named = {"x": x, "weight": weight, "term": term}
    given = {role: value for role, value in named.items() if value is not None}
    return apply(op, Norm(length, centred, eps), given)


def _reduce(kind: str, x: Any, axis: Axes, keepdims: bool) -> Tensor:
    source = operand(x, kind, "x")
    axes = parsing.axes(kind, "axis", axis, len(source.shape))
    if kind in ("max", "argmax") and any(source.shape[each] == 0 for each in axes):
        raise ValueError(f"{kind}: an empty axis has no largest value; x is {source.shape}")
    return reduced(kind, source, kind, axes, parsing.flag(kind, "keepdims", keepdims))


def _eps(op: str, value: float) -> float:
    return parsing.number(op, "eps", value, 0)


def _broadcasts(shape: Shape, to: Shape) -> bool:
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(own in (1, size) for own, size in pairs)


def _by_channel(op: str, x: ArrayLike, **values: Any) -> tuple[Tensor, list[Tensor | None]]:
    source = floats(x, op, "x")
    if len(source.shape) < 2:
        raise ValueError(f"{op}: x must be (N, C, ...), got shape {source.shape}")
    _, channels, *image = source.shape
    return source, _shaped(op, (channels,), (channels, *[1] * len(image)), **values)


def _shaped(op: str, wanted: Shape, used: Shape, **values: Any) -> list[Tensor | None]:
    found: list[Tensor | None] = []
    for name, value in values.items():
        given = None if value is None else floats(value, op, name)
        if given is not None and given.shape != wanted:
            raise ValueError(f"{op}: {name} must have shape {wanted}, got {given.shape}")
        found.append(None if given is None else given.reshape(used))
    return found
