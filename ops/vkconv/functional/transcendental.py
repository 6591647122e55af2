"""Roots, exponentials, logarithms and angles. They take integers and bools as float32."""

import math

from numpy.typing import ArrayLike

from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import evaluate, function
from vkconv.ir.chain import Formula, call
from vkconv.ir.elementwise import RSQRT


def sqrt(x: ArrayLike) -> Tensor:
    """The square root, which is NaN below 0."""
    return function("sqrt", x)


def rsqrt(x: ArrayLike) -> Tensor:
    """1 / sqrt(x)."""
    return evaluate("rsqrt", RSQRT, x)


def hypot(a: ArrayLike, b: ArrayLike) -> Tensor:
    """sqrt(a² + b²), with no overflow on the way."""
    return function("hypot", a, b)


def exp(x: ArrayLike) -> Tensor:
    """eˣ."""
    return function("exp", x)


def exp2(x: ArrayLike) -> Tensor:
    """2ˣ."""
    return evaluate("exp2", call("pow", 2.0, "a"), x)


def expm1(x: ArrayLike) -> Tensor:
    """eˣ − 1, which stays accurate near 0."""
    return function("expm1", x)


def log(x: ArrayLike) -> Tensor:
    """The natural logarithm: −∞ at 0, and NaN below."""
    return function("log", x)


def log2(x: ArrayLike) -> Tensor:
    """The logarithm to base 2."""
    return evaluate("log2", _logarithm(2.0), x)


def log10(x: ArrayLike) -> Tensor:
    """The logarithm to base 10."""
    return evaluate("log10", _logarithm(10.0), x)


def log1p(x: ArrayLike) -> Tensor:
    """log(1 + x), which stays accurate near 0."""
    return function("log1p", x)


def logaddexp(a: ArrayLike, b: ArrayLike) -> Tensor:
    """log(eᵃ + eᵇ), with no overflow on the way."""
    larger = call("max", "a", "b")
    # Two equal infinities have no difference.
    gap = call("where", call("equal", "a", "b"), 0.0, call("sub", call("min", "a", "b"), larger))
    return evaluate("logaddexp", call("add", larger, call("softplus", gap)), a, b)


def erf(x: ArrayLike) -> Tensor:
    """The error function."""
    return function("erf", x)


def sin(x: ArrayLike) -> Tensor:
    """The sine of an angle in radians."""
    return function("sin", x)


def cos(x: ArrayLike) -> Tensor:
    """The cosine."""
    return function("cos", x)


def tan(x: ArrayLike) -> Tensor:
    """The tangent."""
    return function("tan", x)


def asin(x: ArrayLike) -> Tensor:
    """The inverse sine."""
    return function("asin", x)


def acos(x: ArrayLike) -> Tensor:
    """The inverse cosine."""
    return function("acos", x)


def atan(x: ArrayLike) -> Tensor:
    """The inverse tangent."""
    return function("atan", x)


def atan2(y: ArrayLike, x: ArrayLike) -> Tensor:
    """The angle of the point (x, y), from −π to π."""
    return function("atan2", y, x)


def sinh(x: ArrayLike) -> Tensor:
    """The hyperbolic sine."""
    return function("sinh", x)


def cosh(x: ArrayLike) -> Tensor:
    """The hyperbolic cosine."""
    return function("cosh", x)


def tanh(x: ArrayLike) -> Tensor:
    """The hyperbolic tangent."""
    return function("tanh", x)


def asinh(x: ArrayLike) -> Tensor:
    """The inverse hyperbolic sine."""
    return function("asinh", x)


def acosh(x: ArrayLike) -> Tensor:
    """The inverse hyperbolic cosine."""
    return function("acosh", x)


def atanh(x: ArrayLike) -> Tensor:
    """The inverse hyperbolic tangent."""
    return function("atanh", x)


def _logarithm(base: float) -> Formula:
    """A power of the base gives a whole number, which a floor can rely on."""
    near = call("mul", call("log", "a"), 1 / math.log(base))
    whole = call("round", near)
    return call("where", call("equal", call("pow", base, whole), "a"), whole, near)


# NumPy's other names.
arcsin, arccos, arctan, arctan2 = asin, acos, atan, atan2
arcsinh, arccosh, arctanh = asinh, acosh, atanh
