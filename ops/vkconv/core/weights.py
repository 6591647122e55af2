"""Weights: tensors that never change, so each layout that a kernel wants is made once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vkconv.core import varying
from vkconv.core.context import Device
from vkconv.core.dtypes import FLOAT32, UINT8, Shape
from vkconv.core.methods import OPS
from vkconv.core.operands import operand
from vkconv.core.storage import Snapshot, Storage
from vkconv.core.tensor import Tensor, dense


class Weights(Tensor):
    """A whole snapshot, from `pack` or `load_weights`. To a compiled function it is a constant."""

    __slots__ = ()

    @classmethod
    def of(cls, snapshot: Snapshot, shape: Shape) -> "Weights":
        shape = varying.fixed(shape)  # Weights outlive a planning.
        view = dense(shape, FLOAT32 if snapshot.quantization else snapshot.plain.dtype)
        storage = Storage(view.size, view.dtype, snapshot.plain.device, snapshot=snapshot)
        return cls(storage, view, is_writable=False, is_whole=True)

    @property
    def snapshot(self) -> Snapshot:
        assert self.storage.snapshot is not None
        return self.storage.snapshot

    def reshape(self, *shape: int | Sequence[int]) -> "Weights":
        """The same snapshot, and the same layouts on the device, under another shape."""
        return Weights(
            self.storage,
            super().reshape(*varying.fixed(shape)).view,
            is_writable=False,
            is_whole=True,
        )

    def writable(self, device: Device) -> Tensor:
        """A tensor that shares these values, until a write moves it to the device."""
        storage = Storage(self.size, self.dtype, device, snapshot=self.snapshot)
        return Tensor(storage, self.view, is_whole=True)

    def __repr__(self) -> str:
        name = f"{self.snapshot.name!r} " if self.snapshot.name else ""
        return f"<vkconv.Weights {name}{self.shape} {self.snapshot.quantization or self.dtype}>"

    def __str__(self) -> str:
        return repr(self)

    def __copy__(self, memo: object = None) -> "Weights":
        return self

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        snapshot = self.snapshot
        if snapshot.quantization:
            about = snapshot.quantization, self.shape, snapshot.name
            return from_blocks, (snapshot.plain.array, *about)
        return from_array, (self.numpy(), snapshot.name)


def pack(weight: ArrayLike) -> Weights:
    """A snapshot of `weight` that keeps each layout that a kernel asks of it.

    Later changes to `weight` do not reach the snapshot. One made from a host array serves any
    device; one made from a tensor stays with that tensor's device.
    """
    result: Weights = OPS["packed"](operand(weight, "pack", "weight", quantized=True))
    return result


def frozen(source: Tensor, name: str = "") -> Weights:
    """The values as weights. They are copied unless they are a whole snapshot already."""
    if source.is_whole and (snapshot := source.storage.snapshot) is not None:
        return Weights.of(snapshot, source.shape)
    if (array := source.host) is not None:
        is_one_value = array.size > 1 and not any(array.strides)
        values = np.broadcast_to(array.flat[0], array.shape) if is_one_value else array.copy()
        return from_array(values, name)
    copy: Tensor = OPS["compacted"](source, source.device)
    return Weights.of(Snapshot(copy.storage, name), source.shape)


def from_array(array: NDArray[Any], name: str = "") -> Weights:
    """They hold the array itself, so nothing may change it."""
    return Weights.of(Snapshot(Tensor.on_host(array).storage, name), array.shape)


def from_blocks(
    blocks: NDArray[np.uint8], quantization: str, shape: Shape, name: str = ""
) -> Weights:
    plain = Storage(blocks.size, UINT8, None, array=blocks)
    return Weights.of(Snapshot(plain, name, quantization), shape)
