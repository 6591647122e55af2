"""The kernels that are no plain call of a handler: allocation, copies, and ops that write to more
than their schema says.
"""

# ruff: noqa: SLF001 (ATen's names)

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from vkconv.torch.device import calls, cells, foreach, memory
from vkconv.torch.device.cells import Geometry, cell_of
from vkconv.torch.device.state import State
from vkconv.torch.internals import OpOverload

aten = torch.ops.aten

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])

KERNELS: dict[OpOverload, Callable[..., Any]] = {}
"""Each takes the device's state, and then the op's arguments."""


def kernel(*ops: OpOverload) -> Callable[[_Kernel], _Kernel]:
    def register(function: _Kernel) -> _Kernel:
        KERNELS.update(dict.fromkeys(ops, function))
        return function

    return register


def _check_device(
    state: State, device: torch.device | None, layout: torch.layout | None = None
) -> None:
    state.card.select(device and device.index)
    if layout not in (None, torch.strided):
        raise NotImplementedError(f"the device {cells.NAME} has no {layout} tensors")


@kernel(aten.empty.memory_format)
def empty(state: State, size: Sequence[int], **options: Any) -> Tensor:
    _check_device(state, options.get("device"), options.get("layout"))
    dtype, order = options.get("dtype"), options.get("memory_format")
    return memory.like(torch.empty(size, dtype=dtype, device="meta", memory_format=order))


@kernel(aten.empty_strided.default)
def empty_strided(
    state: State, size: Sequence[int], stride: Sequence[int], **options: Any
) -> Tensor:
    _check_device(state, options.get("device"), options.get("layout"))
    return memory.like(torch.empty_strided(size, stride, dtype=options.get("dtype"), device="meta"))


@kernel(aten._to_copy.default)
def to_copy(state: State, x: Tensor, **options: Any) -> Tensor:
    device = options.get("device") or x.device
    wanted = {name: options[name] for name in ("dtype", "memory_format") if options.get(name)}
    if device.type != cells.NAME:
        values = (
            x.new_empty_strided(x.shape, x.stride(), device="meta")
            if device.type == "meta"
            else state.read(x)
        )
        is_own = (
            values.is_cpu
            and cell_of(x).host is None
            and values.nbytes == values.untyped_storage().nbytes()
        )
        return values.to(device, **wanted, copy=not is_own).resolve_conj().resolve_neg()
    _check_device(state, device, options.get("layout"))
    if not x.is_cpu:
        return calls.functional(aten._to_copy.default, state, x, **wanted)
    values = x.detach().resolve_conj().resolve_neg().to(**wanted)
    values = values if Geometry.of(values).is_dense() else values.clone()
    is_own = values.untyped_storage().data_ptr() != x.untyped_storage().data_ptr()
    return memory.loaded(state, values, is_own, is_weight=isinstance(x, torch.nn.Parameter))


