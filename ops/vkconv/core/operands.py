"""How what a user passes becomes a tensor, and with which type."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from vkconv.core import context, varying
from vkconv.core.context import Device
from vkconv.core.dtypes import BOOL, DEVICE_TYPES, FLOAT32, INT32, INT64, Array, Dtype
from vkconv.core.tensor import Tensor
from vkrt import UnsupportedError

Number: TypeAlias = bool | int | float

ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")

_INT64_MAX = 2**63 - 1
_NUMBERS: Mapping[type, Dtype] = {bool: BOOL, int: INT64, float: FLOAT32}
# NumPy can convert these too, but they cannot change. A class has its instances' attributes.
_IMMUTABLE = (int, float, str, bytes, type(None), np.generic, type)

MAX_CONSTANT = 1 << 30
"""The bytes of one constant that the host works out."""


def operand(value: ArrayLike, op: str, name: str, quantized: bool = False) -> Tensor:
    """A tensor as it is, or one that borrows a host array for the time of a call.

    So an op that could return a view of it takes `owned` instead.
    """
    if isinstance(value, Tensor):
        snapshot = value.storage.snapshot
        if snapshot is not None and snapshot.quantization and not quantized:
            raise TypeError(
                f"{op}: {name} cannot be quantized; only the weights of linear, linear_experts and "
                f"a 1×1 conv can. np.asarray gives the values of {value}"
            )
        return value
    if varying.varies(value):
        value = varying.fixed(value)
    if dtype := _NUMBERS.get(type(value)):
        return number(value, dtype)  # type: ignore[arg-type]
    array = real_array(value, f"{op}: {name}")
    if array.dtype.kind == "u" and array.itemsize == 8 and array.max(initial=0) > _INT64_MAX:
        raise ValueError(f"{op}: {name} holds {array.max()}, which does not fit int64")
    return lent(array, device_type(array.dtype))


def common_device(name: str, values: Iterable[Tensor], device: Device | None) -> Device:
    for value in values:
        if (own := value.storage.device) is not None and own is not device:
            if device is not None:
                raise ValueError(
                    f"{name}: the tensors are on two devices, {device} and {own}. "
                    "Move them with vkconv.asarray(tensor, device=...)"
                )
            device = own
    return device or context.device()


def lent(array: Array, dtype: Dtype) -> Tensor:
    tensor = Tensor.on_host(array, dtype)
    tensor.storage.is_lent = True
    return tensor


def number(value: Number, dtype: Dtype) -> Tensor:
    """One of Python's numbers. An integer that int64 cannot hold is taken as a float."""
    if dtype == INT64 and not -_INT64_MAX - 1 <= value <= _INT64_MAX:
        value, dtype = float(value), FLOAT32
    tensor = Tensor.on_host(np.array(value), dtype)
    tensor.is_weak = True
    return tensor


def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """Host values of our own making, with exactly this type or else NumPy's."""
    array = np.asarray(values)
    if dtype is not None and array.dtype != dtype:
        with np.errstate(over="ignore"):
            array = array.astype(dtype)
    return Tensor.on_host(array)


def check_size(shape: Sequence[int], itemsize: int) -> None:
    """Call it before a constant is made."""
    if (
        size := math.prod([n if isinstance(n, int) else int(n) for n in shape]) * itemsize
    ) > MAX_CONSTANT:
        raise UnsupportedError(
            f"a constant of shape {tuple(shape)} is too large to fold: it takes {size:,} bytes, "
            f"and the limit is {MAX_CONSTANT:,}"
        )


def device_type(dtype: Dtype) -> Dtype:
    """Integers that a device lacks widen exactly. Floats that it lacks become float32."""
    if (native := dtype.newbyteorder("=")) in DEVICE_TYPES:
        return np.dtype(native.name)
    if dtype.kind in "iu":
        return INT32 if np.can_cast(dtype, INT32) else INT64
    return FLOAT32


def real_array(value: Any, name: str) -> Array:
    """The value's own memory, where it has any."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise TypeError(f"{name} has masked values: give them one with .filled()")
    try:
        array = _from_pytorch(value) if is_pytorchs(value) else np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    if array.dtype.kind != "f" and not np.can_cast(array.dtype, FLOAT32, "same_kind"):
        got = array.dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(f"{name} must be a tensor or an array of real numbers, got {got}")
    return array


def in_memory(value: Any) -> Array | None:
    """The real numbers of an array of NumPy or PyTorch, if reading them takes no transfer."""
    if is_pytorchs(value):
        is_plain = value.is_cpu and not value.is_sparse and not value.is_complex()
        return _from_pytorch(value) if is_plain and not value.is_quantized else None
    is_plain = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return np.asarray(value) if is_plain else None


def check_written(op: str, value: ArrayLike, x: Tensor) -> None:
    """Refuse a value that a write to x, its `operand`, could not reach."""
    array = x.storage.array if x.storage.is_lent else None
    if array is not None:
        is_copy = array.size and not np.may_share_memory(array, real_array(value, op))
        if is_copy or array.dtype != x.dtype:
            raise TypeError(
                f"{op}: an array that is written must be in host memory and have a tensor's type, "
                f"such as {x.dtype}, and not {getattr(value, 'dtype', type(value).__name__)}"
            )
    if not x.is_writable or (array is not None and not array.flags.writeable):
        raise ValueError(f"{op}: an argument that is named in writes= is read-only")


def is_tensor(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor)


def is_array(value: object) -> bool:
    """Whether it has values that NumPy can read, and that may differ from call to call."""
    if isinstance(value, Tensor):
        return type(value) is Tensor
    if isinstance(value, np.ndarray):
        return True
    if isinstance(value, (tuple, list, dict, *_IMMUTABLE)):
        return False
    for name in ARRAY_PROTOCOLS:
        # The class goes first, since reading a property may copy all the values.
        if hasattr(type(value), name) or getattr(value, name, None) is not None:
            return True
    try:
        memoryview(value).release()  # type: ignore[arg-type]
    except TypeError:
        return False
    return True


def is_real(value: object) -> bool:
    """Whether it may be an operand: a number, an array, or a list or tuple."""
    return isinstance(value, int | float | np.number | np.bool_ | list | tuple | Tensor) or (
        is_array(value)
    )


def is_weights(value: object) -> bool:
    return isinstance(value, Tensor) and type(value) is not Tensor


def is_pytorchs(value: object) -> bool:
    """Nobody has such a tensor unless PyTorch is loaded, so this never loads it."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def quantization(x: Tensor) -> str | None:
    """The block format of quantized weights."""
    return x.storage.snapshot.quantization if x.storage.snapshot else None


def _from_pytorch(value: Any) -> Array:
    """NumPy itself refuses PyTorch's tensors that need a gradient, or have a type that it lacks."""
    is_foreign = value.is_floating_point() and value.itemsize < 4
    widened = value.float() if is_foreign and str(value.dtype) != "torch.float16" else value
    # `numpy` would forbid resizing the tensor ever after.
    return np.from_dlpack(widened.detach().cpu().resolve_conj().resolve_neg())
