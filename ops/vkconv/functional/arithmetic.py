"""Arithmetic and rounding, with NumPy's values. Integers are exact, and wrap around."""

import builtins

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler import guards
from vkconv.compiler.checks import Guard
from vkconv.core import parsing
from vkconv.core.dtypes import BOOL, FLOAT32, INT8, INT64, Dtype
from vkconv.core.operands import operand
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import binary, evaluate, function, rounded_alike
from vkconv.functional.operands import as_type
from vkconv.ir.chain import call

_NOT_NEGATIVE = Guard(
    0, 2**64, ValueError, "pow: integers to negative integer powers are not allowed, got {value}"
)
_MOST_DECIMALS = 38  # The largest exponent of 10 that float32 holds.


def add(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a + b. For two bools it is `or`."""
    return binary("add", a, b)


def subtract(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a − b."""
    y = binary("sub", a, b)
    if y.dtype == BOOL:
        raise TypeError("subtract: bools cannot be subtracted. Use ^ or logical_xor")
    return y


def multiply(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a · b."""
    return binary("mul", a, b)


def divide(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a / b, in floating point."""
    return function("div", a, b)


def floor_divide(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a / b, rounded down. An integer divided by zero gives 0."""
    return _division("floor_divide", a, b)


def remainder(a: ArrayLike, b: ArrayLike) -> Tensor:
    """What `floor_divide` leaves over. It has the sign of b."""
    return _division("mod", a, b)


def fmod(a: ArrayLike, b: ArrayLike) -> Tensor:
    """What a division toward zero leaves over. It has the sign of a."""
    return _division("fmod", a, b)


def pow(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a to the power of b. An integer's integer exponent must not be negative."""
    base, exponent = operand(a, "pow", "a"), operand(b, "pow", "b")
    if base.dtype.kind != "f" and exponent.dtype.kind == "i" and base.size:
        guards.check(_NOT_NEGATIVE, exponent)
    return binary("pow", a, b, type_for_bools(base, exponent))


def square(x: ArrayLike) -> Tensor:
    """x · x."""
    source = operand(x, "square", "x")
    return function("mul", source, source, dtype=type_for_bools(source))


def reciprocal(x: ArrayLike) -> Tensor:
    """1 / x, in floating point."""
    return evaluate("reciprocal", call("div", 1.0, "a"), x)


def abs(x: ArrayLike) -> Tensor:
    """The magnitude."""
    return function("abs", x)


def negative(x: ArrayLike) -> Tensor:
    """−x."""
    return function("mul", _not_bools("negative", x), -1)


def positive(x: ArrayLike) -> Tensor:
    """A copy."""
    return _not_bools("positive", x).copy()


def sign(x: ArrayLike) -> Tensor:
    """−1, 0 or 1. A NaN stays."""
    return function("sign", _not_bools("sign", x))


def copysign(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The magnitude of a with the sign bit of b, in floating point."""
    return function("copysign", a, b)


def floor(x: ArrayLike) -> Tensor:
    """Rounded down. Integers stay integers."""
    return _whole("floor", x)


def ceil(x: ArrayLike) -> Tensor:
    """Rounded up. Integers stay integers."""
    return _whole("ceil", x)


def trunc(x: ArrayLike) -> Tensor:
    """Rounded toward zero. Integers stay integers."""
    return _whole("trunc", x)


def round(x: ArrayLike, decimals: int = 0) -> Tensor:
    """Rounded to so many decimal places, with ties to even. Integers stay integers."""
    source = operand(x, "round", "x")
    decimals = parsing.integer("round", "decimals", decimals, -_MOST_DECIMALS, _MOST_DECIMALS)
    unit = 10 ** builtins.abs(decimals)
    if source.dtype.kind != "f" and decimals < 0:
        return _nearest_multiple(source, unit)
    if source.dtype.kind != "f" or not decimals:
        return _whole("round", source)
    there, back = ("mul", "div") if decimals > 0 else ("div", "mul")
    scaled = call(there, "a", float(unit))
    overflows = call("equal", call("abs", scaled), np.inf)
    rounded = call(back, call("round", scaled), float(unit))
    return evaluate("round", call("where", overflows, "a", rounded), source)


def type_for_bools(*operands: Tensor) -> Dtype | None:
    """Where a function of bools is no bool, NumPy takes them as int8."""
    return INT8 if all(each.dtype == BOOL for each in operands) else None


def scaled_term(x: Tensor | float, factor: float, dtype: Dtype) -> Tensor | float:
    """factor · x, as a term of a sum in that type. The product alone may not fit float16."""
    if factor == 1:
        return x
    if isinstance(x, int | float):
        return x * factor
    return function("mul", x, factor, dtype=FLOAT32 if dtype.kind == "f" else dtype)


def check_divisor(a: Tensor, b: Tensor, error: type[Exception], message: str) -> None:
    """For the front ends, in which it is an error to divide an integer by zero."""
    if a.size and a.dtype.kind != "f" and b.dtype.kind != "f":
        guards.require(as_type(b, BOOL), error, message)


def _division(name: str, a: ArrayLike, b: ArrayLike) -> Tensor:
    pair = rounded_alike(name, a, b)
    if any(each.dtype.kind == "f" and not each.is_weak for each in pair):
        return function(name, *pair)
    return binary(name, a, b, type_for_bools(*pair))


def _not_bools(op: str, x: ArrayLike) -> Tensor:
    source = operand(x, op, "x")
    if source.dtype == BOOL:
        raise TypeError(f"{op}: x must hold numbers, got bools. For their opposite, use ~x")
    return source


def _whole(name: str, x: ArrayLike) -> Tensor:
    source = operand(x, name, "x")
    return function(name, source) if source.dtype.kind == "f" else source.copy()


def _nearest_multiple(x: Tensor, unit: int) -> Tensor:
    if unit > np.iinfo(INT64).max:
        return function("mul", x, False)
    wide = as_type(x, INT64)
    below, rest = wide // unit, wide % unit
    goes_up = rest + (below & 1) > unit // 2
    return function("mul", below + goes_up, unit, dtype=x.dtype)


# NumPy's other names.
absolute, around, mod, power, true_divide = abs, round, remainder, pow, divide
