"""Attention, which PyTorch has as fused ops for its CPU. Scores are float32."""

import math
from typing import Any

import numpy as np

from vkconv.compiler.apply import apply
from vkconv.core.dtypes import FLOAT32, INT32
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.functional import reduce
from vkconv.functional.elementwise import evaluate, exp, log, where
from vkconv.ir.elementwise import call
from vkconv.ir.matmul import Matmul
from vkconv.torch.operands import expanded, swapped
from vkconv.torch.registry import handles, require


def _product(a: Any, b: Any) -> Tensor:
    return apply("attention", Matmul(dtype=FLOAT32), {"x": a, "w": b})


def _for_each_head(x: Any, heads: int) -> Any:
    """Keys and values may have fewer heads than the queries."""
    batch, groups, *rest = x.shape
    repeated = expanded(x.reshape(batch, groups, 1, *rest), (batch, groups, heads // groups, *rest))
    return x if groups == heads else repeated.reshape(batch, heads, *rest)


def _for_each_group(dx: Tensor, groups: int) -> Tensor:
    batch, heads, *rest = dx.shape
    return dx if groups == heads else reduce.sum(dx.reshape(batch, groups, -1, *rest), 2)


def _scores(q: Any, k: Any, is_causal: bool, mask: Any, scale: float | None) -> Tensor:
    scores = _product(q, swapped(_for_each_head(k, q.shape[1]))) * _scale(q, scale)
    if is_causal:
        queries, keys = (np.arange(n) for n in scores.shape[-2:])
        places = constant(queries[:, None], INT32), constant(keys, INT32)
        scores = evaluate(
            "mask", call("where", call("less", "b", "c"), -math.inf, "a"), scores, *places
        )
    return scores if mask is None else scores + mask


def _scale(q: Any, scale: float | None) -> float:
    return 1 / math.sqrt(q.shape[-1]) if scale is None else scale


@handles("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    q: Any, k: Any, v: Any, dropout: float, is_causal: bool, attn_mask: Any, scale: float | None
) -> tuple[Tensor, Tensor]:
    """With the logarithm of each row's total. A row that is all masked gives zeros."""
    require(not dropout, "dropout")
    scores = _scores(q, k, is_causal, attn_mask, scale)
    y = _product(reduce.softmax(scores), _for_each_head(v, q.shape[1]))
    peak = reduce.max(scores, -1, keepdims=True)
    total = peak + log(reduce.sum(exp(scores - peak), -1, keepdims=True))
    if attn_mask is not None:
        y, total = (where(peak <= -math.inf, 0.0, each) for each in (y, total))
    return y, total.reshape(total.shape[:-1])


@handles("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    dy: Any,
    q: Any,
    k: Any,
    v: Any,
    y: Any,
    total: Any,
    dropout: float,
    is_causal: bool,
    attn_mask: Any,
    scale: float | None,
) -> list[Tensor]:
    require(not dropout, "dropout")
    keys, values = (_for_each_head(each, q.shape[1]) for each in (k, v))
    shares = exp(_scores(q, k, is_causal, attn_mask, scale) - total.reshape(*total.shape, 1))
    products = evaluate("attention", call("mul", "a", "b"), dy, y, dtype=FLOAT32)
    d_shares = _product(dy, swapped(values)) - reduce.sum(products, -1, keepdims=True)
    d_scores = shares * d_shares * _scale(q, scale)
    dk, dv = _product(swapped(d_scores), q), _product(swapped(shares), dy)
    return [_product(d_scores, keys), *(_for_each_group(each, k.shape[1]) for each in (dk, dv))]
