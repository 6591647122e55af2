"""The attention operators that onnxruntime's optimizer writes. ONNX's own has a function body."""

from collections.abc import Sequence

import numpy as np

from vkconv.core.tensor import Tensor
from vkconv.functional.attention import Scoring, attended
from vkconv.functional.elementwise import where
from vkconv.functional.known import iota
from vkconv.functional.shape import concat, split, stack
from vkconv.onnx.registry import operator
from vkrt import UnsupportedError

_MASKED = -10000.0


def _by_head(x: Tensor, heads: int) -> Tensor:
    batch, tokens, width = x.shape
    return x.reshape(batch, tokens, heads, width // heads).transpose(0, 2, 1, 3)


def _attended(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    scale: float,
    masked: float,
    causal: int,
) -> Tensor:
    """From (batch, heads, tokens, width) each. A hidden key's score is only lowered."""
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    lowering = None if mask is None else where(_visible(mask, batch, keys), 0.0, masked)
    terms = [each for each in (lowering, bias) if each is not None]
    scores = Scoring(scale or None, terms, keys - queries if causal else None).scores(q, k)
    y = attended(scores, v, q.dtype).transpose(0, 2, 1, 3)
    return y.reshape(batch, queries, heads * v.shape[3])


def _visible(mask: Tensor, batch: int, keys: int) -> Tensor:
    if mask.shape in ((batch,), (2 * batch,)):  # Each sequence's end, and perhaps its start.
        end, *start = mask.reshape(-1, batch, 1, 1, 1)
        return (end > iota(keys)) & (start[0] <= iota(keys)) if start else end > iota(keys)
    if mask.ndim not in (2, 3):
        raise UnsupportedError(f"a mask must be lengths, or have 2 or 3 axes; got {mask.shape}")
    return mask.reshape(len(mask), 1, -1, mask.shape[-1]) > 0


@operator(
    "com.microsoft.Attention",
    choices={"do_rotary": [0], "past_present_share_buffer": [0]},
    outputs=2,
)
def attention(
    input: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASKED,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] | None = None,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    joined = input @ weights if bias is None else input @ weights + bias
    cuts = np.cumsum(qkv_hidden_sizes[:2]).tolist() if qkv_hidden_sizes else 3
    q, k, v = (_by_head(part, num_heads) for part in split(joined, cuts, 2))
    if past is not None:
        k, v = concat([past[0], k], 2), concat([past[1], v], 2)
    y = _attended(q, k, v, mask_index, attention_bias, scale, mask_filter_value, unidirectional)
    return (y, stack([k, v])) if k.shape == v.shape else (y,)


@operator("com.microsoft.MultiHeadAttention", outputs=3)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _MASKED,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    if key is None or value is None:
        raise UnsupportedError("the query, the key and the value must be inputs of their own")
    width, parts = query.shape[2], []
    biases = [None] * 3 if bias is None else split(bias, [width, 2 * width])
    for x, own in zip((query, key, value), biases, strict=True):
        parts.append(x if x.ndim == 4 else _by_head(x if own is None else x + own, num_heads))
    q, k, v = parts
    if past_key is not None and past_value is not None:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    y = _attended(
        q, k, v, key_padding_mask, attention_bias, scale, mask_filter_value, unidirectional
    )
    return y, k, v
