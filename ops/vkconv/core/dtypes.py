"""Element types, and the type of a whole array."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Dtype: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT32: Dtype = np.dtype(np.float32)
FLOAT16: Dtype = np.dtype(np.float16)
INT64: Dtype = np.dtype(np.int64)
INT32: Dtype = np.dtype(np.int32)
INT8: Dtype = np.dtype(np.int8)
UINT8: Dtype = np.dtype(np.uint8)
BOOL: Dtype = np.dtype(np.bool_)

_TYPES = (FLOAT32, FLOAT16, INT64, INT32, INT8, UINT8, BOOL)
DEVICE_TYPES = frozenset(_TYPES)
"""The element types that a device holds, each at its true size."""


class Type(NamedTuple):
    shape: Shape
    dtype: Dtype
    weak: bool = False
    """A number from the host. It takes the type of the arrays that it meets."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def parse(op: str, dtype: DTypeLike) -> Dtype:
    native = np.dtype(dtype).newbyteorder("=")
    if native not in DEVICE_TYPES:
        raise TypeError(f"{op}: dtype must be one of {', '.join(map(str, _TYPES))}; got {native}")
    return np.dtype(native.name)


def hollow(shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)
