"""Replacing parts of PyTorch, where it has no hook for a device that is written in Python."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from vkconv.torch import internals
from vkconv.torch.device.cells import NAME


def wrap(owner: object, name: str) -> Callable[[Callable[..., Any]], None]:
    """The decorated function takes the place of this one, and is passed the original first.

    TorchScript goes on compiling a call of it to PyTorch's op.
    """

    def install(function: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs)

        if inspect.isbuiltin(original):
            wrapper.__qualname__ = name  # Where pickle looks for it.
        if op := internals.script_builtin(original):
            internals.add_script_builtin(wrapper, op)
        setattr(owner, name, wrapper)

    return install


def is_ours(device: Any) -> bool:
    """For an argument that names a device. PyTorch takes a bare index for the accelerator's."""
    return isinstance(device, int) or str(device).partition(":")[0] == NAME


def add_subclass(name: str, own: type, is_the_default: bool) -> None:
    """Make `torch.<name>(device)` return an instance of `own` for our device.

    The class that takes its place still counts all instances of the original as its own.
    """
    original = getattr(torch, name)

    class Choosing(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not front:
                return super().__call__(*args, **kwargs)
            device = args[0] if args else kwargs.get("device")
            takes_ours = is_the_default if device is None else is_ours(device)
            if not takes_ours or "stream_id" in kwargs:
                return original(*args, **kwargs)
            return own(**{key: value for key, value in kwargs.items() if key != "device"})

        def __instancecheck__(cls, instance: object) -> bool:
            return cls.__subclasscheck__(type(instance))

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, original) if cls is front else cls in other.__mro__

    front = Choosing(name, (original,), {"__module__": "torch", "__doc__": original.__doc__})
    setattr(torch, name, front)
