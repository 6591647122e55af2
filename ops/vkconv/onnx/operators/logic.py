"""Comparisons, logic and bits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from vkconv.functional import elementwise as ops
from vkconv.ir.elementwise import call
from vkconv.onnx.operators.arithmetic import POINTWISE, either
from vkconv.onnx.registry import operator


def _comparison(function: str, swapped: bool) -> Callable[..., Any]:
    def handler(A: Any, B: Any) -> Any:
        pair = (B, A) if swapped else (A, B)
        return ops.function(function, *pair)

    return handler


def _bitwise(name: str) -> Callable[..., Any]:
    return lambda A, B: either(f"bit_{name}", A, B)


for _name, _function in {
    "Equal": "equal",
    "Less": "less",
    "Greater": "less",
    "LessOrEqual": "less_equal",
    "GreaterOrEqual": "less_equal",
}.items():
    operator(_name, compares=True, **POINTWISE)(_comparison(_function, "Greater" in _name))
for _name in ("And", "Or", "Xor"):
    operator(_name, f"Bitwise{_name}", **POINTWISE)(_bitwise(_name.lower()))


@operator("Not", "BitwiseNot", **POINTWISE)
def not_(X: Any) -> Any:
    return ops.function("bit_xor", X, True if X.dtype == bool else -1)


@operator("BitShift", choices={"direction": ("LEFT", "RIGHT")}, **POINTWISE)
def bit_shift(X: Any, Y: Any, *, direction: str) -> Any:
    side = direction.lower()
    return either(f"shift_{side}", X, Y)


@operator("IsNaN", compares=True, **POINTWISE)
def is_nan(X: Any) -> Any:
    return ops.evaluate("isnan", call("less", call("less_equal", "a", math.inf), 0.5), X)


@operator("IsInf", compares=True, **POINTWISE)
def is_inf(X: Any, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    if not detect_negative and not detect_positive:
        return np.zeros(X.shape, bool)
    value = call("abs", "a") if detect_negative and detect_positive else "a"
    return ops.evaluate(
        "isinf", call("equal", value, math.inf if detect_positive else -math.inf), X
    )


@operator("Where", **POINTWISE)
def where(condition: Any, X: Any, Y: Any) -> Any:
    return ops.where(condition, X, Y)
