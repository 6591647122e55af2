"""A tensor is storage and a view of it."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import vkrt
from vkconv.core import context, varying
from vkconv.core.context import Device
from vkconv.core.dtypes import Array, Dtype, Shape, Type
from vkconv.core.methods import OPS, Methods
from vkconv.core.storage import Storage
from vkconv.core.view import View

_DLPACK_HOST = (1, 0)
_NO_BYTES = np.dtype([])
_MOST_PRINTED = 1 << 20  # Elements that are downloaded to print a tensor's corners.
_OPERATORS = """
    add subtract multiply divide floor_divide remainder pow matmul bitwise_and bitwise_or
    bitwise_xor bitwise_left_shift bitwise_right_shift equal not_equal less less_equal greater
    greater_equal
"""
_OPS_BY_UFUNC = {getattr(np, name): name for name in _OPERATORS.split()}

dense = varying.cached(4096)(View.dense)


class Tensor(Methods):
    """An array for a device, from `vkconv.asarray` or an op.

    Only the members that docs/api.md lists are public.
    """

    __slots__ = ("__weakref__", "is_weak", "is_whole", "is_writable", "storage", "view")

    def __init__(
        self, storage: Storage, view: View, is_writable: bool = True, is_whole: bool | None = None
    ) -> None:
        self.storage, self.view, self.is_writable = storage, view, is_writable
        if is_whole is None:
            is_whole = view == dense(view.shape, view.dtype) and view.size == storage.size
        self.is_whole = is_whole
        """Whether it is all of its storage, in C order."""
        self.is_weak = False
        """Whether it is one of Python's numbers, which takes the type of what it meets."""

    @staticmethod
    def on_device(device: Device, buffer: vkrt.Buffer, view: View) -> "Tensor":
        return Tensor(Storage(view.size, view.dtype, device, buffer), view)

    @staticmethod
    def on_host(array: Array, dtype: Dtype | None = None, device: Device | None = None) -> "Tensor":
        """It holds the array itself, and converts it to `dtype` when that is needed."""
        view = dense(array.shape, dtype or array.dtype)
        return Tensor(Storage(array.size, view.dtype, device, array=array), view, is_whole=True)

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def dtype(self) -> Dtype:
        return self.view.dtype

    @property
    def type(self) -> Type:
        return Type(self.view.shape, self.view.dtype, self.is_weak)

    @property
    def device(self) -> Device:
        return self.storage.device or context.device()

    @property
    def ndim(self) -> int:
        return len(self.view.shape)

    @property
    def size(self) -> int:
        return math.prod(self.view.shape)

    @property
    def itemsize(self) -> int:
        return self.view.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.view.shape) * self.view.dtype.itemsize

    @property
    def T(self) -> "Tensor":  # noqa: N802 (NumPy's name)
        return self.transpose()

    @property
    def mT(self) -> "Tensor":  # noqa: N802 (NumPy's name)
        return self.swapaxes(-2, -1)

    def reshape(self, *shape: int | Sequence[int]) -> "Tensor":
        """A view under another shape, or a copy if strides cannot express it. A size may be -1."""
        result: Tensor = OPS["reshaped"](self, reshaped(self.view.shape, shape))
        return result

    def transpose(self, *axes: int | Sequence[int] | None) -> "Tensor":
        """A view with the axes in this order, or else reversed."""
        is_one_argument = len(axes) == 1 and not isinstance(axes[0], int)
        result: Tensor = OPS["transposed"](self, axes[0] if is_one_argument else axes or None)
        return result

    def ravel(self) -> "Tensor":
        """With one axis. It is a view if it can be."""
        return self.reshape(self.size)

    def flatten(self) -> "Tensor":
        """A copy with one axis."""
        return self.copy().ravel()

    def fill(self, value: float) -> None:
        self[...] = value

    def to_device(self, device: int | str | Device) -> "Tensor":
        """The tensor itself if it is there already, and otherwise a copy."""
        result: Tensor = OPS["asarray"](self, device=device)
        return result

    @property
    def host(self) -> Array | None:
        """The values, if they are on the host. They may be the storage's own, so don't write."""
        if (array := self.storage.host) is None:
            return None
        return self._viewed(array).astype(self.view.dtype, copy=False)

    def on(self, device: Device) -> vkrt.Buffer:
        """The values on a device in C order, for reading."""
        if self.is_whole:
            return self.storage.on(device)
        if (array := self.storage.array) is not None:
            return Tensor.on_host(self._viewed(array), self.dtype).on(device)
        compact: Tensor = OPS["compacted"](self, device)
        return compact.on(device)

    def overlaps(self, other: "Tensor") -> bool:
        """Whether the two have an element in common."""
        own, others = self.storage, other.storage
        if own.is_lent and others.is_lent:
            return np.shares_memory(own.array, others.array)
        if own is not others:
            return False
        memory = np.empty(own.size, bool)  # It is never touched.
        return np.shares_memory(self._viewed(memory), Tensor._viewed(other, memory))

    def numpy(self) -> Array:
        """A host copy of the values. Waits for the work that computes them."""
        if (array := self.host) is not None:
            return array.copy()
        if (snapshot := self.storage.snapshot) is not None and snapshot.quantization:
            return self._viewed(snapshot.dequantized())
        if self.is_whole and self.storage.buffer is not None:
            data = self.storage.download().take()
        else:
            data = self.device.runtime.download(self.on(self.device))
        return data.view(self.dtype).reshape(self.shape)

    def item(self, *index: int) -> Any:
        """Its one element, or the one at an index, as a Python number."""
        return self.numpy().item(*index)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no axes has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        return value in self.numpy()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"the truth value of a tensor with {self.size} elements is ambiguous. "
                "Use .any() or .all()"
            )
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item(), ndigits)

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"only an integer with no axes is an index, got {self.type[:2]}")
        return operator.index(self.item())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Tensor is on its device, so it cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        """`array + tensor` is our op. NumPy does all else, so `array += tensor` writes in place.

        A traced tensor has no values to write. There the name is bound to the sum.
        """
        is_operator = method == "__call__" and ufunc in _OPS_BY_UFUNC and inputs[0] is not self
        if is_operator and (not kwargs or (self.storage.is_traced and "out" in kwargs)):
            return OPS[_OPS_BY_UFUNC[ufunc]](*inputs)
        written = inputs[:1] if method == "at" else kwargs.get("out", ())
        if any(isinstance(each, Tensor) for each in written):
            return NotImplemented
        kwargs = {name: _for_numpy(value) for name, value in kwargs.items()}
        return getattr(ufunc, method)(*map(_for_numpy, inputs), **kwargs)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...], kwargs: Any
    ) -> Any:
        """NumPy's functions give NumPy's results. Some would call our methods, or index us."""
        name = {"amax": "max", "amin": "min", "around": "round"}.get(own := function.__name__, own)
        if callable(getattr(Tensor, name, None)) or name in ("flip", "moveaxis", "rot90"):
            args = (*map(_for_numpy, args[:1]), *args[1:])
            kwargs = {key: _for_numpy(x) if key == "a" else x for key, x in kwargs.items()}
        return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """A copy in host memory."""
        if copy is False:
            raise BufferError("a Tensor is on its device, so it cannot be exported without a copy")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_HOST

    def __repr__(self) -> str:
        about = f"shape={self.shape}, dtype={self.dtype}"
        if self.storage.is_traced:
            return f"Tensor(<traced>, {about})"
        try:
            values = self._printed(separator=", ", prefix="Tensor(")
        except vkrt.Error:
            values = "<unreadable>"
        return f"Tensor({values}, {about}, device={self.device.info.name!r})"

    def __str__(self) -> str:
        if self.storage.is_traced:
            return repr(self)
        return self._printed() if self.shape else str(self.numpy())

    def __format__(self, format_spec: str) -> str:
        return format(self.numpy(), format_spec) if format_spec else str(self)

    def __copy__(self, memo: object = None) -> "Tensor":
        return self.copy()

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        """Its values, which load onto the default device."""
        return OPS["asarray"], (self.numpy(),)

    def _viewed(self, array: Array) -> Array:
        """This view of the storage's elements."""
        shape, strides, _, offset, *_ = self.view
        if self.is_whole:
            return array.reshape(shape)
        if 0 in shape:
            return np.empty(shape, array.dtype)
        if not any(array.strides):  # One value stands for all, so a flat copy could be huge.
            return np.broadcast_to(array.flat[0], shape)
        data, size = np.ascontiguousarray(array).reshape(-1).view(np.uint8), array.itemsize
        return np.ndarray(shape, array.dtype, data, offset * size, [n * size for n in strides])

    def _printed(self, **options: Any) -> str:
        if self.size <= _MOST_PRINTED:
            return np.array2string(self.numpy(), **options)
        corners, edge = self, np.get_printoptions()["edgeitems"]
        for axis, size in enumerate(self.shape):
            if size > 2 * edge + 1:  # NumPy prints "..." in the place of the middle element.
                before = (slice(None),) * axis
                ends = [corners[*before, : edge + 1], corners[*before, -edge:]]
                corners = OPS["concat"](ends, axis)
        return np.array2string(corners.numpy(), threshold=0, **options)


def _for_numpy(value: object) -> object:
    return value.numpy() if isinstance(value, Tensor) else value


def reshaped(shape: Shape, wanted: tuple[Any, ...]) -> Shape:
    """By NumPy's rules and with its messages. An array of a type with no bytes takes no memory."""
    listed = wanted[0] if len(wanted) == 1 and isinstance(wanted[0], list | tuple) else wanted
    size = math.prod(shape)
    if listed and all(isinstance(n, int) and n is not True and (n > 0 or n == -1) for n in listed):
        rest = size // abs(math.prod(listed))  # The usual case, in which sizes may vary.
        found = tuple([rest if n < 0 else n for n in listed])
        if math.prod(found) == size and sum([n < 0 for n in listed]) <= 1:
            return found
    return tuple(np.empty(size, _NO_BYTES).reshape(*wanted).shape)
