"""Storages on the device, and with them saving, loading, copying and printing.

The device has no allocator in C++, and its addresses lead nowhere. So each way from Python to one
or the other is closed here.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import UntypedStorage

from vkconv.torch import internals
from vkconv.torch.device import cells, memory
from vkconv.torch.device.cells import NAME
from vkconv.torch.device.patching import is_ours, wrap
from vkconv.torch.device.state import State

_DLPACK_CPU = 1


def register(state: State) -> torch.library.Library:
    wrap(UntypedStorage, "__new__")(functools.partial(_constructed, state))
    _wrap_for_ours((UntypedStorage, "new"), lambda storage: _of_bytes(0))
    _wrap_for_ours((UntypedStorage, "clone"), _cloned)
    _wrap_for_ours((UntypedStorage, "resize_"), _refuse_resizing)
    wrap(UntypedStorage, "copy_")(functools.partial(_copy, state))
    wrap(*internals.patched("write_storage"))(_reading_a_copy)
    wrap(*internals.patched("format_values"))(_reading_a_copy)
    for name in ("read_storage", "swap_storage_bytes"):
        wrap(*internals.patched(name))(_writing_a_copy)
    for name in ("share_storage", "share_storage_by_name"):
        _wrap_for_ours(internals.patched(name), _refuse_sharing)
    for owner, name in (
        (torch.Tensor, "__dlpack__"),
        (torch.utils.dlpack, "to_dlpack"),
        (torch, "to_dlpack"),
    ):
        wrap(owner, name)(_exported)
    _wrap_for_ours((torch.Tensor, "__dlpack_device__"), _refuse_sharing)
    library = torch.library.Library("aten", "IMPL")
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        library.impl("_has_compatible_shallow_copy_type", _can_take_data, key)
    return library


def _is_on_device(value: Any) -> bool:
    return bool(value.device.type == NAME)


def _wrap_for_ours(method: tuple[object, str], own: Callable[[Any], Any]) -> None:
    @wrap(*method)
    def choose(original: Callable[..., Any], this: Any, /, *args: Any, **kwargs: Any) -> Any:
        return own(this) if _is_on_device(this) else original(this, *args, **kwargs)


def _of_bytes(count: int) -> UntypedStorage:
    return cells.storage_for(cells.flat(count, torch.uint8))


def _constructed(
    state: State, original: Callable[..., Any], cls: type, /, *args: Any, **kwargs: Any
) -> UntypedStorage:
    if not is_ours(device := kwargs.get("device")):
        return original(cls, *args, **kwargs)
    state.card.select(torch.device(device).index)
    host = original(cls, *args, **kwargs | {"device": "cpu"})
    is_a_size = isinstance(kwargs.get("size", args[0] if args else 0), int)
    storage = _of_bytes(host.nbytes())
    return storage if is_a_size else storage.copy_(host)


def _whole(storage: UntypedStorage) -> torch.Tensor:
    base = storage.cell.base
    return cells.point(internals.tensor_without_memory((), base.dtype), storage, base)


def _cloned(storage: UntypedStorage) -> UntypedStorage:
    """In the type of its values, so that they stay on the device."""
    copy = cells.new_storage(storage.cell.base, storage.nbytes())
    _whole(copy).copy_(_whole(storage))
    return copy


def _copy(
    state: State, original: Callable[..., Any], target: Any, source: Any, *args: Any, **kwargs: Any
) -> UntypedStorage:
    """Bytes from a file stay on the host until a tensor gives them their type."""
    is_loaded = hasattr(target, "cell") and isinstance(source, UntypedStorage)
    if not (is_loaded and source.device.type == "cpu" and source.nbytes() == target.nbytes() > 0):
        return original(target, source, *args, **kwargs)
    host = torch.empty(0, dtype=torch.uint8, device="cpu").set_(source.clone())
    with state.lock:
        cell = target.cell
        if cell.base.dtype == torch.uint8 and cell.slot is None and not cell.patches:
            cell.base = cells.Geometry.of(host)
            cell.hold(None, host)
        else:
            memory.copy(state, _whole(target), cells.view_on_host(_whole(target), host))
    return target


def _reading_a_copy(original: Callable[..., Any], this: Any, *args: Any) -> Any:
    return original(this.cpu() if _is_on_device(this) else this, *args)


def _writing_a_copy(original: Callable[..., Any], storage: UntypedStorage, *args: Any) -> Any:
    if not _is_on_device(storage):
        return original(storage, *args)
    original(host := storage.cpu(), *args)
    return storage.copy_(host)


def _exported(original: Callable[..., Any], tensor: torch.Tensor, **options: Any) -> Any:
    """A consumer may ask for a copy on the CPU."""
    if not _is_on_device(tensor):
        return original(tensor, **options)
    if (options.get("dl_device") or [None])[0] != _DLPACK_CPU or options.get("copy") is False:
        _refuse_sharing(tensor)
    return original(tensor.cpu(), **options)


def _refuse_sharing(this: Any) -> NoReturn:
    raise BufferError(
        f"memory on {this.device} cannot be shared with another library or process. "
        "Call .cpu() first"
    )


def _refuse_resizing(storage: UntypedStorage) -> NoReturn:
    raise NotImplementedError(f"a storage on {storage.device} cannot be resized. Resize the tensor")


def _can_take_data(tensor: torch.Tensor, data: torch.Tensor) -> bool:
    """With this, `Module.to` assigns to `.data`, so parameters keep their ties and optimizers."""
    with internals.without_torch_function():
        return all(
            each.device.type in (NAME, "cpu")
            and each.layout == torch.strided
            and not (each.is_quantized or each.is_nested)
            for each in (tensor, data)
        )
