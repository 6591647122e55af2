"""`OrtValue`: an array on the host, or a tensor that stays on the device between runs."""

import ctypes
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper

from vkconv.core import context
from vkconv.core.context import Device
from vkconv.core.dtypes import DEVICE_TYPES, Dtype
from vkconv.core.tensor import Tensor
from vkconv.functional.creation import asarray
from vkconv.onnx.errors import InvalidArgument
from vkconv.onnx.lowering import read

VULKAN = "vulkan"

_by_pointer = weakref.WeakValueDictionary[int, "OrtValue"]()


@dataclass(frozen=True)
class OrtDevice:
    name: str
    index: int = 0

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        return OrtDevice(ort_device_name, device_id)

    def device_id(self) -> int:
        return self.index

    def device_type(self) -> int:
        return int(self.name != "cpu")


class OrtValue:
    """Any `device_type` but "cpu" means Vulkan. Only with "vulkan" does `device_id` count."""

    def __init__(self, content: Any, device_type: str = "cpu") -> None:
        self.content = content
        """A tensor, an array, a list of those, or None."""
        self._device_type = device_type

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: ArrayLike, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """On the "cpu" it shares the array's memory, if that is in C order."""
        array = np.asarray(numpy_obj, order="C")
        if device_type == "cpu":
            return cls(array)
        device = context.device(device_id if device_type == VULKAN else None)
        return cls(moved(array, device), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], onnx_element_type: int
    ) -> "OrtValue":
        return cls(data.view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(
            np.zeros(shape, dtype_of(element_type)), device_type, device_id
        )

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        return cls(np.from_dlpack(data))

    def numpy(self) -> Any:
        return copied(self.content)

    def update_inplace(self, data: Any) -> None:
        """From an array or another `OrtValue` of the same shape and type."""
        old, new = self.content, data.content if isinstance(data, OrtValue) else data
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            raise InvalidArgument(
                f"an OrtValue of {old.dtype} {[*old.shape]} cannot take {new.dtype} {[*new.shape]}"
            )
        if isinstance(old, Tensor):
            self.content = moved(new, old.device)  # No tensor here is ever written twice.
        else:
            old[...] = read(new)

    def data_ptr(self) -> int:
        """On the device it is no address, and serves only to bind this value."""
        if isinstance(self.content, np.ndarray) and self._device_type == "cpu":
            if not self.content.flags.c_contiguous:
                self.content = np.ascontiguousarray(self.content)
            return int(self.content.ctypes.data)
        _by_pointer[id(self)] = self
        return id(self)

    def device_name(self) -> str:
        return self._device_type

    def shape(self) -> list[int]:
        return list(self.content.shape)

    def element_type(self) -> int:
        first = self.content[0] if self.is_tensor_sequence() else self.content
        return helper.np_dtype_to_tensor_dtype(first.dtype)

    def data_type(self) -> str:
        tensor = f"tensor({TensorProto.DataType.Name(self.element_type()).lower()})"
        return f"seq({tensor})" if self.is_tensor_sequence() else tensor

    def tensor_size_in_bytes(self) -> int:
        return int(math.prod(self.content.shape) * self.content.dtype.itemsize)

    def has_value(self) -> bool:
        return self.content is not None

    def is_tensor(self) -> bool:
        return isinstance(self.content, Tensor | np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()


def at_pointer(device_type: str, element_type: Any, shape: Sequence[int], pointer: int) -> OrtValue:
    """The host memory at an address, or the value on the device whose `data_ptr` this is."""
    dtype, value = dtype_of(element_type), _by_pointer.get(pointer)
    if device_type == "cpu" and value is None:  # A program may take our values for the CPU's.
        size = math.prod(shape) * dtype.itemsize
        if size and not pointer:
            raise InvalidArgument("buffer_ptr is 0")
        memory: Any = (ctypes.c_byte * size).from_address(pointer) if size else b""
        return OrtValue(np.frombuffer(memory, dtype).reshape(shape))
    if value is None or (value.content.dtype, value.shape()) != (dtype, list(shape)):
        raise InvalidArgument(
            f"on {device_type!r}, buffer_ptr must be the data_ptr() of an OrtValue of {dtype} "
            f"{list(shape)}. Vulkan cannot use another library's device memory"
        )
    return value


def copied(value: Any) -> Any:
    """With copies on the host in the place of tensors."""
    if isinstance(value, list):
        return [*map(copied, value)]
    return value.numpy() if isinstance(value, Tensor) else value


def moved(value: Any, device: Device) -> Any:
    """On a device, if that has its type."""
    if isinstance(value, list):
        return [moved(item, device) for item in value]
    if value is None or value.dtype not in DEVICE_TYPES:
        return value
    return asarray(value, value.dtype, device)


def dtype_of(element_type: Any) -> Dtype:
    """From NumPy's type or ONNX's number."""
    is_number = isinstance(element_type, int)
    return helper.tensor_dtype_to_np_dtype(element_type) if is_number else np.dtype(element_type)
