"""Pinned memory. Uploads have their own staging buffers, so it is ordinary memory with a mark."""

from collections.abc import Callable
from typing import Any

import torch

from vkconv.torch import internals
from vkconv.torch.device.patching import wrap

_FACTORIES = "arange empty empty_strided full ones rand randint randn randperm tensor zeros"
"""For `pin_memory=True` they would ask C++ for an allocator, and call no kernel of ours."""


def register() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    library.impl("_pin_memory", _pinned_copy, "CPU")
    library.impl("is_pinned", _is_pinned, "CPU")
    internals.device_factories()  # `set_default_device` keeps this list, and is given originals.
    for name in _FACTORIES.split():
        wrap(torch, name)(_made)
    return library


def _made(factory: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs.pop("pin_memory", False):
        return factory(*args, **kwargs)
    return _marked(factory(*args, **kwargs))


def _pinned_copy(x: torch.Tensor, device: object = None) -> torch.Tensor:
    with internals.without_torch_function():
        return _marked(x.clone())


def _marked(x: torch.Tensor) -> torch.Tensor:
    if not x.is_cpu:
        raise RuntimeError(f"only a tensor on the CPU can be pinned, and this is on {x.device}")
    x.untyped_storage().is_marked_as_pinned = True
    return x


def _is_pinned(x: torch.Tensor, device: object = None) -> bool:
    return hasattr(x.untyped_storage(), "is_marked_as_pinned")
