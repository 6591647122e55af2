"""Making tensors, and changing their type or their device."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from vkconv.compiler.apply import executor
from vkconv.core import context, dtypes, parsing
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
from vkconv.functional.elementwise import function
from vkconv.functional.known import assigned_value, iota
from vkconv.functional.operands import as_type, converted
from vkconv.functional.shape import broadcast_to, shape_of

DeviceLike: TypeAlias = int | str | Device | None
ShapeLike: TypeAlias = int | Sequence[int]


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


def full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """A new tensor that has this value everywhere. Without `dtype`, it has the value's type."""
    if dtype is not None and type(fill_value) in (int, float):
        fill_value = assigned_value(fill_value, dtypes.parse("full", dtype)).numpy()
    value = asarray(fill_value, dtype, device)
    return executor.get().copy(broadcast_to(value, shape_of("full", shape)))


def zeros(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A new tensor of zeros, which are float32 unless `dtype` is given."""
    return full(shape, 0.0, dtype, device=device)


def ones(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A new tensor of ones, which are float32 unless `dtype` is given."""
    return full(shape, 1.0, dtype, device=device)


def empty(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A new tensor to write to. Its values are not specified."""
    return zeros(shape, dtype, device=device)


def full_like(
    x: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """`full` with the shape of x, and with its type and device unless others are given."""
    like = operand(x, "full_like", "x", quantized=True)
    dtype = like.dtype if dtype is None else dtype
    device = like.storage.device if device is None else device
    return full(like.shape, fill_value, dtype, device=device)


def zeros_like(
    x: ArrayLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> Tensor:
    """`zeros` with the shape, type and device of x."""
    return full_like(x, 0, dtype, device=device)


def ones_like(x: ArrayLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """`ones` with the shape, type and device of x."""
    return full_like(x, 1, dtype, device=device)


def empty_like(
    x: ArrayLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> Tensor:
    """`empty` with the shape, type and device of x."""
    return zeros_like(x, dtype, device=device)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """The numbers from `start` up to but without `stop`, or from 0 up to `start`."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (real_array(each, "arange: a bound").item() for each in bounds)
    is_integer = dtype is not None and np.dtype(dtype).kind != "f"
    values = np.arange(start, stop, step, dtype=dtype if is_integer else None)
    return asarray(values, dtype, device)


def linspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`."""
    first, last = (real_array(each, "linspace: a bound").astype(float) for each in (start, stop))
    count = parsing.integer("linspace", "num", num, 0)
    return asarray(np.linspace(first, last, count, endpoint, dtype=dtype), dtype, device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """A matrix with ones on its `k`th diagonal, and zeros elsewhere."""
    rows, columns = shape_of("eye", (n_rows, n_rows if n_cols is None else n_cols))
    k = parsing.integer("eye", "k", k, -parsing.AXIS_LIMIT)
    wanted = dtypes.FLOAT32 if dtype is None else dtypes.parse("eye", dtype)
    diagonal = arange(k, k + rows, device=device).reshape(rows, 1)
    return function("equal", diagonal, iota(columns), dtype=wanted)


def _from_host(value: ArrayLike, dtype: dtypes.Dtype | None) -> Tensor:
    if dtype is None:
        return operand(real_array(value, "asarray: a"), "asarray", "a")
    return lent(real_array(value, "asarray: a"), dtype)
