"""Tensors whose values the host knows. They may have any of NumPy's types."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from vkconv.compiler import trace
from vkconv.core import varying
from vkconv.core.dtypes import INT64, Array, Dtype
from vkconv.core.operands import check_size, constant, is_tensor, lent, operand, real_array
from vkconv.core.tensor import Tensor
from vkconv.functional.operands import as_type
from vkconv.functional.shape import broadcast_to, concat, expand

_MOST_COUNTED = 1 << 20


def filled(shape: Sequence[int], value: ArrayLike, dtype: DTypeLike) -> Tensor:
    """A read-only broadcast of one value."""
    if is_tensor(value):
        return broadcast_to(as_type(operand(value, "fill", "the value"), np.dtype(dtype)), shape)
    return expand(constant(value, dtype), tuple(shape))


def iota(size: int, trailing: int = 0, dtype: DTypeLike = INT64) -> Tensor:
    """0, 1, 2 and so on, along the axis that has `trailing` axes after it."""
    check_size([size], 8)
    return constant(np.arange(size, dtype=dtype).reshape(size, *[1] * trailing))


def counted(start: float, stop: float, step: float, dtype: Dtype) -> Tensor:
    """The numbers from `start` up to but without `stop`. Integers are exact at any size.

    If an end varies, they are a part of a constant that serves many sizes.
    """
    is_whole = all(isinstance(each, int) for each in (start, stop, step))
    is_countable = is_whole and start >= 0 and step > 0 and 0 < stop <= _MOST_COUNTED
    if is_countable and (varying.varies(start) or varying.varies(stop)):
        return iota(1 << math.trunc(stop).bit_length(), dtype=dtype)[start:stop:step]
    count = max(int(-((start - stop) // step)) if is_whole else math.ceil((stop - start) / step), 0)
    check_size([count], 8)
    if dtype.kind != "f":
        start, step = int(start), int(step)
    return constant(start + step * np.arange(count), dtype)


def of_sizes(sizes: Sequence[int], dtype: Dtype = INT64) -> Tensor:
    """A vector of integers, of which some may vary."""
    if not any(map(varying.varies, sizes)):
        return constant(sizes, dtype)
    return concat([counted(size, size + 1, 1, dtype) for size in sizes])


def assigned_value(value: ArrayLike, dtype: Dtype) -> Tensor:
    """A value to assign. The host converts its own values."""
    if is_tensor(value):
        return operand(value, "assignment", "the value")
    if type(value) in (bool, int, float):  # NumPy refuses a number that the type cannot hold.
        with np.errstate(over="ignore"):
            return constant(np.array(value, dtype))
    return lent(real_array(value, "assignment: the value"), dtype)


def known_values(x: Tensor) -> Array | None:
    """`x.host`, for an op whose plan depends on the values. A change makes a new plan."""
    if x.storage.is_lent and (own := trace.current()) is not None:
        return own.constants.weights(x).host
    return x.host


def host_values(op: str, x: Tensor, name: str) -> Array:
    """Values that decide the shape of a result. They are downloaded if need be."""
    if x.storage.is_traced:
        raise TypeError(
            f"{op}: the result's shape depends on the values of {name}, which a compiled function "
            "does not know while it is traced. Keep the shape with vkconv.where, or do this "
            "outside the function"
        )
    own = trace.current()
    return (x if own is None else own.constants.weights(x)).numpy()
