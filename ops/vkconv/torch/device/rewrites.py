"""Ops that PyTorch would write out in many small ones, before autograd sees them.

A rewrite is plain PyTorch code, which autograd differentiates.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch

from vkconv.torch import decompositions, internals
from vkconv.torch.device import recurrent
from vkconv.torch.internals import OpOverload

aten = torch.ops.aten


def _transform(op: OpOverload, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch takes 16-bit floats only on CUDA. Here they are transformed in float32."""
    if x.is_floating_point() or x.is_complex():
        x = x.to(torch.promote_types(x.dtype, torch.float32))
    return internals.kernel_of(op, torch.DispatchKey.CompositeImplicitAutograd, x, *args, **kwargs)


_REWRITES: dict[OpOverload, Callable[..., Any]] = {**decompositions.REWRITES}
for _parts in itertools.product(["fft_", "fft_i"], ["fft", "rfft", "hfft"], ["", "2", "n"]):
    _op = getattr(aten, "".join(_parts)).default
    _REWRITES[_op] = functools.partial(_transform, _op)
for _packet in (getattr(aten, name) for name in recurrent.CELLS):
    _REWRITES[_packet.input] = functools.partial(recurrent.padded, _packet.input)
    _REWRITES[_packet.data] = functools.partial(recurrent.packed, _packet.data)


def register(library: torch.library.Library) -> None:
    for op, rewrite in _REWRITES.items():
        for key in ("AutogradPrivateUse1", "PrivateUse1"):  # The second serves `inference_mode`.
            library.impl(op, functools.partial(_plainly, rewrite), key)


def _plainly(rewrite: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with internals.without_torch_function():
        return rewrite(*args, **kwargs)
