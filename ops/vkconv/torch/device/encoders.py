"""`nn.TransformerEncoder` with a padding mask, in inference.

PyTorch would make a nested tensor of the batch. Here it stays dense, and the layers get the mask.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from vkconv.torch import internals
from vkconv.torch.device.composites import kernel
from vkconv.torch.device.patching import is_ours, wrap
from vkconv.torch.device.state import State


@dataclass(frozen=True)
class _PaddedBatch:
    """It stands for the nested tensor."""

    values: Tensor
    is_padding: Tensor

    def to_padded_tensor(self, padding: float, size: object) -> Tensor:
        return self.values.masked_fill(self.is_padding[..., None], padding)


def register() -> None:
    wrap(*internals.patched("nest"))(_nested)
    nn.TransformerEncoderLayer.__call__ = _call_layer


def _nested(original: Callable[..., Any], x: Tensor, mask: Tensor, **options: Any) -> Any:
    return _PaddedBatch(x, ~mask) if is_ours(x.device) else original(x, mask, **options)


def _call_layer(layer: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if not (args and isinstance(batch := args[0], _PaddedBatch)):
        return nn.Module.__call__(layer, *args, **kwargs)
    kwargs["src_key_padding_mask"] = batch.is_padding
    return _PaddedBatch(nn.Module.__call__(layer, batch.values, **kwargs), batch.is_padding)


@kernel(torch.ops.aten._nested_tensor_from_mask_left_aligned.default)  # noqa: SLF001
def _is_left_aligned(state: State, x: Tensor, mask: Tensor) -> bool:
    host = state.read(mask)
    return not (host[:, 1:] & ~host[:, :-1]).any()
