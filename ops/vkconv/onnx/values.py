"""`OrtValue`: an array on the host, or a tensor that stays on the device between runs."""

import ctypes
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from vkconv.compiler.stages import map_tensors
from vkconv.core import context
from vkconv.core.context import Device
from vkconv.core.dtypes import DEVICE_TYPES, Array, Dtype
from vkconv.core.methods import OPS
from vkconv.core.operands import is_tensor, lent
from vkconv.core.tensor import Tensor
from vkconv.onnx import elements
from vkconv.onnx.errors import InvalidArgument
from vkconv.onnx.model import OnnxValue, as_tensor, tensors_in
from vkrt import UnsupportedError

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

    def __init__(self, content: OnnxValue, device_type: str = "cpu") -> None:
        self.content, self._device_type = content, device_type

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: ArrayLike, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """On the "cpu" it shares the array's memory, if that is in C order."""
        array = np.asarray(numpy_obj, order="C")
        if device_type == "cpu":
            return cls(borrowed(array))
        device = context.device(device_id if device_type == VULKAN else None)
        own = array if array.dtype in DEVICE_TYPES else array.copy()  # It stays on the host.
        return cls(on_device(borrowed(own), device), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> "OrtValue":
        return cls(borrowed(data.view(dtype_of(onnx_element_type))))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        zeros = np.zeros(shape, dtype_of(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        return cls(borrowed(np.from_dlpack(data)))

    @classmethod
    def of_result(cls, result: OnnxValue, device_type: str, device: Device) -> "OrtValue":
        """For the session: a run's result, which nothing else holds."""
        place = on_host if device_type == "cpu" else lambda x: on_device(x, device)
        return cls(map_tensors(place, result), device_type)

    def numpy(self) -> Any:
        """On the host it is the value's own memory, and otherwise a copy."""
        return read(self.content)

    def update_inplace(self, data: "ArrayLike | OrtValue") -> None:
        """Copy an array, a tensor or another `OrtValue` of the same shape and type."""
        source = data.content if isinstance(data, OrtValue) else data
        new = source if is_tensor(source) else borrowed(source)
        self.take(new if new.storage.buffer is None else new.copy())

    def take(self, new: Tensor) -> None:
        """As `update_inplace`, but a tensor on the device is kept, so nothing else may hold it."""
        old = as_tensor(self.content)
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            raise InvalidArgument(
                f"an OrtValue of {old.dtype} {[*old.shape]} cannot take {new.dtype} {[*new.shape]}"
            )
        if (array := old.host) is not None:
            array[...] = array_of(new)
        else:
            self.content = on_device(new, old.device)

    def data_ptr(self) -> int:
        """On the device it is no address, and serves only to bind this value."""
        if self._device_type != "cpu":
            _by_pointer[id(self)] = self
            return id(self)
        array = np.asarray(array_of(as_tensor(self.content)), order="C")
        self.content = borrowed(array)
        return int(array.ctypes.data)

    def device_name(self) -> str:
        return self._device_type

    def shape(self) -> list[int]:
        return list(as_tensor(self.content).shape)

    def element_type(self) -> int:
        return elements.number_of(tensors_in(self.content)[0].dtype)

    def data_type(self) -> str:
        from onnx import TensorProto

        tensor = f"tensor({TensorProto.DataType.Name(self.element_type()).lower()})"
        return f"seq({tensor})" if self.is_tensor_sequence() else tensor

    def tensor_size_in_bytes(self) -> int:
        return as_tensor(self.content).nbytes

    def has_value(self) -> bool:
        return self.content is not None

    def is_tensor(self) -> bool:
        return is_tensor(self.content)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: object) -> object:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()


def at_pointer(
    device_type: str, element_type: DTypeLike | int, shape: Sequence[int], pointer: int
) -> OrtValue:
    """The host memory at an address, or the value on the device whose `data_ptr` this is."""
    dtype, value = dtype_of(element_type), _by_pointer.get(pointer)
    if device_type == "cpu" and value is None:  # A program may take our values for the CPU's.
        size = math.prod(shape) * dtype.itemsize
        if size and not pointer:
            raise InvalidArgument("buffer_ptr is 0")
        memory: Any = (ctypes.c_byte * size).from_address(pointer) if size else bytearray()
        return OrtValue(borrowed(np.frombuffer(memory, dtype).reshape(shape)))
    if value is None or (dtype_of(value.element_type()), value.shape()) != (dtype, list(shape)):
        raise InvalidArgument(
            f"on {device_type!r}, buffer_ptr must be the data_ptr() of an OrtValue of {dtype} "
            f"{list(shape)}. Vulkan cannot use another library's device memory"
        )
    return value


def read(value: OnnxValue) -> Any:
    """With arrays in the place of tensors. They may be the tensors' own, so don't write."""
    return map_tensors(array_of, value)


def array_of(x: Tensor) -> Array:
    if (array := x.host) is not None:
        return array
    if x.storage.is_traced:
        raise UnsupportedError(f"it needs the values of a {x.shape} that is too large to fold")
    return x.numpy()


def on_host(x: Tensor) -> Tensor:
    return x if x.storage.host is not None else Tensor.on_host(x.numpy())


def borrowed(values: object) -> Tensor:
    """A tensor over the caller's array, in that array's own type."""
    array = np.asarray(values)
    return lent(array, array.dtype)


def on_device(x: Tensor, device: Device) -> Tensor:
    """The tensor itself if it is there already, or if the device lacks its type."""
    if x.dtype not in DEVICE_TYPES:
        return x
    result: Tensor = OPS["asarray"](x, device=device, copy=x.storage.buffer is None)
    return result


def dtype_of(element_type: DTypeLike | int) -> Dtype:
    """From NumPy's type or ONNX's number."""
    if isinstance(element_type, int):
        return elements.dtype_of(element_type)
    return np.dtype(element_type)
