"""The device's two names. A program knows it as "cuda", and PyTorch itself as "vk".

PyTorch's own Python code would call into CUDA if it saw that name. So where the two need different
answers, the caller's module decides.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from vkconv.torch.device import enabling
from vkconv.torch.device.cells import NAME
from vkconv.torch.device.patching import wrap

_INSIDERS = ("torch", "functorch", "vkconv")


def for_pytorch(value: Any) -> Any:
    """For an argument that may name a device."""
    if type(value) is torch.device and value.type == "cuda":
        return torch.device(for_pytorch(str(value)))
    if isinstance(value, str) and value.partition(":")[0] == "cuda":
        return NAME + value.removeprefix("cuda")
    return value


def for_the_program() -> torch.device:
    return torch.device("cuda", enabling.enabled_state().card.rank)


def translating(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*map(for_pytorch, args), **{k: for_pytorch(v) for k, v in kwargs.items()})


def is_the_program(depth: int) -> bool:
    """For the code that is so many calls above the caller."""
    frame = inspect.currentframe()
    for _ in range(depth + 1):
        frame = frame and frame.f_back
    return not frame or frame.f_globals.get("__name__", "").partition(".")[0] not in _INSIDERS


def replace_for_the_program(owner: object, name: str, function: Callable[..., Any]) -> None:
    def choose(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if is_the_program(2):
            return function(original, *args, **kwargs)
        return original(*args, **kwargs)

    wrap(owner, name)(choose)
