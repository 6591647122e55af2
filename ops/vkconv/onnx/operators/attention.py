"""ONNX's attention operator, and those that onnxruntime's optimizer writes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vkconv.core.dtypes import BOOL, FLOAT16, FLOAT32
from vkconv.core.tensor import Tensor
from vkconv.functional.attention import (
    Scoring,
    attended,
    by_head,
    for_each_head,
    joined_heads,
    key_mask,
)
from vkconv.functional.elementwise import where
from vkconv.functional.known import filled, iota
from vkconv.functional.norms import softmax
from vkconv.functional.operands import as_type
from vkconv.functional.shape import concat, split, stack
from vkconv.functional.transcendental import tanh
from vkconv.onnx.registry import operator
from vkrt import UnsupportedError


@dataclass(frozen=True)
class VisibleKeys:
    """Which keys a query sees, by its place among them. A window of −1 has no end."""

    is_causal: int = 0
    left_window_size: int = -1
    right_window_size: int = -1

    def scoring(self, queries: int, keys: int, past: int, lengths: Tensor | None) -> Scoring:
        """With `lengths`, each item's queries are the last of its own keys."""
        if min(self.left_window_size, self.right_window_size) < -1:
            raise ValueError("a window's size must be -1 or more")
        ahead = 0 if self.is_causal else self.right_window_size
        ends = None if lengths is None else lengths.reshape(-1, 1, 1, 1)
        places = iota(queries, 1) + (past if ends is None else ends - queries)
        masks = []
        if self.left_window_size >= 0:
            masks.append(places - self.left_window_size <= iota(keys))
        if ends is None:
            return Scoring(None, masks, past + ahead if ahead >= 0 else None)
        last = ends - 1 if ahead < 0 else where(places + ahead < ends, places + ahead, ends - 1)
        return Scoring(None, [*masks, last >= iota(keys)])


@operator("Attention", choices={"qk_matmul_output_mode": range(4)}, outputs=4)
def standard_attention(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    outputs: int,
    visible: VisibleKeys,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
) -> tuple[Tensor, ...]:
    """The softmax is never less precise than float32."""
    pairs = (Q, q_num_heads), (K, kv_num_heads), (V, kv_num_heads)
    q, k, v = (by_head(x, heads) if x.ndim == 3 else x for x, heads in pairs)
    if past_key is not None and past_value is not None:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    keys, past = k.shape[2], 0 if past_key is None else past_key.shape[2]
    scoring = visible.scoring(q.shape[2], keys, past, nonpad_kv_seqlen)._replace(scale=scale)
    if attn_mask is not None:
        scoring = scoring._replace(masks=[_for_all_keys(attn_mask, keys), *scoring.masks])
    if outputs < 4 and not softcap:
        y, stages = attended(q, k, v, scoring, zeros_if_masked=bool(scoring.masks))[0], []
    else:
        stages = _stages_of_scores(q, k, scoring, softcap)
        y = as_type(stages[-1], q.dtype) @ for_each_head(v, q.shape[1])
    shown = [as_type(stages[qk_matmul_output_mode], q.dtype)] if outputs == 4 else []
    return joined_heads(y) if Q.ndim == 3 else y, k, v, *shown


def _for_all_keys(mask: Tensor, keys: int) -> Tensor:
    """A mask that is too short hides the keys past its end."""
    mask = as_type(mask, FLOAT32) if mask.dtype.kind in "iu" else mask
    if not mask.ndim or mask.shape[-1] >= keys:
        return mask
    hidden = False if mask.dtype == BOOL else -math.inf
    return concat([mask, filled([*mask.shape[:-1], keys - mask.shape[-1]], hidden, mask.dtype)], -1)


def _stages_of_scores(q: Tensor, k: Tensor, scoring: Scoring, softcap: float) -> list[Tensor]:
    """The scores as they are scaled, capped, masked and normalized."""
    wide = as_type(q, FLOAT32) if q.dtype == FLOAT16 else q
    scaled = wide @ for_each_head(k, q.shape[1]).mT * scoring.factor(q)
    capped = tanh(scaled / softcap) * softcap if softcap else scaled
    masked = scoring.written_out(capped)
    sees_none = masked.max(-1, keepdims=True) == -math.inf
    return [scaled, capped, masked, where(sees_none, 0.0, softmax(masked, -1))]


@dataclass(frozen=True)
class AttentionOptions:
    num_heads: int
    mask_filter_value: float = -10000.0
    scale: float = 0.0
    unidirectional: int = 0

    def attended(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        """A hidden key's score is only lowered. If it is causal, the last query sees all keys."""
        lowering = None if mask is None else key_mask(mask, k, self.mask_filter_value)
        terms = [each for each in (lowering, bias) if each is not None]
        lead = k.shape[2] - q.shape[2] if self.unidirectional else None
        return joined_heads(attended(q, k, v, Scoring(self.scale or None, terms, lead))[0])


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
