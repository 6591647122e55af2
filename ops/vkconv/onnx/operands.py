"""What handlers need for their inputs, and for the constants that they make."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from vkconv.compiler import trace
from vkconv.compiler.host import MAX_CONSTANT
from vkconv.core.operands import constant, is_tensor
from vkconv.core.tensor import Tensor
from vkconv.functional import operands
from vkconv.functional.shape import expand
from vkrt import UnsupportedError

_Item = TypeVar("_Item")


def ints(value: Any) -> list[int]:
    return [int(item) for item in np.ravel(value)]


def check_size(shape: Sequence[int], itemsize: int) -> None:
    """Call it before a constant is made."""
    if (size := math.prod(map(int, shape)) * itemsize) > MAX_CONSTANT:
        raise UnsupportedError(
            f"a constant of shape {tuple(shape)} is too large to fold: it takes {size:,} bytes, "
            f"and the limit is {MAX_CONSTANT:,}"
        )


def typed(value: Any, dtype: DTypeLike | None = None) -> Any:
    """Host values as a tensor of their own type. A tensor stays as it is."""
    return value if value is None or is_tensor(value) else constant(value, dtype)


def as_type(x: Any, dtype: DTypeLike) -> Any:
    return operands.as_type(typed(x), np.dtype(dtype))


def filled(shape: Sequence[int], value: ArrayLike, dtype: DTypeLike) -> Any:
    check_size(shape, np.dtype(dtype).itemsize)
    return expand(typed(value, dtype), tuple(shape))


def iota(size: int, trailing: int = 0, dtype: DTypeLike = np.int64) -> Any:
    """0, 1, 2 and so on, along the axis that has so many after it."""
    check_size([size], 8)
    return typed(np.arange(size, dtype=dtype).reshape(size, *[1] * trailing))


def derived(name: str, make: Callable[[], _Item], *sources: Tensor) -> _Item:
    """What is worked out from constants, once for all plans."""
    if (own := trace.current()) is None:
        return make()
    key: Hashable = (name, *[(own.constants.weights(x).snapshot, x.shape) for x in sources])
    return own.graph.memo.get(key, make)
