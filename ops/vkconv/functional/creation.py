"""Making tensors, and changing their type or their device."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from vkconv.core import context, dtypes
from vkconv.core.context import Device
from vkconv.core.tensor import HostValue, Tensor, host_array, is_pytorchs
from vkconv.functional.operands import converted


def asarray(
    a: ArrayLike, dtype: DTypeLike | None = None, device: int | str | Device | None = None
) -> Tensor:
    """`a` as a tensor of float32, float16, int64, int32, int8, uint8 or bool.

    Without `dtype`, host float16 stays float16, and any other host type becomes float32.
    A host value is copied. A tensor that already has this type and device is returned as it is.
    """
    wanted = None if dtype is None else dtypes.parse("asarray", dtype)
    if isinstance(a, Tensor):
        wanted = wanted or a.dtype
        if device is None or context.device(device) is a.device:
            return a if wanted == a.dtype else converted(a, wanted)
    source, target = HostValue(a, "asarray: a", wanted), context.device(device)
    return Tensor(target, source.on(target), source.shape, source.dtype)


def from_dlpack(x: Any, device: int | str | Device | None = None) -> Tensor:
    """A copy of an array that speaks DLPack, by way of host memory.

    It keeps its type if a tensor can have that. Other floats become float32, and integers int64.
    """
    if isinstance(x, Tensor):
        return asarray(x, device=device)
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"from_dlpack: x must have __dlpack__, got {type(x).__name__}")
    array = host_array(x) if is_pytorchs(x) else np.from_dlpack(x)
    if array.dtype in dtypes.STORAGE:
        return asarray(array, array.dtype, device)
    if array.dtype.kind == "u" and array.max(initial=0) > np.iinfo(np.int64).max:
        raise ValueError(f"from_dlpack: {array.max()} does not fit int64")
    return asarray(array, dtypes.INT64 if array.dtype.kind in "iu" else dtypes.FLOAT32, device)
