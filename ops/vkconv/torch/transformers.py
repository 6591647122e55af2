"""The fused ops that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` call in inference,
written out. PyTorch has no decompositions of them.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear

_KEY_PADDING = 1  # The `mask_type` of a mask that is (batch, keys). The others broadcast.


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    projections = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (linear(*each).unflatten(2, (heads, -1)).transpose(1, 2) for each in projections)
    scores = q @ k.mT / math.sqrt(width // heads)
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _KEY_PADDING and mask.dim() == 2 else mask
        scores = scores.masked_fill(hidden.bool(), -math.inf)
    shares = scores.softmax(-1)
    y = linear((shares @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return y, y.new_empty(0)
    return y, shares.mean(1) if average_weights else shares


def encoder_layer(x: Tensor, width: int, heads: int, *rest: Any, **masking: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps) = rest[:4], rest[4:7]
    first_norm, second_norm, widen, narrow = (rest[at : at + 2] for at in (7, 9, 11, 13))
    masking |= zip(("mask", "mask_type"), rest[15:], strict=False)

    def attend(x: Tensor) -> Tensor:
        return multi_head_attention(x, x, x, width, heads, *projections, **masking)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return linear((gelu if use_gelu else torch.relu)(linear(x, *widen)), *narrow)

    for block, (weight, bias) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + block(layer_norm(x, [width], weight, bias, eps))
        else:
            x = layer_norm(x + block(x), [width], weight, bias, eps)
    return x


DECOMPOSITIONS = {
    torch.ops.aten._native_multi_head_attention.default: multi_head_attention,  # noqa: SLF001
    torch.ops.aten._transformer_encoder_layer_fwd.default: encoder_layer,  # noqa: SLF001
}
