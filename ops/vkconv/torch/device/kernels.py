"""What PyTorch's dispatcher calls for a tensor on the device."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch

import vkrt
from vkconv.torch import decompositions, internals
from vkconv.torch.device import (
    calls,
    cells,
    composites,
    counted,  # noqa: F401 (it adds to `composites.KERNELS`)
    foreach,
    forms,
    on_cpu,
    optimizers,  # noqa: F401 (so does this)
    recurrent,
    rewrites,
    shared_norms,  # noqa: F401 (and this)
    suppression,
    variants,
)
from vkconv.torch.device.record import note_weight
from vkconv.torch.device.state import State, out_of_memory
from vkconv.torch.internals import OpOverload
from vkconv.torch.operators import HANDLERS

aten = torch.ops.aten

Kernel: TypeAlias = Callable[..., Any]

_VIEWS = "as_strided view _reshape_alias unfold view_as_real view_as_complex is_set_to"
"""The CPU's kernels for these only look at shapes and strides."""
_LEFT_TO_PYTORCH = (
    "empty",
    "new_empty",
    "sym_",
    "_unsafe_view",
    "unsafe_",
    "lift_fresh",
    "_assert",
    "as_strided_scatter",
)
"""These allocate or take views. PyTorch's own kernels lead to ours."""
_ABSENT = {"Sparse": "sparse", "SparseCsr": "sparse", "Quantized": "quantized"}


def register(state: State) -> list[torch.library.Library]:
    """The kernels last while the libraries do."""
    own, rest = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    kernels: dict[OpOverload, Kernel] = {op: _kernel_for(op) for op in _on_the_device()}
    kernels |= {op: functools.partial(foreach.run, op) for op in foreach.ops()}
    kernels |= composites.KERNELS
    for op, kernel in kernels.items():
        own.impl(op, _entry(state, kernel), "PrivateUse1")
    for name in _VIEWS.split():
        own.impl(op := getattr(aten, name).default, functools.partial(_view, op), "PrivateUse1")
    rewrites.register(own)
    rest.fallback(_entry(state, _any_other), "PrivateUse1")
    for key, kind in _ABSENT.items():
        rest.fallback(functools.partial(on_cpu.refuse, kind), f"{key}PrivateUse1")
    return [own, rest, recurrent.define_layer()]


def _entry(state: State, kernel: Kernel) -> Kernel:
    lock, plain = state.lock, internals.without_torch_function

    def entry(*args: Any, **kwargs: Any) -> Any:
        try:
            with lock, plain():
                return kernel(state, *args, **kwargs)
        except vkrt.OutOfMemoryError as error:  # A transfer takes memory outside any record.
            raise out_of_memory(error) from None

    return entry


def _on_the_device() -> Iterator[OpOverload]:
    """The ops that have a handler or a decomposition, and their forms that work in place."""
    names = [name.split(".")[1:] for name in HANDLERS if name.startswith("aten.")]
    handled = [getattr(getattr(aten, packet), overload) for packet, overload in names]
    for op in {*handled, *decompositions.table(), *forms.FORMS}:
        if not isinstance(op, OpOverload) or op.namespace != "aten" or variants.outs_of(op):
            continue
        packet = getattr(aten, f"{op.overloadpacket.__name__}_", None)
        in_place = [getattr(packet, name) for name in packet.overloads()] if packet else []
        for own in (op, *[each for each in in_place if variants.of_in_place(each) is op]):
            is_ours = not (own.is_view or own.__name__.startswith(_LEFT_TO_PYTORCH))
            if is_ours and internals.is_a_backends(own):
                yield own


def _any_other(state: State, op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    return _kernel_for(op)(state, *args, **kwargs)


@functools.cache
def _kernel_for(op: OpOverload) -> Kernel:
    if op.name() == "torchvision::nms":  # The op exists only once that library is imported.
        return functools.partial(suppression.nms, op)
    if plain := variants.of_in_place(op):
        return functools.partial(calls.in_place, op, plain)
    if plain := variants.of_out(op):
        return functools.partial(calls.with_out, op, plain)
    if variants.outs_of(op):
        return lambda state, *args, **kwargs: on_cpu.run(state, op, args, kwargs)
    return functools.partial(calls.functional, op)


def _view(op: OpOverload, tensor: torch.Tensor, *args: Any) -> Any:
    with internals.without_torch_function():
        if isinstance(tensor, torch.nn.Parameter):
            note_weight(tensor, cells.cell_of(tensor))
        return op.redispatch(cells.ON_CPU, tensor, *args)
