"""Ops that PyTorch would write out in many small ones, before autograd sees them.

A rewrite is plain PyTorch code, which autograd differentiates.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from vkconv.torch import internals, transformers
from vkconv.torch.device import recurrent, short_time
from vkconv.torch.internals import OpOverload

aten = torch.ops.aten

_REWRITES: dict[OpOverload, Callable[..., Any]] = {
    aten.scaled_dot_product_attention.default: transformers.fused_attention,
    aten.stft.default: short_time.stft,
    aten.istft.default: short_time.istft,
}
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
