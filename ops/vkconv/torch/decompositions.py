"""The ops that are decomposed into simpler ones before a handler sees them."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import torch

from vkconv.torch import checks, internals, recurrent_cells, short_time, transformers, weight_norm
from vkconv.torch.internals import OpOverload
from vkconv.torch.operators import HANDLERS
from vkconv.torch.operators.resizing import RESIZES

aten = torch.ops.aten

_BESIDE_THE_CORE = """
    addmv dot embedding_dense_backward hardtanh_backward isposinf isneginf lerp
    linalg_vector_norm logaddexp masked_fill mv native_dropout_backward
    select_backward slice_backward
    dist narrow_copy binary_cross_entropy_with_logits
"""

REWRITES: dict[OpOverload, Callable[..., torch.Tensor]] = {
    aten.scaled_dot_product_attention.default: transformers.fused_attention,
    aten.stft.default: short_time.stft,
    aten.istft.default: short_time.istft,
}
"""These take the place of PyTorch's own forms, before autograd sees them."""


@functools.cache
def table() -> dict[OpOverload, Callable[..., object]]:
    more = internals.get_decompositions([getattr(aten, name) for name in _BESIDE_THE_CORE.split()])
    known = {
        **internals.core_aten_decompositions(),
        **more,
        **checks.DECOMPOSITIONS,
        **recurrent_cells.DECOMPOSITIONS,
        **transformers.DECOMPOSITIONS,
        **weight_norm.DECOMPOSITIONS,
    }
    return {op: decomposition for op, decomposition in known.items() if str(op) not in HANDLERS}


@contextlib.contextmanager
def whole_ops() -> Iterator[None]:
    """While a graph is traced, keep resizes and their gradients whole, and apply `REWRITES`.

    Whatever the table says, PyTorch would trace resizes as gathers and scatters, which are slow and
    cannot be tiled. The change is global, which is safe since Dynamo compiles one graph at a time.
    """
    keys = (torch.DispatchKey.Autograd, torch.DispatchKey.CompositeImplicitAutograd)
    packets = [getattr(aten, name) for name in RESIZES]
    gradients = [getattr(aten, f"{name}_backward").default for name in RESIZES]
    changed = [*(op for each in packets for op in (each.default, each.vec)), *gradients]
    changed += REWRITES
    before = {op: dict(op.py_kernels) for op in changed}

    def install(op: OpOverload, kernels: dict[object, object]) -> None:
        op.py_kernels = kernels
        internals.forget_dispatch(op)

    try:
        for each in packets:
            others = {key: own for key, own in before[each.default].items() if key not in keys}
            install(each.default, others)
            by_size = dict.fromkeys(keys, functools.partial(_by_size, each.default))
            install(each.vec, before[each.vec] | by_size)
        for op in gradients:
            install(op, {torch.DispatchKey.Meta: _gradient_type} | before[op])
        for op, rewrite in REWRITES.items():
            install(op, before[op] | dict.fromkeys(keys, rewrite))
        yield
    finally:
        for op, kernels in before.items():
            install(op, kernels)


def _by_size(
    resize: OpOverload, x: torch.Tensor, size: Sequence[int] | None, *rest: Sequence[float] | None
) -> torch.Tensor:
    """The overload of a resize that takes a size or factors, in terms of the plain one."""
    *align_corners, factors = rest
    output = internals.resized_size(x.size(), size, factors)
    return resize(x, output, *align_corners, *(factors or ()))


def _gradient_type(
    dy: torch.Tensor, output: Sequence[int], size: Sequence[int], *rest: object
) -> torch.Tensor:
    """The type of a resize's gradient. PyTorch's own rule cannot take symbolic sizes."""
    layout = internals.suggest_memory_format(dy)
    return torch.empty(size, dtype=dy.dtype, device=dy.device, memory_format=layout)
