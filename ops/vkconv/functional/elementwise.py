"""The elementwise ops."""

import functools
import math
from typing import Any

from numpy.typing import ArrayLike

from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import BOOL, Dtype
from vkconv.core.operands import operand
from vkconv.core.tensor import Tensor
from vkconv.functional.operands import converted, floats, together
from vkconv.ir.elementwise import OPERANDS, Elementwise, Formula, call, steps_of


def evaluate(op: str, formula: Formula, *values: Any, dtype: Dtype | None = None) -> Tensor:
    """A formula of the operands a, b, c and d."""
    given = dict(zip(OPERANDS, together(op, values), strict=False))
    return apply(op, Elementwise(steps_of(formula), dtype=dtype), given)


def function(name: str, *values: Any, dtype: Dtype | None = None) -> Tensor:
    """One of the functions that a step can have."""
    given = dict(zip(OPERANDS, together(name, values), strict=False))
    return apply(name, _single(name, len(values), dtype), given)


@functools.cache
def _single(name: str, arity: int, dtype: Dtype | None) -> Elementwise:
    return Elementwise(steps_of(call(name, *OPERANDS[:arity])), dtype=dtype)


def with_numbers(name: str, x: Any, *numbers: float) -> Tensor:
    """A function whose other arguments are numbers, and need no buffer."""
    return evaluate(name, call(name, "a", *map(float, numbers)), x)


def relu(x: ArrayLike) -> Tensor:
    """max(x, 0)."""
    return function("relu", x)


def relu6(x: ArrayLike) -> Tensor:
    """x, kept between 0 and 6."""
    return function("relu6", x)


def leaky_relu(x: ArrayLike, negative_slope: float = 0.01) -> Tensor:
    """x, times `negative_slope` where it is negative."""
    slope = parsing.number("leaky_relu", "negative_slope", negative_slope)
    return with_numbers("leaky_relu", x, slope)


def silu(x: ArrayLike) -> Tensor:
    """x · sigmoid(x)."""
    return function("silu", x)


def gelu(x: ArrayLike, approximate: str = "none") -> Tensor:
    """x · Φ(x), or with `approximate="tanh"` the usual approximation of that."""
    if parsing.choice("gelu", "approximate", approximate, ("none", "tanh")) == "none":
        return function("gelu", x)
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    scale = 2 * math.sqrt(2 / math.pi)
    twice_u = call("mul", "a", call("muladd", call("mul", "a", "a"), 0.044715 * scale, scale))
    return evaluate("gelu", call("mul", "a", call("sigmoid", twice_u)), x)


def sigmoid(x: ArrayLike) -> Tensor:
    """1 / (1 + exp(−x))."""
    return function("sigmoid", x)


def tanh(x: ArrayLike) -> Tensor:
    """The hyperbolic tangent."""
    return function("tanh", x)


def hardswish(x: ArrayLike) -> Tensor:
    """x · hardsigmoid(x)."""
    return function("hardswish", x)


def hardsigmoid(x: ArrayLike) -> Tensor:
    """x / 6 + 1/2, kept between 0 and 1."""
    return with_numbers("hardsigmoid", x, 1 / 6, 0.5)


def clip(x: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Tensor:
    """x, kept between `min` and `max`. Each is a number, an array to broadcast, or None."""
    source = operand(x, "clip", "x")
    if source.dtype.kind != "f":
        raised = function("identity", source) if min is None else function("max", source, min)
        return raised if max is None else function("min", raised, max)
    bounds = -math.inf if min is None else min, math.inf if max is None else max
    return function("clip", source, *bounds, dtype=source.dtype)


def prelu(x: ArrayLike, weight: ArrayLike) -> Tensor:
    """x, times a slope where it is negative. `weight` has one slope, or one for each channel."""
    source, slopes = floats(x, "prelu", "x"), floats(weight, "prelu", "weight")
    channels = source.shape[1:2]
    if slopes.shape not in ((), (1,), channels):
        raise ValueError(
            f"prelu: weight must have one value, or one for each channel of x {source.shape}, "
            f"which is axis 1; got shape {slopes.shape}"
        )
    shape = (-1, *[1] * len(source.shape[2:])) if channels else ()
    return function("prelu", source, slopes.reshape(shape), dtype=source.dtype)


def exp(x: ArrayLike) -> Tensor:
    """eˣ."""
    return function("exp", x)


def log(x: ArrayLike) -> Tensor:
    """The natural logarithm: −∞ at 0, and NaN below."""
    return function("log", x)


def sqrt(x: ArrayLike) -> Tensor:
    """The square root, which is NaN below 0."""
    return function("sqrt", x)


def minimum(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The smaller of each pair. A NaN wins."""
    return function("min", a, b)


def maximum(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The larger of each pair. A NaN wins."""
    return function("max", a, b)


def equal(a: ArrayLike, b: ArrayLike) -> Tensor:
    """A bool for each pair."""
    return function("equal", a, b)


def not_equal(a: ArrayLike, b: ArrayLike) -> Tensor:
    return function("equal", equal(a, b), False)


def less(a: ArrayLike, b: ArrayLike) -> Tensor:
    return function("less", a, b)


def less_equal(a: ArrayLike, b: ArrayLike) -> Tensor:
    return function("less_equal", a, b)


def greater(a: ArrayLike, b: ArrayLike) -> Tensor:
    return less(b, a)


def greater_equal(a: ArrayLike, b: ArrayLike) -> Tensor:
    return less_equal(b, a)


def add(a: ArrayLike, b: ArrayLike) -> Tensor:
    return function("add", a, b)


def subtract(a: ArrayLike, b: ArrayLike) -> Tensor:
    return function("sub", a, b)


def multiply(a: ArrayLike, b: ArrayLike) -> Tensor:
    return function("mul", a, b)


def divide(a: ArrayLike, b: ArrayLike) -> Tensor:
    return function("div", a, b)


def pow(a: ArrayLike, b: ArrayLike) -> Tensor:
    return function("pow", a, b)


def abs(x: ArrayLike) -> Tensor:
    return function("abs", x)


def negative(x: ArrayLike) -> Tensor:
    return function("mul", x, -1)


def where(condition: ArrayLike, a: ArrayLike, b: ArrayLike) -> Tensor:
    """a where the condition is not zero, and b elsewhere."""
    chooser, branches = operand(condition, "where", "condition"), together("where", (a, b))
    if chooser.dtype.kind == "f" and not any(each.dtype.kind == "f" for each in branches):
        chooser = converted(chooser, BOOL)
    given = dict(zip(OPERANDS, (chooser, *branches), strict=False))
    return apply("where", _single("where", 3, None), given)
