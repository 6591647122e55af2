"""The functions of PyTorch that take a device, and the attributes that give one.

Only these are wrapped, so the names hold in every thread and cost other ops nothing.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from vkconv.torch import internals
from vkconv.torch.cuda.names import (
    for_pytorch,
    for_the_program,
    is_the_program,
    replace_for_the_program,
    translating,
)
from vkconv.torch.device.cells import NAME
from vkconv.torch.device.module import DeviceGenerator
from vkconv.torch.device.patching import wrap

_OTHER_FACTORIES = ("empty_permuted", "from_dlpack", "normal")
_OF_AUTOCAST = "get_autocast_dtype is_autocast_enabled set_autocast_dtype set_autocast_enabled"


def install() -> None:
    for owner, name in _taking_a_device():
        wrap(owner, name)(translating)
    wrap(Tensor, "cuda")(_cuda)
    wrap(torch, "load")(_load)
    wrap(torch.random, "fork_rng")(_fork_rng)
    _show_as_cuda(Tensor, "device", for_the_program)
    _show_as_cuda(Tensor, "is_cuda", lambda: True)
    _show_as_cuda(DeviceGenerator, "device", for_the_program)
    replace_for_the_program(Tensor, "get_device", _get_device)
    replace_for_the_program(torch, "get_default_device", _shown)
    replace_for_the_program(torch.accelerator, "current_accelerator", _shown)
    for name in _OF_AUTOCAST.split():
        replace_for_the_program(torch, name, _of_autocast)
    replace_for_the_program(
        torch, "get_autocast_gpu_dtype", lambda original: torch.get_autocast_dtype(NAME)
    )
    torch.serialization.register_package(0, lambda storage: None, _restored)


def _taking_a_device() -> Iterator[tuple[object, str]]:
    factories = {each.__name__.removeprefix("fft_") for each in internals.device_factories()}
    for owner in (torch, torch.fft, torch.nested):
        for name in [*vars(owner)]:
            if name in factories or name in _OTHER_FACTORIES or name.endswith("_like"):
                yield owner, name
    yield from ((Tensor, name) for name in dir(Tensor) if name.startswith("new"))
    yield from ((Tensor, "to"), (torch.UntypedStorage, "__new__"), (torch.jit, "load"))
    yield from ((torch.amp, "custom_fwd"), (torch.amp, "custom_bwd"))
    yield from ((torch.autocast, "__init__"), (torch.amp.GradScaler, "__init__"))
    yield from ((type(each), "__call__") for each in (torch.Generator, torch.Event, torch.Stream))
    yield from map(internals.patched, ("default_device", "move_storage"))
    yield from (
        (torch.accelerator, name) for name in torch.accelerator.__all__ if _has_device(name)
    )


def _has_device(name: str) -> bool:
    function = getattr(torch.accelerator, name)
    return inspect.isroutine(function) and "device" in inspect.signature(function).parameters


def _cuda(
    original: object, x: Tensor, device: Any = None, non_blocking: bool = False, **options: Any
) -> Tensor:
    device = NAME if device is None else device
    if torch.device(for_pytorch(device)).type != NAME:
        raise RuntimeError(f"Invalid device, must be cuda device, and got {device}")
    return x.to(device, non_blocking=non_blocking, **options)


def _show_as_cuda(owner: Any, attribute: str, shown: Callable[[], object]) -> None:
    true_value = getattr(owner, attribute).__get__

    def get(x: Any) -> object:
        with internals.without_torch_function():  # A subclass would ask again, as the program.
            return shown() if is_the_program(1) and x.device.type == NAME else true_value(x)

    setattr(owner, attribute, property(get))


def _get_device(original: Callable[[Tensor], int], x: Tensor) -> int:
    return int(for_the_program().index if x.device.type == NAME else original(x))


def _shown(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    device = original(*args, **kwargs)
    if device is None or device.type != NAME:
        return device
    return torch.device("cuda") if device.index is None else for_the_program()


def _of_autocast(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Without a device's name, these mean CUDA."""
    is_named = any(isinstance(each, str) for each in (*args, *kwargs.values()))
    return translating(original if is_named else functools.partial(original, NAME), *args, **kwargs)


def _fork_rng(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """In PyTorch 2.11 its default is "cuda", where it would find no device."""
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    return translating(original, **{"device_type": NAME} | given)


def _load(
    original: Callable[..., Any], f: Any, map_location: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """A checkpoint that was written here has PyTorch's name of the device."""
    if isinstance(map_location, dict):
        map_location = {for_pytorch(old): new for old, new in map_location.items()} | map_location
    return original(f, map_location, *args, **kwargs)


def _restored(storage: torch.UntypedStorage, location: str) -> torch.UntypedStorage | None:
    """A checkpoint may name any card of the machine that wrote it."""
    if not location.startswith("cuda"):
        return None
    return torch.serialization.default_restore_location(storage, NAME)
