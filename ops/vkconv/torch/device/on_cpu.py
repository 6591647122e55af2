"""Running an op that the device lacks, on copies of its operands."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch

from vkconv.torch import internals, reporting
from vkconv.torch.device import cells, memory, variants
from vkconv.torch.device.cells import Cell, Geometry, cell_of
from vkconv.torch.device.state import State
from vkconv.torch.internals import OpOverload, tree_leaves, tree_map

aten = torch.ops.aten

_SILENT = {aten._to_copy.default, aten.copy_.default, aten.clone.default}  # noqa: SLF001


def run(
    state: State, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str = ""
) -> Any:
    """`reason` completes "the op with"."""
    schema = internals.schema_of(op)
    named = dict(zip([each.name for each in schema.arguments], args, strict=False)) | dict(kwargs)
    written = [
        x
        for x in tree_leaves([named.get(each.name) for each in variants.outs_of(op)])
        if _is_ours(x)
    ]
    ours = [each for each in tree_leaves((args, kwargs)) if _is_ours(each)]
    state.settle([*map(cell_of, ours)])
    wholes = {cell: _private_copy(cell) for cell in map(cell_of, written)}
    copies = {
        id(x): cells.view_on_host(x, wholes[cell_of(x)]) if cell_of(x) in wholes else state.read(x)
        for x in ours
    }

    def on_host(value: Any) -> Any:
        is_device = isinstance(value, torch.device) and value.type == cells.NAME
        return torch.device("cpu") if is_device else copies.get(id(value), value)

    host_args, host_kwargs = tree_map(on_host, (args, dict(kwargs)))
    if named.get("generator") is None and any(
        x.name == "generator" and x.kwarg_only for x in schema.arguments
    ):
        host_kwargs["generator"] = state.generator
    try:
        with internals.without_autocast():
            returned = op(*host_args, **host_kwargs)
    except NotImplementedError:
        if not internals.is_only_for_cuda(op):
            raise
        raise NotImplementedError(f"vkconv lacks {op}, which has a kernel only for CUDA") from None
    resized = [x for x in written if Geometry.of(x) != Geometry.of(copies[id(x)])]
    for cell in wholes.keys() - set(map(cell_of, resized)):
        state.load(cell, wholes[cell], may_keep=True)
    for tensor in resized:
        memory.copy(
            state, memory.resize(state, tensor, copies[id(tensor)].shape), copies[id(tensor)]
        )
    originals = {id(copies[id(x)]): x for x in written}

    def on_device(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in originals:
            return originals[id(value)]
        if value.layout != torch.strided:
            refuse(value.layout)
        if value.is_quantized or value.is_nested:
            refuse("quantized" if value.is_quantized else "nested")
        return memory.loaded(
            state, torch.empty_like(value, device="cpu").copy_(value), may_keep=True
        )

    tensors = [each for each in (*ours, *tree_leaves(returned)) if isinstance(each, torch.Tensor)]
    if op not in _SILENT and any(each.numel() > 1 for each in tensors):
        plain = variants.of_out(op) or variants.of_in_place(op) or op
        reporting.ran_on_cpu(f"{plain} with {reason}" if reason else str(plain))
    return tree_map(on_device, returned)


def refuse(kind: object, /, *args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError(f"the device {cells.NAME} has no {kind} tensors")


def _is_ours(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == cells.NAME


def _private_copy(cell: Cell) -> torch.Tensor:
    whole: torch.Tensor = cell.on_host()
    return whole if cell.host is None else whole.clone()
