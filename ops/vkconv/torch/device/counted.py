"""The ops whose results depend on the device's values in their size, or are Python's bools.

Each waits for a count, and leaves its operands on the device.
"""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from vkconv.torch.device import calls, cells, memory, on_cpu
from vkconv.torch.device.composites import kernel
from vkconv.torch.device.state import State

aten = torch.ops.aten

Indices: TypeAlias = Sequence[Tensor | None]

_MASKS = (torch.bool, torch.uint8)


@kernel(aten.nonzero.default)
def nonzero(state: State, x: Tensor) -> Tensor:
    """A small tensor is read as fast as its count, and then a new count needs no plan."""
    if x.nbytes <= cells.SMALL:
        return memory.loaded(state, state.read(x).nonzero().contiguous(), may_keep=True)
    return torch.nonzero_static(x, size=int((x != 0).sum()))


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in _MASKS and index.dim() > 0


def _without_masks(x: Tensor, indices: Indices) -> Indices:
    found: list[Tensor | None] = []
    for index in indices:
        if index is None or not _is_mask(index):
            found.append(index)
        elif index.shape == x.shape[len(found) : len(found) + index.dim()]:
            found += index.nonzero().unbind(1)
        else:
            raise IndexError(
                f"The shape of the mask {[*index.shape]} does not match the shape of the indexed "
                f"tensor {[*x.shape]} at index {len(found)}"
            )
    return found


@kernel(aten.index.Tensor)
def index(state: State, x: Tensor, indices: Indices) -> Tensor:
    return calls.functional(aten.index.Tensor, state, x, _without_masks(x, indices))


def _for_writing(x: Tensor, indices: Indices, values: Tensor) -> Indices:
    """One value through one mask needs no count."""
    is_simple = values.numel() == 1 and sum(each is not None for each in indices) == 1
    return indices if is_simple else _without_masks(x, indices)


@kernel(aten.index_put.default)
def index_put(
    state: State, x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False
) -> Tensor:
    given = x, _for_writing(x, indices, values), values, accumulate
    return calls.functional(aten.index_put.default, state, *given)


@kernel(aten.index_put_.default, aten._index_put_impl_.default)
def index_put_(
    state: State,
    x: Tensor,
    indices: Indices,
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Tensor:
    given = x, _for_writing(x, indices, values), values, accumulate
    return calls.in_place(aten.index_put_.default, aten.index_put.default, state, *given)


@kernel(aten.masked_select.default)
def masked_select(state: State, x: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype != torch.bool:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    x, mask = torch.broadcast_tensors(x, mask)
    return index(state, x.reshape(-1), [mask.reshape(-1)])


@kernel(aten.repeat_interleave.Tensor)
def repeat_interleave(state: State, repeats: Tensor, output_size: int | None = None) -> Tensor:
    if repeats.nbytes <= cells.SMALL or repeats.dim() != 1 or repeats.is_floating_point():
        places = torch.repeat_interleave(state.read(repeats), output_size=output_size)
        return memory.loaded(state, places, may_keep=True)
    ends = repeats.cumsum(0)
    least, total = torch.stack([repeats.min(), ends[-1]]).tolist()
    if least < 0 or output_size not in (None, total):
        raise RuntimeError("repeats can not be negative, and must add up to output_size")
    places = torch.arange(total, device=repeats.device)
    return torch.searchsorted(ends, places, right=True).to(repeats.dtype)


@kernel(aten.bincount.default)
def bincount(state: State, x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    is_plain = x.dim() == 1 and x.numel() and minlength >= 0
    is_plain = is_plain and not (x.is_floating_point() or x.dtype == torch.bool)
    if is_plain and (weights is None or (weights.shape, weights.dtype) == (x.shape, torch.float32)):
        least, most = torch.stack([x.min(), x.max()]).tolist()
        if least >= 0:
            terms = torch.ones_like(x, dtype=torch.int64) if weights is None else weights
            return terms.new_zeros(max(most + 1, minlength)).scatter_add(0, x.long(), terms)
    return on_cpu.run(state, aten.bincount.default, (x, weights, minlength), {})


@kernel(aten.equal.default)
def equal(state: State, a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all())
