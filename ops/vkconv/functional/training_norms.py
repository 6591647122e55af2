"""Batch norm by a batch's own statistics, and its gradients. Channels are on axis 1.

Each takes two passes: one for the statistics, whose epilogue does all that is done once for each
channel, and one chain.
"""

import math
from collections.abc import Sequence

from vkconv.compiler.apply import apply_all
from vkconv.core.dtypes import FLOAT32, Shape
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import evaluate
from vkconv.functional.reduce import moments
from vkconv.ir.chain import Formula, Kept, call, steps_of
from vkconv.ir.reduce import Moments, Sums

_OP = "batch_norm"
_DEVIATION = call("sub", "a", "b")


def batch_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance."""
    mean, variance = moments(x, _other_axes(x))
    return mean.ravel(), variance.ravel()


def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    running: Sequence[Tensor] = (),
    rate: float = 0.0,
) -> list[Tensor]:
    """The result, and each channel's mean and inverse deviation. If a running mean and variance are
    given, their next values follow.
    """
    count, given = _samples_per_channel(x), {"x": x}
    root = call("sqrt", call("add", "z", float(eps)))
    formulas = [call("div", 1.0, root, kept=Kept("inverse", FLOAT32))]
    unbiasing = count / (count - 1) if count > 1 else math.inf
    for old, own, factor in zip(running, "yz", (1, unbiasing), strict=False):
        given[f"old {own}"] = _spread(old, x)
        moved = _moved(f"old {own}", own, rate, factor)
        formulas.append(moved._replace(kept=Kept(f"new {own}", old.dtype)))
    if weight is not None:
        given["weight"] = _spread(weight, x)
        formulas.append(call("mul", formulas[0], "weight", kept=Kept("scale", FLOAT32)))
    op = Moments(_other_axes(x), epilogue=steps_of(*formulas, call("identity", "y")))
    mean, inverse, *rest = apply_all(_OP, op, given)
    scale = inverse if weight is None else rest.pop()
    formula, shift = call("muladd", _DEVIATION, "c", "d"), _affine(bias, x, 0.0)
    y = evaluate(_OP, formula, x, mean, scale, shift, dtype=x.dtype)
    return [y, *[each.ravel() for each in (mean, inverse, *rest)]]


def normalized(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, inverse: Tensor
) -> Tensor:
    """The result of `batch_norm` again, bit for bit, from its statistics."""
    formula = call("muladd", _DEVIATION, call("mul", "c", "d"), "e")
    factors = _spread(inverse, x), _affine(weight, x, 1.0)
    return evaluate(
        _OP, formula, x, _spread(mean, x), *factors, _affine(bias, x, 0.0), dtype=x.dtype
    )


def moving_average(old: Tensor, new: Tensor, rate: float) -> Tensor:
    """(1 − rate) · old + rate · new, in old's type."""
    return evaluate(_OP, _moved("a", "b", rate), old, new, dtype=old.dtype)


def batch_norm_gradients(
    dy: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, inverse: Tensor, training: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradient of x, and in float32 those of the weight and the bias."""
    mean, inverse, count = _spread(mean, x), _spread(inverse, x), float(_samples_per_channel(x))
    given = {"x": dy, "other": x, "centre": mean, "inverse": inverse}
    formulas = [of_weight := call("mul", "z", "inverse", kept=Kept("of weight", FLOAT32))]
    if training:  # The mean and the variance depend on x too.
        slope = call("div", call("mul", of_weight, "inverse"), count, kept=Kept("slope", FLOAT32))
        formulas += slope, call("div", "y", count, kept=Kept("shift", FLOAT32))
        given |= {} if weight is None else {"weight": _spread(weight, x)}
        factor = 1.0 if weight is None else "weight"
        formulas.append(call("mul", "inverse", factor, kept=Kept("scale", FLOAT32)))
    op = Sums(_other_axes(x), epilogue=steps_of(*formulas, call("identity", "y")))
    d_bias, d_weight, *factors = apply_all(_OP, op, given)
    if training:
        formula = call("mul", call("sub", "c", call("muladd", _DEVIATION, "d", "e")), "f")
        dx = evaluate(_OP, formula, x, mean, dy, *factors, dtype=x.dtype)
    else:
        formula = call("mul", "a", call("mul", "b", "c"))
        dx = evaluate(_OP, formula, dy, inverse, _affine(weight, x, 1.0), dtype=x.dtype)
    return dx, d_weight.ravel(), d_bias.ravel()


def _moved(old: str, new: str, rate: float, factor: float = 1.0) -> Formula:
    return call("muladd", new, float(rate * factor), call("mul", old, float(1 - rate)))


def _samples_per_channel(x: Tensor) -> int:
    return math.prod([x.shape[axis] for axis in _other_axes(x)])


def _other_axes(x: Tensor) -> Shape:
    return (0, *range(2, x.ndim))


def _spread(values: Tensor, x: Tensor) -> Tensor:
    """A value for each channel, in the shape that broadcasts to x."""
    return values.reshape(1, x.shape[1], *[1] * (x.ndim - 2))


def _affine(values: Tensor | None, x: Tensor, neutral: float) -> Tensor | float:
    """As `_spread`, for a weight or a bias that may be missing."""
    return neutral if values is None else _spread(values, x)
