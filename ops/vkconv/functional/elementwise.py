"""Running a formula on each element, and the ops that choose between elements."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler.apply import apply
from vkconv.core import dtypes, parsing
from vkconv.core.dtypes import BOOL, FLOAT16, INT64, Dtype, Type
from vkconv.core.operands import operand
from vkconv.core.tensor import Tensor
from vkconv.functional.operands import converted, together
from vkconv.ir.chain import Formula, call, steps_of
from vkconv.ir.elementwise import OPERANDS, Elementwise, promoted


def evaluate(op: str, formula: Formula, *values: ArrayLike, dtype: Dtype | None = None) -> Tensor:
    """A formula of the operands a, b, c and d."""
    given = dict(zip(OPERANDS, together(op, values), strict=False))
    return apply(op, Elementwise(steps_of(formula), dtype=dtype), given)


def function(name: str, *values: ArrayLike, dtype: Dtype | None = None) -> Tensor:
    """One of the functions that a chain can have. An integer result wraps around."""
    given = dict(zip(OPERANDS, together(name, values), strict=False))
    return apply(name, _single(name, len(values), dtype), given)


def binary(name: str, a: ArrayLike, b: ArrayLike, dtype: Dtype | None = None) -> Tensor:
    """As `function`, but a Python integer has to fit the type of the integers beside it."""
    if type(a) is int or type(b) is int:
        a, b = _fitting(name, a, b)
    first, second = together(name, (a, b))
    return apply(name, _single(name, 2, dtype), {"a": first, "b": second})


def with_numbers(name: str, x: ArrayLike, *numbers: float) -> Tensor:
    """A function whose other arguments are numbers, and need no buffer."""
    return evaluate(name, call(name, "a", *map(float, numbers)), x)


def common_type(*operands: Tensor) -> Dtype:
    return promoted([each.type for each in operands])


def result_type(*arrays_and_dtypes: ArrayLike | Dtype | type) -> Dtype:
    """The type in which arithmetic on these gives its result. A type stands for an array."""
    op = "result_type"
    if not arrays_and_dtypes:
        raise ValueError(f"{op}: give at least one array or type")
    types = [
        Type((1,), dtypes.parse(op, each))
        if isinstance(each, np.dtype | type | str)
        else operand(each, op, "an operand").type
        for each in arrays_and_dtypes
    ]
    return promoted(types)


def rounded_alike(op: str, a: ArrayLike, b: ArrayLike) -> list[Tensor]:
    """Two operands. Beside float16, a Python number is rounded to that type, as in NumPy.

    It matters to the functions that jump, such as comparisons and remainders.
    """
    pair = [operand(a, op, "a"), operand(b, op, "b")]
    if all(x.dtype != FLOAT16 for x in pair):
        return pair
    with np.errstate(over="ignore"):
        return [
            operand(float(np.float16(x.storage.array)), op, "a number") if x.is_weak else x
            for x in pair
        ]


def minimum(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The smaller of each pair. A NaN wins."""
    return binary("min", a, b)


def maximum(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The larger of each pair. A NaN wins."""
    return binary("max", a, b)


def fmin(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The smaller of each pair. A NaN loses."""
    return _ignoring_nan("min", a, b)


def fmax(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The larger of each pair. A NaN loses."""
    return _ignoring_nan("max", a, b)


def clip(x: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Tensor:
    """x, kept between `min` and `max`. Each is a number, an array to broadcast, or None."""
    source = operand(x, "clip", "x")
    if source.dtype.kind == "f":
        bounds = -math.inf if min is None else min, math.inf if max is None else max
        return function("clip", source, *bounds, dtype=source.dtype)
    if source.dtype != BOOL:  # A bound that no element can pass need not fit the type.
        limits = np.iinfo(source.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    if min is None:
        return source.copy() if max is None else minimum(source, max)
    return maximum(source, min) if max is None else minimum(maximum(source, min), max)


def where(condition: ArrayLike, a: ArrayLike, b: ArrayLike) -> Tensor:
    """a where the condition is not zero, and b elsewhere."""
    chooser = operand(condition, "where", "condition")
    branches = together("where", _fitting("where", a, b))
    if chooser.dtype.kind == "f" and not any(each.dtype.kind == "f" for each in branches):
        chooser = converted(chooser, BOOL)
    given = dict(zip(OPERANDS, (chooser, *branches), strict=False))
    return apply("where", _single("where", 3, None), given)


def nan_to_num(
    x: ArrayLike, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """x with numbers for its NaNs and infinities: by default 0, and the ends of its type."""
    op, source = "nan_to_num", operand(x, "nan_to_num", "x")
    if source.dtype.kind != "f":
        return source.copy()
    largest = float(np.finfo(source.dtype).max)
    high = largest if posinf is None else parsing.number(op, "posinf", posinf)
    low = -largest if neginf is None else parsing.number(op, "neginf", neginf)
    y = call("where", call("not_equal", "a", "a"), parsing.number(op, "nan", nan), "a")
    y = call("where", call("equal", "a", math.inf), high, y)
    return evaluate(op, call("where", call("equal", "a", -math.inf), low, y), source)


@functools.cache
def _single(name: str, arity: int, dtype: Dtype | None) -> Elementwise:
    return Elementwise(steps_of(call(name, *OPERANDS[:arity])), dtype=dtype)


def _fitting(op: str, a: ArrayLike, b: ArrayLike) -> tuple[Tensor, Tensor]:
    first, second = operand(a, op, "a"), operand(b, op, "b")
    for value, other in ((a, second), (b, first)):
        if type(value) is int and other.dtype.kind != "f":
            limits = np.iinfo(INT64 if other.dtype == BOOL else other.dtype)
            if not limits.min <= value <= limits.max:
                raise OverflowError(
                    f"{op}: the integer {value} does not fit {limits.dtype}. "
                    "Convert the tensor with astype first"
                )
    return first, second


def _ignoring_nan(name: str, a: ArrayLike, b: ArrayLike) -> Tensor:
    pair = _fitting(f"f{name}", a, b)
    if common_type(*pair).kind != "f":
        return function(name, *pair)
    unless_b = call("where", call("not_equal", "b", "b"), "a", call(name, "a", "b"))
    return evaluate(f"f{name}", call("where", call("not_equal", "a", "a"), "b", unless_b), *pair)
