"""Tensors, and the host arrays that ops take in their place."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

import vkrt
from vkconv.core.context import Device
from vkconv.core.dtypes import FLOAT16, FLOAT32, STORAGE, Dtype, Shape

_DLPACK_HOST = (1, 0)

OPERATORS: dict[str, Callable[..., "Tensor"]] = {}
"""The ops behind a tensor's operators. functional/operators.py fills it in."""


def reshaped(shape: Shape, wanted: tuple[Any, ...]) -> Shape:
    sizes = wanted[0] if len(wanted) == 1 and isinstance(wanted[0], tuple | list) else wanted
    count = math.prod(shape)
    if wanted and all(type(n) is int and n > 0 for n in sizes) and math.prod(sizes) == count:
        return tuple(sizes)
    # An array with no memory behind it lends us NumPy's rules and messages.
    hollow: Any = np.broadcast_to(False, count)
    return tuple(hollow.reshape(*wanted).shape)


def _binary(name: str) -> Callable[[Any, Any], "Tensor"]:
    return lambda self, other: OPERATORS[name](self, other)


def _reflected(name: str) -> Callable[[Any, Any], "Tensor"]:
    return lambda self, other: OPERATORS[name](other, self)


class Arithmetic:
    """The operators of tensors and weights. `==` and hashing go by identity."""

    __slots__ = ()
    __array_priority__ = 100  # An array on the left leaves the work to us.

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __lt__, __gt__ = _binary("less"), _reflected("less")
    __le__, __ge__ = _binary("less_equal"), _reflected("less_equal")
    __getitem__ = _binary("slice")

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        """A copy in another type. Floats are cut toward zero, and integers wrap around."""
        return OPERATORS["astype"](self, dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no axes has no len()")
        return self.shape[0]

    def __abs__(self) -> "Tensor":
        return OPERATORS["abs"](self)

    def __neg__(self) -> "Tensor":
        return self * -1


class Tensor(Arithmetic):
    """An array on a device, in C order, from `vkconv.asarray` or an op.

    Only the members that docs/api.md lists are public.
    """

    __slots__ = ("__weakref__", "_device", "_dtype", "_shape", "buffer")

    def __init__(self, device: Device, buffer: vkrt.Buffer, shape: Shape, dtype: Dtype) -> None:
        self._device = device
        self.buffer = buffer
        self._shape = shape
        self._dtype = dtype

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> Dtype:
        return self._dtype

    @property
    def device(self) -> Device:
        return self._device

    def numpy(self) -> NDArray[Any]:
        """A host copy of the values. Waits for the work that computes them."""
        stored = self._device.runtime.download(self.on(self._device)).view(STORAGE[self._dtype])
        return stored.astype(self._dtype, copy=False).reshape(self._shape)

    def reshape(self, *shape: int | Sequence[int]) -> "Tensor":
        """The same memory under another shape. One size may be -1."""
        return Tensor(self._device, self.buffer, reshaped(self._shape, shape), self._dtype)

    def on(self, device: Device) -> vkrt.Buffer:
        """The buffer, for reading."""
        if self.buffer.unfinished:
            raise vkrt.Error(
                "this tensor has no values: the call that was writing it did not finish"
            )
        return self.buffer

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def item(self) -> Any:
        """Its one element, as a Python number."""
        return self.numpy().item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Tensor is on its device, so it cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """A copy in host memory."""
        if copy is False:
            raise BufferError("a Tensor is on its device, so it cannot be exported without a copy")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_HOST

    def __repr__(self) -> str:
        return f"<vkconv.Tensor {self._shape} {self._dtype} on {self._device.info.name}>"

    def __copy__(self, memo: object = None) -> "Tensor":
        device = self._device
        return Tensor(device, device.runtime.copy(self.on(device)), self._shape, self._dtype)

    __deepcopy__ = __copy__

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Tensor cannot be pickled: pickle its .numpy() instead")


class OnHost(Tensor):
    """The result of a tiled call. It is copied to its device for each op that reads it, and moves
    there only if its memory is written or shared.
    """

    __slots__ = ("_own", "array")

    def __init__(self, device: Device, array: NDArray[Any]) -> None:
        self.array: NDArray[Any] | None = array
        self._device, self._shape, self._dtype = device, array.shape, array.dtype

    @property
    def buffer(self) -> vkrt.Buffer:  # type: ignore[override]
        if (array := self.array) is not None:
            self._own, self.array = HostValue(array, "", self._dtype).on(self._device), None
        return self._own

    def on(self, device: Device) -> vkrt.Buffer:
        if (array := self.array) is None:
            return super().on(device)
        return HostValue(array, "", self._dtype).on(device)

    def numpy(self) -> NDArray[Any]:
        return super().numpy() if self.array is None else self.array.copy()


def held_on_host(value: object) -> NDArray[Any] | None:
    """The values themselves, which must not be changed, unless they are on a device."""
    return value.array if isinstance(value, HostValue | OnHost) else None


def is_pytorchs(value: object) -> bool:
    """Nobody has such a tensor unless PyTorch is loaded, so this never loads it."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def host_array(value: Any) -> NDArray[Any]:
    """NumPy itself refuses PyTorch's tensors that need a gradient, or have a type that it lacks."""
    if not is_pytorchs(value):
        return np.asarray(value)
    is_foreign = value.is_floating_point() and value.itemsize < 4
    widened = value.float() if is_foreign and str(value.dtype) != "torch.float16" else value
    # `numpy` would forbid resizing the tensor ever after.
    return np.from_dlpack(widened.detach().cpu().resolve_conj().resolve_neg())


class HostValue:
    """A host array that is known to hold real numbers. It offers an op what a tensor does.

    Without a `dtype`, float16 stays float16 and every other type becomes float32.
    """

    __slots__ = ("array", "dtype", "shape")
    device = None

    def __init__(self, value: ArrayLike, name: str, dtype: Dtype | None = None) -> None:
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise TypeError(f"{name} has masked values: give them one with .filled()")
        try:
            self.array = host_array(value)
        except ValueError as error:
            raise ValueError(f"{name} is not an array: {error}") from None
        if self.array.dtype.kind != "f" and not np.can_cast(self.array.dtype, FLOAT32, "same_kind"):
            got = self.array.dtype if isinstance(value, np.ndarray) else type(value).__name__
            raise TypeError(f"{name} must be a tensor or an array of real numbers, got {got}")
        self.shape: Shape = self.array.shape
        self.dtype: Dtype = dtype or (FLOAT16 if self.array.dtype.type is np.float16 else FLOAT32)

    def reshape(self, *shape: Any) -> "HostValue":
        return HostValue(self.array.reshape(*shape), "an array", self.dtype)

    def on(self, device: Device) -> vkrt.Buffer:
        stored = STORAGE[self.dtype]
        array = self.array if stored == self.dtype else self.array.astype(self.dtype, copy=False)
        return device.runtime.upload(array, stored)
