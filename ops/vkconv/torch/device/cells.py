"""The values behind the device's tensors.

PyTorch keeps each tensor's shape, strides and storage, and so its views and aliases. A storage has
no memory, only a *cell*. Values are never overwritten: a write gives the cell a new one.
"""

import itertools
import math
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import torch

import vkrt
from vkconv.compiler.stages import plain
from vkconv.core.context import Device
from vkconv.core.tensor import Tensor
from vkconv.core.view import Order, View
from vkconv.core.weights import Weights, frozen
from vkconv.functional import strides
from vkconv.torch import internals, transfer
from vkconv.torch.types import DTYPES

NAME = "vk"

SMALL = 1 << 16
"""Up to so many bytes stay on the host as well, where they can be read without a wait."""

_SETTLED = 8
"""The plans that must have read a changed weight before it is packed again. Each time that this
proves too soon, it takes four times as many.
"""

_addresses = itertools.count(1 << 56, 1 << 40)  # Nothing is mapped there, and each is unique.
_SET = torch.ops.aten.set_.source_Storage_storage_offset
ON_CPU = internals.key_set(torch.DispatchKey.CPU)


class Geometry(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    offset: int = 0

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Geometry":
        return cls(tensor.shape, tensor.stride(), tensor.dtype, tensor.storage_offset())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def view(self) -> View:
        return strides.strided_view(self.shape, self.strides, self.offset)

    @property
    def order(self) -> Order:
        return self.view.order

    def as_real(self) -> "Geometry":
        """Complex numbers as pairs. Cells know only those, so that real views can share them."""
        if not self.dtype.is_complex:
            return self
        steps = [2 * stride for stride in self.strides]
        return Geometry((*self.shape, 2), (*steps, 1), self.dtype.to_real(), 2 * self.offset)

    def moved(self, by: int) -> "Geometry":
        return Geometry(*self[:3], self.offset + by)

    def is_dense(self) -> bool:
        return self.view.is_dense(self.order)

    def storage_bytes(self) -> int:
        return (self.offset + self.view.extent) * self.dtype.itemsize if self.size else 0

    def taken(self, x: Tensor, base: "Geometry") -> Tensor:
        """This view of a storage's value."""
        return strides.as_strided(x, base.order, self.view)

    def put(self, values: Tensor, x: Tensor, base: "Geometry") -> Tensor:
        return strides.as_strided_scatter(x, base.order, self.view, values)


class Member(NamedTuple):
    """Where a storage's elements lie in a bundle of `foreach.py`."""

    bundle: torch.Tensor
    offset: int
    place: int
    count: int  # type: ignore[assignment]
    """It is at this place among so many."""


class Cell:
    """Its value is in the record's `slot`, in a bundle of which it is a `member`, or else in
    `value`, `host` or both. With none of those it has not been written, and reads as zeros.
    """

    __slots__ = (
        "base",
        "constant",
        "fault",
        "host",
        "is_weight",
        "is_written",
        "member",
        "patches",
        "repacks",
        "rest",
        "slot",
        "storage",
        "value",
    )

    def __init__(self, storage: torch.UntypedStorage, base: Geometry) -> None:
        self.storage, self.base = weakref.ref(storage), base.as_real()
        """`base` is dense, and covers the storage. The value has its shape and type."""
        self.slot: int | None = None
        self.is_written = False
        """Whether the record has changed it. Until that has run, `value` is the old one."""
        self.patches: Sequence[tuple[Geometry, int]] = ()
        """Writes to parts of it, each with its slot, that no step has had to see."""
        self.value: Tensor | None = None
        self.host: torch.Tensor | None = None
        self.member: Member | None = None
        self.fault: str | None = None
        self.is_weight, self.rest, self.repacks = False, 0, 0
        """`rest` counts the plans that have read it since it was last written or trained."""
        self.constant: Weights | None = None

    def hold(self, value: Tensor | None, host: torch.Tensor | None = None) -> None:
        """Values that come from the host are taken to last, unless those before them have not."""
        self.repacks += self.constant is not None
        self.value, self.host, self.constant, self.fault = value, host, None, None
        self.slot, self.is_written, self.patches, self.member = None, False, (), None
        self.rest = self.patience() if host is not None and self.repacks < 2 else 0

    def as_input(self, device: Device, is_kept: bool) -> Tensor:
        """A weight that is not about to change, and has not for a while, is a constant."""
        self.rest += 1
        if not (self.is_weight and is_kept and self.rest > self.patience()):
            return self.argument(device)
        if self.constant is None:
            if self.host is None:
                self.constant = frozen(self.argument(device))
            else:
                self.constant = transfer.as_weights(self.host)
            self.value = None if self.host is not None else plain(self.constant)
        return self.constant

    def argument(self, device: Device) -> Tensor:
        """A few integers stay on the host, which can then check them as indices."""
        if self.fault:
            raise RuntimeError(self.fault)
        if self.value is None:
            assert self.host is not None
            is_small = self.host.nbytes <= SMALL
            if is_small and not self.host.is_floating_point():
                return transfer.borrowed(self.host)
            value = uploaded(self.host, device)
            self.value = transfer.borrowed(self.host) if value is None else value
            self.host = self.host if is_small else None
        return self.value

    def on_host(self) -> torch.Tensor:
        """All of its values, which must not be changed. The record has to have run."""
        if self.fault:
            raise RuntimeError(self.fault)
        if (host := self.host) is None:
            shape, steps, dtype, _ = self.base
            if self.value is None:
                return torch.empty_strided(shape, steps, dtype=dtype, device="cpu").zero_()
            host = transfer.downloaded(self.value, dtype, self.base.order)
            self.host = host if host.nbytes <= SMALL else None
        return host

    def patience(self) -> int:
        return _SETTLED << 2 * self.repacks


def uploaded(host: torch.Tensor, device: Device) -> Tensor | None:
    """None if it should stay on the host, from where it can be read in tiles."""
    if host.dtype not in DTYPES or 4 * host.nbytes > device.info.memory:
        return None
    try:
        return transfer.uploaded(host, device)
    except vkrt.OutOfMemoryError:
        return None


def is_signed(tensor: torch.Tensor) -> bool:
    """Whether it is a view that conjugates or negates its storage's values."""
    return bool(tensor.is_conj() or tensor.is_neg())


def cell_of(tensor: torch.Tensor) -> Cell:
    cell: Cell = tensor.untyped_storage().cell
    return cell


def new_storage(base: Geometry, nbytes: int) -> torch.UntypedStorage:
    storage = internals.storage_at(
        next(_addresses) % (1 << 63) | 1 << 56, torch.device(NAME, 0), nbytes
    )
    storage.cell = Cell(storage, base)
    return storage


def new_tensor(base: Geometry, nbytes: int) -> tuple[torch.Tensor, Cell]:
    """For a dense geometry."""
    storage, tensor = new_storage(base, nbytes), internals.tensor_without_memory((), base.dtype)
    _SET.redispatch(ON_CPU, tensor, storage, 0, base.shape, base.strides)
    return tensor, storage.cell


def storage_for(geometry: Geometry) -> torch.UntypedStorage:
    """The least that holds any geometry."""
    nbytes, dtype = geometry.storage_bytes(), geometry.dtype
    is_whole = geometry.is_dense() and not geometry.offset
    return new_storage(geometry if is_whole else flat(nbytes, dtype), nbytes)


def flat(nbytes: int, dtype: torch.dtype) -> Geometry:
    return Geometry((nbytes // dtype.itemsize,), (1,), dtype)


def point(tensor: torch.Tensor, storage: torch.UntypedStorage, geometry: Geometry) -> torch.Tensor:
    """Make it this view of a storage, on the device or on the CPU."""
    _SET.redispatch(ON_CPU, tensor, storage, geometry.offset, geometry.shape, geometry.strides)
    return tensor


def view_on_host(tensor: torch.Tensor, whole: torch.Tensor, offset: int = 0) -> torch.Tensor:
    """The tensor's view of a copy of its storage."""
    empty = torch.empty(0, dtype=tensor.dtype, device="cpu")
    view = point(empty, whole.untyped_storage(), Geometry.of(tensor).moved(offset))
    internals.set_conj(view, tensor.is_conj())
    internals.set_neg(view, tensor.is_neg())
    return view
