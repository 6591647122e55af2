"""What handlers need for their inputs, and for the constants that they make."""

from collections.abc import Sequence
from typing import Any

from vkconv.core.dtypes import Dtype, Shape
from vkconv.core.operands import constant
from vkconv.functional.operands import converted
from vkconv.functional.shape import expand, transpose
from vkconv.ir.elementwise import broadcast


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
    return expand(x, shape)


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
