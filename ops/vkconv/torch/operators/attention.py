"""Attention, which PyTorch has as fused ops for its CPU."""

from vkconv.core.tensor import Tensor
from vkconv.functional.attention import Scoring, attended, gradients
from vkconv.torch.registry import handles, require


def _scoring(dropout: float, is_causal: bool, mask: Tensor | None, scale: float | None) -> Scoring:
    require(not dropout, "dropout")
    return Scoring(scale, () if mask is None else (mask,), 0 if is_causal else None)


@handles("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, ...]:
    scoring, masks = _scoring(dropout, is_causal, attn_mask, scale), attn_mask is not None
    y, totals = attended(q, k, v, scoring, zeros_if_masked=masks, keeps_totals=True)
    return y, totals[..., 0]


@handles("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    dy: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    y: Tensor,
    log_totals: Tensor,
    dropout: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, ...]:
    scoring = _scoring(dropout, is_causal, attn_mask, scale)
    return tuple(gradients(dy, q, k, v, y, log_totals[..., None], scoring))
