"""Parameters and buffers on the device, and finding out when they are stale.

A tensor's version counter shows most changes at no cost. But a write through `.data`, NumPy or
shared memory does not move it. So each call also hashes every weight's bytes, while the device
is already at work, and starts again if one differs.
"""

import weakref
from collections.abc import Hashable
from typing import Generic, TypeVar

import numpy as np
import torch
import xxhash

from vkconv.core.context import Device
from vkconv.core.tensor import Tensor
from vkconv.core.weights import Weights, frozen
from vkconv.torch import internals, transfer
from vkconv.torch.types import memory_order

_Name = TypeVar("_Name")

_SETTLED = 8
"""The calls for which a constant has to last, to repay the planning and packing that it takes."""
_PATIENCE = 2
"""After so many constants in a row that did not last, a weight is an argument until it settles."""


class Mirror:
    """One state of a weight. It goes to the device as an argument, or as a constant that plans
    pack and fold.
    """

    def __init__(self, tensor: torch.Tensor, before: "Mirror | None") -> None:
        self.version, self._digest = _version(tensor), _digest(tensor)
        self.changes_unseen: bool = before is not None and before.version == self.version
        """Whether its last change was one that only the hash showed."""
        self._short_lives: int = before.short_lives() if before else 0
        self._uses = 0
        self._argument: Tensor | None = None
        self._constant: Weights | None = None

    def short_lives(self) -> int:
        return 0 if self._uses >= _SETTLED else self._short_lives + (self._uses > 0)

    def matches(self, tensor: torch.Tensor) -> bool:
        return _digest(tensor) == self._digest

    def operand(self, tensor: torch.Tensor, device: Device, may_be_constant: bool) -> Tensor:
        self._uses += may_be_constant
        if may_be_constant and (self._short_lives < _PATIENCE or self._uses > _SETTLED):
            if self._constant is None:
                self._constant = frozen(transfer.in_c_order(tensor))
            return self._constant
        if self._argument is None:
            self._argument = transfer.uploaded(tensor, device)
        return self._argument


_mirrors = weakref.WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, Mirror]]()


class WeightsOfCall(Generic[_Name]):
    """Puts the weights of one call among its values, and replaces those that prove stale."""

    def __init__(self, device: Device, values: dict[_Name, object]) -> None:
        self._device, self.values = device, values
        self._unchecked: list[tuple[_Name, torch.Tensor, bool, Mirror]] = []

    def add(self, name: _Name, tensor: torch.Tensor, may_be_constant: bool) -> None:
        views, key = _place(tensor, self._device)
        mirror = views.get(key)
        is_same_version = mirror is not None and mirror.version == _version(tensor)
        if mirror and is_same_version and not mirror.changes_unseen:
            self._unchecked.append((name, tensor, may_be_constant, mirror))
        elif not (mirror and is_same_version and mirror.matches(tensor)):
            mirror = views[key] = Mirror(tensor, mirror)
        self.values[name] = mirror.operand(tensor, self._device, may_be_constant)

    def renew_stale(self) -> bool:
        """Hash the weights that were taken on trust. Returns whether any had changed."""
        unchecked, self._unchecked, found = self._unchecked, [], False
        for name, tensor, may_be_constant, old in unchecked:
            if not old.matches(tensor):
                views, key = _place(tensor, self._device)
                new = views[key] = Mirror(tensor, views.get(key))
                self.values[name], found = new.operand(tensor, self._device, may_be_constant), True
        return found


def _place(tensor: torch.Tensor, device: Device) -> tuple[dict[Hashable, Mirror], Hashable]:
    key = device, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    return _mirrors.setdefault(tensor.untyped_storage(), {}), key


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else internals.version_of(tensor)


def _digest(tensor: torch.Tensor) -> int:
    raw = tensor.detach().view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
    array = transfer.array_of(raw)
    in_order = array if array.flags.c_contiguous else array.transpose(memory_order(tensor))
    return xxhash.xxh3_128_intdigest(np.ascontiguousarray(in_order).data)
