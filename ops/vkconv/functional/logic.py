"""Comparisons, tests of floats, logic and bits."""

import contextlib
import math

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler import host, trace
from vkconv.core import parsing
from vkconv.core.dtypes import BOOL, FLOAT32, INT64
from vkconv.core.operands import lent, operand
from vkconv.core.tensor import Tensor
from vkconv.functional.arithmetic import type_for_bools
from vkconv.functional.elementwise import binary, evaluate, function, rounded_alike
from vkconv.functional.operands import as_type, converted
from vkconv.ir.chain import call

_WHOLE_FLOATS = 2**24  # float32 holds every integer up to here.
_INT64_END = 2.0**63


def equal(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a == b, as a bool for each pair."""
    return _compared("equal", a, b)


def not_equal(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a != b."""
    return _compared("not_equal", a, b)


def less(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a < b."""
    return _compared("less", a, b)


def less_equal(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a <= b."""
    return _compared("less_equal", a, b)


def greater(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a > b."""
    return _compared("less", b, a)


def greater_equal(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a >= b."""
    return _compared("less_equal", b, a)


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether |a − b| ≤ atol + rtol · |b|. An infinity is close only to itself."""
    op, first, second = "isclose", operand(a, "isclose", "a"), operand(b, "isclose", "b")
    relative, absolute = parsing.number(op, "rtol", rtol), parsing.number(op, "atol", atol)
    within = call("less_equal", "a", call("muladd", call("abs", "b"), relative, absolute))
    close = evaluate(op, within, _distance(first, second), second) & isfinite(second)
    close = close | equal(first, second)
    if parsing.flag(op, "equal_nan", equal_nan):
        return close | (isnan(first) & isnan(second))
    return close


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere. It waits for the device."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def isnan(x: ArrayLike) -> Tensor:
    """Whether each element is a NaN."""
    return evaluate("isnan", call("not_equal", "a", "a"), x)


def isinf(x: ArrayLike) -> Tensor:
    """Whether each element is an infinity."""
    return evaluate("isinf", call("equal", call("abs", "a"), math.inf), x)


def isfinite(x: ArrayLike) -> Tensor:
    """Whether each element is neither a NaN nor an infinity."""
    return evaluate("isfinite", call("less", call("abs", "a"), math.inf), x)


def signbit(x: ArrayLike) -> Tensor:
    """Whether each element has its sign bit set, as −0.0 has."""
    return evaluate("signbit", call("less", call("copysign", 1.0, "a"), 0.0), x)


def logical_and(a: ArrayLike, b: ArrayLike) -> Tensor:
    """Whether neither is zero."""
    return _logical("and", a, b)


def logical_or(a: ArrayLike, b: ArrayLike) -> Tensor:
    """Whether either is not zero."""
    return _logical("or", a, b)


def logical_xor(a: ArrayLike, b: ArrayLike) -> Tensor:
    """Whether exactly one is zero."""
    return _logical("xor", a, b)


def logical_not(x: ArrayLike) -> Tensor:
    """Whether each element is zero."""
    return function("equal", x, 0)


def bitwise_and(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a & b, for integers and bools."""
    _integers("bitwise_and", a, b)
    return binary("bit_and", a, b)


def bitwise_or(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a | b, for integers and bools."""
    _integers("bitwise_or", a, b)
    return binary("bit_or", a, b)


def bitwise_xor(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a ^ b, for integers and bools."""
    _integers("bitwise_xor", a, b)
    return binary("bit_xor", a, b)


def bitwise_invert(x: ArrayLike) -> Tensor:
    """~x, for integers and bools."""
    (source,) = _integers("bitwise_invert", x)
    return function("bit_xor", source, True if source.dtype == BOOL else -1)


def bitwise_left_shift(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a << b."""
    return binary("shift_left", a, b, type_for_bools(*_integers("bitwise_left_shift", a, b)))


def bitwise_right_shift(a: ArrayLike, b: ArrayLike) -> Tensor:
    """a >> b, which keeps the sign."""
    return binary("shift_right", a, b, type_for_bools(*_integers("bitwise_right_shift", a, b)))


def _distance(a: Tensor, b: Tensor) -> Tensor:
    """|a − b| in float32. Integers are subtracted before they are rounded."""
    if a.dtype.kind == "f" or b.dtype.kind == "f":
        return evaluate("distance", call("abs", call("sub", "a", "b")), a, b, dtype=FLOAT32)
    wrapped = function("max", a, b, dtype=INT64) - function("min", a, b, dtype=INT64)
    unsigned = call("where", call("less", "a", 0.0), call("add", "a", 2 * _INT64_END), "a")
    return evaluate("distance", unsigned, wrapped, dtype=FLOAT32)


def _integers(op: str, *values: ArrayLike) -> list[Tensor]:
    given = [operand(value, op, "an operand") for value in values]
    for value, x in zip(values, given, strict=True):
        if x.dtype.kind == "f" and type(value) is not int:
            raise TypeError(f"{op}: the operands must be integers or bools, got {x.dtype}")
    return given


def _logical(name: str, a: ArrayLike, b: ArrayLike) -> Tensor:
    truths = [as_type(operand(x, f"logical_{name}", "an operand"), BOOL) for x in (a, b)]
    return function(f"bit_{name}", *truths)


def _compared(relation: str, a: ArrayLike, b: ArrayLike) -> Tensor:
    """Integers compare with floats by their exact values, which float32 would round."""
    left, right = rounded_alike(relation, a, b)
    floats_first = left.dtype.kind == "f"
    integers, floats = (right, left) if floats_first else (left, right)
    if integers.dtype.kind == "f" or floats.dtype.kind != "f" or integers.is_weak:
        return function(relation, left, right)
    number = a if floats_first else b
    if isinstance(number, int | float | np.floating):
        bound = _whole_bound(relation, float(number), floats_first)
        return function(relation, *((bound, integers) if floats_first else (integers, bound)))
    if (array := floats.storage.array) is not None and floats.is_whole and array.itemsize > 4:
        floats = lent(array, np.dtype(np.float64))
    elif integers.itemsize == 1:
        return function(relation, left, right)
    order = _order(integers, floats)
    return function(relation, *((0.0, order) if floats_first else (order, 0.0)))


def _whole_bound(relation: str, number: float, is_on_the_left: bool) -> float:
    """A number that compares with every integer as this one does, and that a device holds."""
    if not -_INT64_END <= number < _INT64_END:
        return number * math.inf
    if relation in ("equal", "not_equal") and not number.is_integer():
        return 0.5
    whole = math.ceil(number) if (relation == "less") != is_on_the_left else math.floor(number)
    return float(whole) if abs(whole) < _WHOLE_FLOATS else whole  # A float's chain can fuse.


def _order(integers: Tensor, floats: Tensor) -> Tensor:
    """Floats with the sign of `integers - floats`, or NaN."""
    # In range, the fraction's sign breaks a tie with the whole part. Beyond it, the sign decides.
    tie = call("mul", call("sign", call("sub", call("trunc", "a"), "a")), 0.5)
    in_range = call("less", call("abs", "a"), _INT64_END)
    formula = call("where", in_range, tie, call("mul", "a", -1.0))
    with contextlib.nullcontext() if trace.current() else host.evaluating():  # It may be float64.
        whole, rest = converted(floats, INT64), evaluate("compare", formula, floats, dtype=FLOAT32)
    above, below = function("less", whole, integers), function("less", integers, whole)
    is_tie = call("less", call("abs", "c"), 1.0)
    order = call("where", is_tie, call("add", call("sub", "a", "b"), "c"), "c")
    return evaluate("compare", order, above, below, rest, dtype=FLOAT32)


# NumPy's other names.
bitwise_not = invert = bitwise_invert
left_shift, right_shift = bitwise_left_shift, bitwise_right_shift
