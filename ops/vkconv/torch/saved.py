"""What autograd saves for the backward pass, in the place of an activation on the device."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from vkconv.core.view import c_order
from vkconv.torch import transfer
from vkconv.torch.transfer import Held


class OnDevice(torch.Tensor):  # type: ignore[misc]
    """The device's memory goes when autograd lets go of this. If anything but the backward pass
    reads it, such as a hook on saved tensors, that gets an ordinary tensor with its values.
    """

    held: Held
    __torch_function__ = torch._C._disabled_torch_function_impl  # noqa: SLF001 (PyTorch's recipe)

    def __new__(cls, held: Held, dtype: torch.dtype) -> "OnDevice":
        made: OnDevice = cls._make_wrapper_subclass(cls, held.shape, dtype=dtype, device="cpu")
        made.held = held
        return made

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.detach.default:
            return cls(args[0].held, args[0].dtype)
        args, kwargs = tree_map_only(cls, cls.on_host, (args, kwargs or {}))
        return op(*args, **kwargs)

    def on_host(self) -> torch.Tensor:
        return transfer.downloaded([(self.held, self.dtype, c_order(self.dim()))])[0]

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return f"OnDevice({self.on_host()!r})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.on_host().__reduce_ex__(protocol)