@kernel(aten.copy_.default)
def copy_(state: State, target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return target if target.is_meta else memory.copy(state, target, source)


@kernel(aten.arange.start_out)
def arange_into(state: State, *numbers: float, out: Tensor) -> Tensor:
    """PyTorch 2.11 makes its windows with this."""
    values = torch.arange(*numbers, dtype=out.dtype, device=out.device)
    return memory.copy(state, memory.resize(state, out, values.shape), values)


@kernel(aten.conj_physical_.default)
def conjugate_(state: State, x: Tensor) -> Tensor:
    return memory.copy(state, x, x.conj().resolve_conj()) if x.is_complex() else x


@kernel(aten._local_scalar_dense.default)
def item(state: State, x: Tensor) -> Any:
    return state.read(x).item()


@kernel(aten.resize_.default)
def resize_(state: State, x: Tensor, size: Sequence[int], memory_format: Any = None) -> Tensor:
    return memory.resize(state, x, size, memory_format)


@kernel(aten.set_.source_Storage_storage_offset)
def set_(
    state: State,
    x: Tensor,
    storage: Any,
    offset: int,
    size: Sequence[int],
    stride: Sequence[int] = (),
) -> Tensor:
    stride = stride or torch.empty(size, device="meta").stride()
    return memory.place(state, x, storage, Geometry(tuple(size), tuple(stride), x.dtype, offset))


@kernel(aten.set_.source_Storage)
def set_whole(state: State, x: Tensor, storage: Any) -> Tensor:
    return memory.place(state, x, storage, cells.flat(storage.nbytes(), x.dtype))


@kernel(aten.set_.source_Tensor)
def set_as(state: State, x: Tensor, source: Tensor) -> Tensor:
    return memory.place(state, x, source.untyped_storage(), Geometry.of(source))


@kernel(aten.set_.default)
def set_empty(state: State, x: Tensor) -> Tensor:
    return set_whole(state, x, cells.storage_for(cells.flat(0, x.dtype)))


@kernel(aten.record_stream.default)
def record_stream(state: State, x: Tensor, stream: object) -> None:
    """All work is in one order."""


@kernel(aten.native_batch_norm.default, aten._native_batch_norm_legit.default)
def batch_norm(
    state: State,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    if mean is None or var is None:
        op = aten._native_batch_norm_legit.no_stats
        return tuple(calls.functional(op, state, x, weight, bias, training, momentum, eps))
    if not training:
        cell_of(mean).is_weight = cell_of(var).is_weight = True
        op = aten._native_batch_norm_legit_no_training.default
        return tuple(calls.functional(op, state, x, weight, bias, mean, var, momentum, eps))
    op = aten._native_batch_norm_legit_functional.default
    arguments = x, weight, bias, mean, var, True, momentum, eps
    recipe, _ = call = state.bound(op, arguments, {})
    if recipe.refusal is not None or any(each.is_cpu for each in call.operands):
        *results, new_mean, new_var = calls.functional(op, state, *arguments)
        mean.copy_(new_mean)
        var.copy_(new_var)
        return tuple(results)
    slot = state.add(call)
    results = [*itertools.islice(state.results(recipe, slot), 3)]
    for at, old in enumerate((mean, var), 3):
        state.assign(old, slot + at, recipe.results[at][0])
    return tuple(results)


@kernel(aten._foreach_norm.Scalar)
def norms(state: State, tensors: list[Tensor], ord: float = 2, dtype: Any = None) -> list[Tensor]:
    vector = foreach.norms(state, tensors, ord) if dtype in (None, torch.float32) else None
    if vector is None:
        return [torch.linalg.vector_norm(x, ord, dtype=dtype) for x in tensors]
    return [*vector.to(dtype or tensors[0].dtype).unbind()]


@kernel(aten.stack.default)
def stack(state: State, tensors: list[Tensor], dim: int = 0) -> Tensor:
    """A vector's elements in their order, such as those norms, take one copy."""
    first, start = tensors[0], tensors[0].storage_offset()
    if dim in (0, -1) and all(
        not (x.is_cpu or x.dim() or cells.is_signed(x))
        and (cell_of(x), x.dtype, x.storage_offset()) == (cell_of(first), first.dtype, at)
        for at, x in enumerate(tensors, start)
    ):
        return first.as_strided([len(tensors)], [1]).clone()
    return calls.functional(aten.stack.default, state, tensors, dim)


@kernel(aten._amp_foreach_non_finite_check_and_unscale_.default)
def unscale(
    state: State, gradients: Sequence[Tensor], found_inf: Tensor, inverse_scale: Tensor
) -> None:
    largest = foreach.norms(state, [*gradients], math.inf)
    for each in gradients if largest is None else [largest]:
        found_inf.masked_fill_(~each.isfinite().all(), 1)
    aten._foreach_mul_(gradients, inverse_scale.reshape(()))


@kernel(aten._amp_update_scale_.default)
def update_scale(
    state: State,
    scale: Tensor,
    streak: Tensor,
    found_inf: Tensor,
    growth: float,
    backoff: float,
    interval: int,
) -> Tensor:
    failed, grown = found_inf.reshape(scale.shape) != 0, scale * growth
    grows = ~failed & (streak + 1 == interval)
    scale.copy_(
        torch.where(failed, scale * backoff, torch.where(grows & grown.isfinite(), grown, scale))
    )
    streak.copy_(torch.where(failed | grows, 0, streak + 1))
    return scale
