"""Making tensors, and changing their type or their device."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from vkconv.compiler.apply import executor
from vkconv.core import context, dtypes
from vkconv.core.context import Device
from vkconv.core.operands import (
    is_pytorchs,
    is_tensor,
    is_weights,
    lent,
    operand,
    quantization,
    real_array,
)
from vkconv.core.tensor import Tensor
from vkconv.functional.operands import as_type, converted

DeviceLike: TypeAlias = int | str | Device | None


def asarray(
    a: ArrayLike, dtype: DTypeLike | None = None, device: DeviceLike = None, *, copy: bool = False
) -> Tensor:
    """`a` as a tensor of float32, float16, int64, int32, int8, uint8 or bool.

    Without `dtype`, other integers widen and keep their values, and other floats become float32.
    A host value is copied. A tensor that already has this type and device is returned as it is,
    unless `copy` is set.
    """
    wanted = None if dtype is None else dtypes.parse("asarray", dtype)
    target = None if device is None else context.device(device)
    if not is_tensor(a):
        return executor.get().copy(_from_host(a, wanted), target)
    x = operand(a, "asarray", "a", quantized=True)
    if quantization(x) or target not in (None, x.storage.device):
        return executor.get().copy(_from_host(x.numpy(), wanted), target)
    y = as_type(x, wanted or x.dtype)
    return executor.get().copy(x) if y is x and (copy or is_weights(x)) else y


def from_dlpack(x: Any, device: DeviceLike = None) -> Tensor:
    """A copy of an array that speaks DLPack, by way of host memory.

    It keeps its type if a tensor can have that. Other floats become float32, and integers int64.
    """
    if is_tensor(x):
        return asarray(x, device=device)
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"from_dlpack: x must have __dlpack__, got {type(x).__name__}")
    array = real_array(x if is_pytorchs(x) else np.from_dlpack(x), "from_dlpack: x")
    dtype = operand(array, "from_dlpack", "x").dtype
    return asarray(
        array, dtypes.INT64 if dtype.kind == "i" and dtype != array.dtype else dtype, device
    )


def astype(x: ArrayLike, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
    """x in another type. Floats are cut toward zero, and integers wrap around."""
    wanted = dtypes.parse("astype", dtype)
    if not is_tensor(x) or not copy:
        return asarray(x, wanted)
    return converted(operand(x, "astype", "x"), wanted)


def copy(x: ArrayLike) -> Tensor:
    """x in C order, in memory of its own."""
    return asarray(x, copy=True)


def _from_host(value: ArrayLike, dtype: dtypes.Dtype | None) -> Tensor:
    if dtype is None:
        return operand(real_array(value, "asarray: a"), "asarray", "a")
    return lent(real_array(value, "asarray: a"), dtype)
