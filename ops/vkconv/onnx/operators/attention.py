"""The attention operators that onnxruntime's optimizer writes. ONNX's own has a function body."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vkconv.core.tensor import Tensor
from vkconv.functional.attention import by_head, key_mask, multi_head
from vkconv.functional.shape import concat, split, stack
from vkconv.onnx.registry import operator
from vkrt import UnsupportedError


@dataclass(frozen=True)
class AttentionOptions:
    num_heads: int
    mask_filter_value: float = -10000.0
    scale: float = 0.0
    unidirectional: int = 0

    def attended(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        """A hidden key's score is only lowered."""
        lowering = None if mask is None else key_mask(mask, k, self.mask_filter_value)
        terms = [each for each in (lowering, bias) if each is not None]
        return multi_head(q, k, v, self.scale or None, terms, bool(self.unidirectional))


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
    options: AttentionOptions,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    joined = input @ weights if bias is None else input @ weights + bias
    cuts = np.cumsum(qkv_hidden_sizes[:2]).tolist() if qkv_hidden_sizes else 3
    q, k, v = (by_head(part, options.num_heads) for part in split(joined, cuts, 2))
    if past is not None:
        k, v = concat([past[0], k], 2), concat([past[1], v], 2)
    y = options.attended(q, k, v, mask_index, attention_bias)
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
    options: AttentionOptions,
) -> tuple[Tensor, ...]:
    if key is None or value is None:
        raise UnsupportedError("the query, the key and the value must be inputs of their own")
    width, heads, parts = query.shape[2], options.num_heads, []
    biases = [None] * 3 if bias is None else split(bias, [width, 2 * width])
    for x, own in zip((query, key, value), biases, strict=True):
        parts.append(x if x.ndim == 4 else by_head(x if own is None else x + own, heads))
    q, k, v = parts
    if past_key is not None and past_value is not None:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    return options.attended(q, k, v, key_padding_mask, attention_bias), k, v
