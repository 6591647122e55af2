"""The ops that allocate, resize and copy, and those that take views."""

from collections.abc import Sequence
from typing import Any

import torch

from vkconv.torch import internals
from vkconv.torch.device import cells
from vkconv.torch.device.cells import Geometry, cell_of
from vkconv.torch.device.state import State
from vkconv.torch.types import DTYPES

aten = torch.ops.aten


def like(meta: torch.Tensor) -> torch.Tensor:
    """A tensor that has not been written."""
    geometry = Geometry.of(meta)
    tensor = internals.tensor_without_memory((), meta.dtype)
    return cells.point(tensor, cells.storage_for(geometry), geometry)


def loaded(
    state: State, host: torch.Tensor, may_keep: bool, is_weight: bool = False
) -> torch.Tensor:
    """For a dense tensor on the CPU."""
    tensor, cell = cells.new_tensor(Geometry.of(host)._replace(offset=0), host.nbytes)
    cell.is_weight = is_weight
    if host.numel():
        state.load(cell, host, may_keep)
    return tensor


def copy(state: State, target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """For `copy_`, with either side on the CPU or neither."""
    if target.is_cpu:
        return target.copy_(state.read(source))
    if repeats_elements(target):
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a "
            "single memory location. Please clone() the tensor before performing the operation."
        )
    cell, view = cell_of(target), Geometry.of(target).as_real()
    is_foreign = target.dtype not in DTYPES or source.dtype not in DTYPES or cells.is_signed(target)
    is_whole = target.nbytes == target.untyped_storage().nbytes() and view.is_dense()
    if is_foreign or view.dtype != cell.base.dtype or (source.is_cpu and is_whole):
        _copy_on_host(state, target, source if source.is_cpu else state.read(source), is_whole)
        return target
    if torch.broadcast_shapes(target.shape, source.shape) != target.shape:
        raise RuntimeError(
            f"output with shape {[*target.shape]} doesn't match the shape {[*source.shape]}"
        )
    if target.numel():
        call = state.bound(_broadcast, (source, [*target.shape], target.dtype), {})
        if call.recipe.refusal is not None:
            _copy_on_host(state, target, source if source.is_cpu else state.read(source), is_whole)
        else:
            state.assign(target, state.add(call), call.recipe.results[0][0])
    return target


def _broadcast(source: torch.Tensor, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """It stands for an op that reads only the source, so the target's old values may be lost."""
    return source.to(dtype).expand(shape)


def _copy_on_host(state: State, target: torch.Tensor, source: torch.Tensor, is_whole: bool) -> None:
    cell, view = cell_of(target), Geometry.of(target)
    if not view.size:
        return
    cell.is_weight |= isinstance(target, torch.nn.Parameter)
    if is_whole:
        is_plain = not any(map(cells.is_signed, (source, target)))
        if is_plain and Geometry.of(source)[:3] == view[:3]:
            state.load(cell, source.detach(), may_keep=False)
            return
        whole = torch.empty_strided(view.shape, view.strides, dtype=view.dtype, device="cpu")
    else:
        state.settle([cell])
        whole = cell.on_host().clone()
    cells.view_on_host(target, whole).copy_(source)
    state.load(cell, whole, may_keep=True)


def repeats_elements(x: torch.Tensor) -> bool:
    if 0 not in (strides := x.stride()) or not x.numel():
        return False
    return any(n > 1 and not step for n, step in zip(x.shape, strides, strict=True))


def resize(
    state: State, tensor: torch.Tensor, size: Sequence[int], memory_format: Any = None
) -> torch.Tensor:
    """A tensor that outgrows its storage gets another, which its views do not follow."""
    if tensor.shape == tuple(size) and memory_format is None:
        return tensor
    meta = torch.empty(size, dtype=tensor.dtype, device="meta", memory_format=memory_format)
    geometry = Geometry.of(meta)._replace(offset=tensor.storage_offset())
    return place(state, tensor, tensor.untyped_storage(), geometry)


def place(
    state: State, tensor: torch.Tensor, storage: torch.UntypedStorage, geometry: Geometry
) -> torch.Tensor:
    """For `set_`. Bytes that were loaded from a file take the tensor's type."""
    if not hasattr(storage, "cell"):
        raise RuntimeError(f"a tensor on {tensor.device} cannot take a storage on {storage.device}")
    cell, dtype, nbytes = storage.cell, geometry.dtype, storage.nbytes()
    if (
        cell.host is not None
        and cell.base.dtype == torch.uint8 != dtype
        and not nbytes % dtype.itemsize
    ):
        state.settle([cell])
        own = torch.empty(0, dtype=dtype, device="cpu")
        is_whole = geometry.is_dense() and geometry.size * dtype.itemsize == nbytes
        base = geometry._replace(offset=0) if is_whole else cells.flat(nbytes, dtype)
        state.load(cell, cells.point(own, cell.on_host().untyped_storage(), base), may_keep=True)
    if geometry.storage_bytes() > nbytes:
        old = cells.point(
            internals.tensor_without_memory((), dtype), storage, cells.flat(nbytes, dtype)
        )
        storage = cells.storage_for(geometry)
        copy(
            state,
            cells.point(internals.tensor_without_memory((), dtype), storage, Geometry.of(old)),
            old,
        )
    return cells.point(tensor, storage, geometry)
