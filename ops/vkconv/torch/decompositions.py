"""Which ops PyTorch writes out in simpler ones, before we see them."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format

from vkconv.torch import transformers, weight_norm
from vkconv.torch.operators import HANDLERS
from vkconv.torch.operators.resizing import RESIZES

aten = torch.ops.aten

_BESIDE_THE_CORE = """
    addmv dot embedding_dense_backward hardtanh_backward isposinf isneginf lerp
    linalg_vector_norm logaddexp masked_fill mv native_dropout_backward native_group_norm_backward
    native_layer_norm_backward select_backward slice_backward unfold_backward
    dist narrow_copy binary_cross_entropy_with_logits
"""


@functools.cache
def table() -> dict[Any, Callable[..., Any]]:
    more = get_decompositions([getattr(aten, name) for name in _BESIDE_THE_CORE.split()])
    known = {
        **core_aten_decompositions(),
        **more,
        **transformers.DECOMPOSITIONS,
        **weight_norm.DECOMPOSITIONS,
    }
    return {op: decomposition for op, decomposition in known.items() if str(op) not in HANDLERS}


@contextlib.contextmanager
def whole_resizes() -> Iterator[None]:
    """Whatever the table says, PyTorch traces a resize as a gather and its gradient as a scatter.
    Those would be slow, and could not be tiled. Dynamo compiles one graph at a time.
    """
    keys = (torch.DispatchKey.Autograd, torch.DispatchKey.CompositeImplicitAutograd)
    packets = [getattr(aten, name) for name in RESIZES]
    gradients = [getattr(aten, f"{name}_backward").default for name in RESIZES]
    changed = [*(op for each in packets for op in (each.default, each.vec)), *gradients]
    before = {op: dict(op.py_kernels) for op in changed}

    def install(op: Any, kernels: dict[Any, Any]) -> None:
        op.py_kernels = kernels
        op._dispatch_cache.clear()  # noqa: SLF001 (PyTorch has no other way)

    try:
        for each in packets:
            others = {key: own for key, own in before[each.default].items() if key not in keys}
            install(each.default, others)
            by_size = dict.fromkeys(keys, functools.partial(_by_size, each.default))
            install(each.vec, before[each.vec] | by_size)
        for op in gradients:
            install(op, {torch.DispatchKey.Meta: _gradient_type} | before[op])
        yield
    finally:
        for op, kernels in before.items():
            install(op, kernels)


def _by_size(resize: Any, x: torch.Tensor, size: Sequence[int] | None, *rest: Any) -> Any:
    *align_corners, factors = rest
    output = upsample_compute_output_size(x.size(), size, factors)
    return resize(x, output, *align_corners, *(factors or ()))


def _gradient_type(dy: torch.Tensor, output: Any, size: Sequence[int], *rest: Any) -> Any:
    """PyTorch's own rule cannot take symbolic sizes."""
    layout = suggest_memory_format(dy)
    return torch.empty(size, dtype=dy.dtype, device=dy.device, memory_format=layout)
