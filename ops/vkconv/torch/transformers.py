"""The fused ops that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` call in inference,
written out. PyTorch has no decompositions of them. And attention, in the form that PyTorch fuses.
"""

import functools
import math
from typing import Any

import torch
from torch import DispatchKey, Tensor
from torch.nn.attention import SDPBackend
from torch.nn.functional import gelu, layer_norm, linear, pad

from vkconv.torch.internals import kernel_of

aten = torch.ops.aten

_CHOICE, _FLASH = aten._fused_sdp_choice.default, int(SDPBackend.FLASH_ATTENTION)  # noqa: SLF001
_FUSED = aten._scaled_dot_product_flash_attention_for_cpu.default  # noqa: SLF001
_KEY_PADDING = 1  # The `mask_type` of a mask that is (batch, keys). The others broadcast.


def fused_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch writes the scores out unless all operands have 4 axes, one batch and one width, and
    its backward pass then keeps them. So they are given that form.

    That form's gradients are wrong for a query whose keys are all lowered by a number like 1e9,
    which swallows the logarithm of their count. So training with a mask of floats is left alone.
    """
    attend = functools.partial(
        _as_on_the_cpu, dropout_p=dropout_p, is_causal=is_causal, enable_gqa=enable_gqa
    )
    masks = [] if attn_mask is None else [attn_mask]
    is_fused = all(x.dim() == 4 and x.stride(-1) == 1 for x in (q, k, v))
    is_fused = is_fused and q.shape[::3] == k.shape[::3] == v.shape[::3]
    is_fused = is_fused and (enable_gqa or q.shape[1] == k.shape[1] == v.shape[1])
    is_fused = is_fused and all(m.dim() in (2, 4) for m in masks)
    trains = torch.is_grad_enabled() and any(x.requires_grad for x in (q, k, v))
    may_swallow = trains and any(m.is_floating_point() for m in masks)
    is_odd = min(q.dim(), k.dim(), v.dim()) < 2 or not q.shape[-1] or q.shape[-1] != k.shape[-1]
    if dropout_p or is_odd or is_fused or may_swallow:
        return attend(q, k, v, attn_mask, scale=scale)

    batch = torch.broadcast_shapes(*(x.shape[: -3 if enable_gqa else -2] for x in (q, k, v)))
    result = (*batch, *q.shape[-3 if enable_gqa else -2 : -1], v.shape[-1])
    outer, width = result[:-3], max(q.shape[-1], v.shape[-1])

    def with_one_batch(x: Tensor) -> Tensor:
        return x.expand(*outer, *x.shape[-3:]).reshape(math.prod(outer), *x.shape[-3:])

    def widened(x: Tensor) -> Tensor:
        x = x if enable_gqa else x.expand(*batch or (1,), -1, -1)
        x = pad(x, (0, width - x.shape[-1])) if x.shape[-1] < width else x
        return with_one_batch(x if x.stride(-1) == 1 else x.contiguous())

    masks = [with_one_batch(m) if m.dim() > 3 else m[(None,) * (4 - m.dim())] for m in masks]
    y = attend(
        *map(widened, (q, k, v)), *masks, scale=q.shape[-1] ** -0.5 if scale is None else scale
    )
    return y[..., : v.shape[-1]].reshape(result).contiguous()


def _as_on_the_cpu(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, **options: Any
) -> Tensor:
    """PyTorch's own rule, which fuses nothing for a device that it does not know."""
    fits = q.dtype == k.dtype == v.dtype and not q.is_cpu
    fits = fits and (mask is None or mask.dtype in (torch.bool, torch.float32, q.dtype))
    if fits and kernel_of(_CHOICE, DispatchKey.CPU, q, k, v, mask, **options) == _FLASH:
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.where(mask, q.new_zeros(()), -math.inf)
        return _FUSED(q, k, v, 0.0, options["is_causal"], attn_mask=mask, scale=options["scale"])[0]
    whole = aten.scaled_dot_product_attention.default
    return kernel_of(whole, DispatchKey.CompositeImplicitAutograd, q, k, v, mask, **options)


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
    aten._native_multi_head_attention.default: multi_head_attention,  # noqa: SLF001
    aten._transformer_encoder_layer_fwd.default: encoder_layer,  # noqa: SLF001
}
