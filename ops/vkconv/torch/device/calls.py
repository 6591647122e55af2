"""A call of an op, in each of its three forms. It is recorded, or else it runs on the CPU."""

import warnings
from typing import Any

import torch

from vkconv.torch.device import cells, forms, memory, on_cpu, variants
from vkconv.torch.device.recipes import Bound
from vkconv.torch.device.state import State
from vkconv.torch.internals import OpOverload

_TAKE_CPU_INDICES = ("index.", "index_put", "_index_put", "_unsafe_index")


def functional(op: OpOverload, state: State, /, *args: Any, **kwargs: Any) -> Any:
    recipe, _ = call = _checked(op, state.bound(op, args, kwargs))
    if recipe.refusal is not None:
        return on_cpu.run(state, op, args, kwargs, recipe.refusal)
    results = [*state.results(recipe, state.add(call, kwargs.get("generator")))]
    if (structure := recipe.structure) == 0:
        return results[0]
    if structure is None:
        return None
    return type(structure)([None if at is None else results[at] for at in structure])


def in_place(op: OpOverload, plain: OpOverload, state: State, /, *args: Any, **kwargs: Any) -> Any:
    recipe, _ = call = _checked(op, state.bound(plain, args, kwargs))
    target, result = args[0], recipe.results[0][0] if recipe.results else None
    if result is None or result.shape != target.shape or not _can_hold(target, result.dtype):
        return on_cpu.run(state, op, args, kwargs, recipe.refusal or "")
    if memory.repeats_elements(target):  # Some ops refuse that, and some allow it.
        return on_cpu.run(state, op, args, kwargs, "an expanded target")
    state.assign(target, state.add(call, kwargs.get("generator")), result)
    return target


def with_out(op: OpOverload, plain: OpOverload, state: State, /, *args: Any, **kwargs: Any) -> Any:
    names = [each.name for each in variants.outs_of(op)]
    outs, others = (
        [kwargs[name] for name in names],
        {k: v for k, v in kwargs.items() if k not in names},
    )
    recipe, _ = call = _checked(op, state.bound(plain, args, others))
    pairs = [*zip(outs, recipe.results, strict=False)]
    if len(pairs) < len(outs) or any(
        out.is_cpu or out.dtype != own.dtype for out, (own, _) in pairs
    ):
        return on_cpu.run(state, op, args, kwargs, recipe.refusal or "")
    for out, result in zip(
        outs, [*state.results(recipe, state.add(call, kwargs.get("generator")))], strict=True
    ):
        if out.numel() and out.shape != result.shape:
            warnings.warn(
                f"An output with shape {[*out.shape]} was resized to {[*result.shape]}",
                stacklevel=1,
            )
        memory.copy(state, memory.resize(state, out, result.shape), result)
    return outs[0] if len(outs) == 1 else tuple(outs)


def _can_hold(target: torch.Tensor, dtype: torch.dtype) -> bool:
    return not target.is_cpu and (dtype == target.dtype or torch.can_cast(dtype, target.dtype))


def _checked(op: OpOverload, call: Bound) -> Bound:
    """As on CUDA, a tensor on the CPU can take part only as a single number or as an index."""
    for at, each in enumerate(call.operands):
        is_stray = type(each) is not forms.Lifted and each.is_cpu and each.dim()
        if is_stray and not (at and op.__name__.startswith(_TAKE_CPU_INDICES)):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{cells.NAME}:0 and cpu, in {op}"
            )
    return call
