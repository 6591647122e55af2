"""Weights that are repacked once, into whatever layouts their kernels want."""

import copy
import logging
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

import vkrt
from vkconv.context import Device
from vkconv.tensor import Dtype, HostValue, Tensor

log = logging.getLogger(__name__)


class Packer(Protocol):
    """Turns plain weights into one layout. Packers with equal keys give equal results."""

    layout_key: str

    @property
    def packing(self) -> object:
        """Its `str` names the layout."""

    def pack(self, plain: vkrt.Buffer) -> vkrt.Buffer: ...


class Weights:
    """A snapshot of a weight, made by `vkconv.pack`, and accepted wherever a weight is."""

    __slots__ = ("_device", "_dtype", "_layouts", "_plain", "_shape")

    def __init__(self, plain: Tensor | HostValue) -> None:
        self._plain = plain
        self._shape, self._dtype, self._device = plain._shape, plain._dtype, plain._device
        self._layouts: dict[tuple[Device, str | None], vkrt.Buffer] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> Dtype:
        return self._dtype

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("Weights are a snapshot, so they cannot be read without a copy")
        return np.array(
            self._plain if isinstance(self._plain, Tensor) else self._plain.array, dtype
        )

    def __repr__(self) -> str:
        return f"<vkconv.Weights {self._shape} {self._dtype}>"

    def __reduce__(self) -> tuple[Callable[[ArrayLike], "Weights"], tuple[NDArray[Any]]]:
        return pack, (np.asarray(self),)

    def _on(self, device: Device, packer: Packer | None = None) -> vkrt.Buffer:
        """The weights on a device: plain, or in the packer's layout."""
        key = (device, packer.layout_key if packer else None)
        if (buffer := self._layouts.get(key)) is not None:
            return buffer
        buffer = self._plain._on(device)
        if packer:
            buffer = packer.pack(buffer)
            log.debug("packed %s as %s", self, packer.packing)
            if "repack" in device._switches.disabled:
                return buffer
        return self._layouts.setdefault(key, buffer)


Operand: TypeAlias = Tensor | Weights | HostValue


def operand(value: ArrayLike, op: str, name: str) -> Operand:
    return value if isinstance(value, (Tensor, Weights)) else HostValue(value, f"{op}: {name}")


def pack(weight: ArrayLike) -> Weights:
    """A snapshot of `weight` that keeps each layout that a kernel asks of it.

    Later changes to `weight` do not reach the snapshot. One made from a host array serves any
    device; one made from a tensor stays with that tensor's device.
    """
    source = operand(weight, "pack", "weight")
    if isinstance(source, Weights):
        return source
    if isinstance(source, Tensor):
        return Weights(copy.copy(source))
    return Weights(HostValue(np.array(source.array, source._dtype, order="C"), "pack: weight"))
