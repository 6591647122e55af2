"""Stacks of recurrent layers. Without gradients each layer is one op, and not one for each step."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vkconv.torch import internals
from vkconv.torch.internals import OpOverload

CELLS = ("lstm", "gru", "rnn_tanh", "rnn_relu")

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def define_layer() -> torch.library.Library:
    """The op lasts while the library does."""
    library = torch.library.Library("vkconv", "FRAGMENT")
    library.define(
        "recurrent_layer(Tensor x, Tensor[] initial, Tensor[] parameters, Tensor? lengths, "
        "str cell) -> Tensor[]"
    )
    library.impl("recurrent_layer", _result_types, "Meta")
    return library


def _result_types(x: Tensor, initial: Sequence[Tensor], *rest: object) -> list[Tensor]:
    directions, _, units = initial[0].shape
    y = x.new_empty(*x.shape[:2], directions * units)
    return [y, *[x.new_empty(each.shape) for each in initial]]


def padded(op: OpOverload, x: Tensor, *rest: Any) -> Any:
    *stack, batch_first = rest
    if x.dim() != 3 or not _is_for_the_kernel(x, *stack):
        return internals.kernel_of(op, torch.DispatchKey.CompositeImplicitAutograd, x, *rest)
    y, *finals = _layers(op, x.transpose(0, 1) if batch_first else x, None, *stack)
    return y.transpose(0, 1) if batch_first else y, *finals


def packed(op: OpOverload, data: Tensor, batch_sizes: Tensor, *stack: Any) -> Any:
    if data.dim() != 2 or not _is_for_the_kernel(data, *stack):
        given = data, batch_sizes, *stack
        return internals.kernel_of(op, torch.DispatchKey.CompositeImplicitAutograd, *given)
    is_there = torch.arange(int(batch_sizes[0]), device="cpu") < batch_sizes[:, None]
    x = data[is_there.flatten().cumsum(0).view_as(is_there) - 1]
    y, *finals = _layers(op, x, is_there.sum(0, dtype=torch.int32).to(x.device), *stack)
    return y.flatten(0, 1)[is_there.flatten().nonzero()[:, 0]], *finals


def _is_for_the_kernel(x: Tensor, initial: Any, parameters: Sequence[Tensor], *rest: Any) -> bool:
    has_biases, layers, dropout, train, is_bidirectional = rest
    tensors = [x, *internals.tree_leaves(initial), *parameters]
    if (dropout and train) or (torch.is_grad_enabled() and any(t.requires_grad for t in tensors)):
        return False
    has_projections = len(parameters) != layers * (1 + is_bidirectional) * (2 + 2 * has_biases)
    is_alike = all(t.numel() and (t.dtype, t.device) == (x.dtype, x.device) for t in tensors)
    return is_alike and x.dtype in _FLOATS and not has_projections


def _layers(
    op: OpOverload,
    x: Tensor,
    lengths: Tensor | None,
    initial: Any,
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    *rest: object,
) -> list[Tensor]:
    cell, count, finals = op.overloadpacket.__name__, len(parameters) // layers, []
    by_layer = zip(*[each.chunk(layers) for each in internals.tree_leaves(initial)], strict=True)
    for at, states in enumerate(by_layer):
        own = parameters[at * count : (at + 1) * count]
        x, *final = torch.ops.vkconv.recurrent_layer(x, states, own, lengths, cell)
        finals.append(final)
    return [x, *map(torch.cat, zip(*finals, strict=True))]
