"""What handlers need for their inputs, and for the constants that they make."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler.apply import apply, tracer
from vkconv.compiler.trace import Trace
from vkconv.core.dtypes import Dtype, Shape
from vkconv.core.tensor import HostValue
from vkconv.core.weights import Weights
from vkconv.functional.operands import converted
from vkconv.functional.shape import transpose
from vkconv.ir.elementwise import broadcast
from vkconv.ir.movement import Expand, Spread

_MOST_FOLDED = 1 << 16  # Elements of a constant that only repeats another.


def constant(values: ArrayLike, dtype: Dtype) -> Weights:
    trace = tracer.get()
    assert isinstance(trace, Trace)
    with np.errstate(over="ignore"):
        return trace.captured(HostValue(np.asarray(values).astype(dtype), "a constant", dtype))


def as_type(x: Any, dtype: Dtype) -> Any:
    """An operand, from one or from a number."""
    if isinstance(x, int | float):
        return constant(x, dtype)
    return x if x.dtype == dtype else converted(x, dtype)


def expanded(x: Any, shape: Sequence[int]) -> Any:
    if (shape := tuple(shape)) == x.shape:
        return x
    if broadcast([x.shape, shape]) != shape:
        raise ValueError(f"{x.shape} cannot be expanded to {shape}")
    op = Expand(shape) if math.prod(shape) <= _MOST_FOLDED else Spread(shape)
    return apply("expand", op, {"x": x})


def filled(shape: Sequence[int], value: Any, dtype: Dtype) -> Any:
    return expanded(as_type(value, dtype), shape)


def axis_of(x: Any, dim: int) -> int:
    return dim % max(len(x.shape), 1)


def axes_of(x: Any, dims: int | Sequence[int] | None) -> Shape:
    """None, and an empty list, mean all. A single number has none."""
    rank = len(x.shape)
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    return tuple(sorted({dim % rank for dim in listed})) if rank else ()


def swapped(x: Any, first: int = -2, second: int = -1) -> Any:
    axes = list(range(len(x.shape)))
    if len(axes) < 2:
        return x
    axes[first], axes[second] = axes[second], axes[first]
    return transpose(x, axes)
