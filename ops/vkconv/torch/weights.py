"""Parameters and buffers on the device, and finding out when they are stale.

A tensor's version counter shows most changes at no cost. But a write through `.data`, NumPy or
shared memory does not move it. So each call also hashes every weight's bytes, while the device
is already at work, and starts again if one differs.
"""

import weakref
from collections.abc import Hashable

import numpy as np
import torch
import xxhash

from vkconv.core.context import Device
from vkconv.core.view import c_order
from vkconv.core.weights import Weights, frozen
from vkconv.torch import transfer
from vkconv.torch.transfer import Held
from vkconv.torch.types import memory_order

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
        self._argument: Held | None = None
        self._constant: Weights | None = None

    def short_lives(self) -> int:
        return 0 if self._uses >= _SETTLED else self._short_lives + (self._uses > 0)

    def matches(self, tensor: torch.Tensor) -> bool:
        return _digest(tensor) == self._digest

    def held(self, tensor: torch.Tensor, device: Device, may_be_constant: bool) -> Held:
        self._uses += may_be_constant
        if may_be_constant and (self._short_lives < _PATIENCE or self._uses > _SETTLED):
            if self._constant is None:
                self._constant = frozen(transfer.host_value(tensor))
            return Held(self._constant, c_order(tensor.dim()), self)
        self._argument = self._argument or transfer.uploaded(tensor, device)
        return self._argument


_mirrors = weakref.WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, Mirror]]()


def mirror_of(tensor: torch.Tensor, device: Device) -> tuple[Mirror, bool]:
    """With whether it is known to be current. If not, the caller has to ask `Mirror.matches`."""
    views, key = _place(tensor, device)
    if (mirror := views.get(key)) is not None and mirror.version == _version(tensor):
        if not mirror.changes_unseen:
            return mirror, False
        if mirror.matches(tensor):
            return mirror, True
    return renewed(tensor, device), True


def renewed(tensor: torch.Tensor, device: Device) -> Mirror:
    views, key = _place(tensor, device)
    views[key] = mirror = Mirror(tensor, views.get(key))
    return mirror


def _place(tensor: torch.Tensor, device: Device) -> tuple[dict[Hashable, Mirror], Hashable]:
    key = device, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    return _mirrors.setdefault(tensor.untyped_storage(), {}), key


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)  # noqa: SLF001 (PyTorch's name)


def _digest(tensor: torch.Tensor) -> int:
    raw = tensor.detach().view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
    array = transfer.array_of(raw)
    in_order = array if array.flags.c_contiguous else array.transpose(memory_order(tensor))
    return xxhash.xxh3_128_intdigest(np.ascontiguousarray(in_order).data)
