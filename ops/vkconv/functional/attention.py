"""Scaled dot-product attention, as two products around a softmax. Scores are float32.

In a compiled function, a pass does large ones a few queries at a time.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import BOOL, FLOAT32, INT32, Dtype, Shape
from vkconv.core.operands import constant, operand
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import evaluate, function, where
from vkconv.functional.known import iota
from vkconv.functional.operands import floats
from vkconv.functional.reduce import reduced
from vkconv.functional.shape import expand
from vkconv.ir.chain import call
from vkconv.ir.elementwise import broadcast
from vkconv.ir.matmul import Matmul
from vkconv.ir.reduce import Softmax
from vkrt import UnsupportedError


class Scoring(NamedTuple):
    """How the products of queries and keys become scores."""

    scale: float | None = None
    """None stands for 1 / sqrt(width)."""
    masks: Sequence[Tensor] = ()
    """Floats are added. Bools say which keys a query may see."""
    lead: int | None = None
    """If it is causal, query i sees the keys up to i + lead."""

    def factor(self, q: Tensor) -> float:
        return 1 / math.sqrt(max(q.shape[-1], 1)) if self.scale is None else self.scale

    def scores(self, q: Tensor, k: Tensor) -> Tensor:
        scores = _product(q, _for_each_head(k, q).mT) * self.factor(q)
        for mask in self.masks:
            scores = where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + mask
        if self.lead is None:
            return scores
        queries, keys = (np.arange(size) for size in scores.shape[-2:])
        places = constant(queries[:, None] + self.lead, INT32), constant(keys, INT32)
        if len(self.masks) > 1:  # The chain has room for only one more operand.
            return where(places[0] >= places[1], scores, -math.inf)
        causal = call("where", call("less", "b", "c"), -math.inf, "a")
        return evaluate("mask", causal, scores, *places)


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """softmax(scale · q kᵀ + mask) v, for q (..., H, L, E), k (..., G, S, E) and v (..., G, S, F).

    G divides H, and each of its heads serves H / G neighbouring heads of q. A mask broadcasts to
    (..., H, L, S): floats are added, and bools say which keys take part. With `causal`, query i
    sees the keys up to i. A query that sees no key gives zeros. `scale` defaults to 1 / sqrt(E).
    """
    op = "attention"
    queries, keys, values = floats(q, op, "q"), floats(k, op, "k"), floats(v, op, "v")
    shape = _shape_of_scores(queries, keys, values)
    masks = [] if mask is None else [operand(mask, op, "mask")]
    for each in masks:
        if each.dtype.kind in "iu":  # Ones and zeros could be meant either way.
            raise TypeError(f"{op}: mask must hold bools or floats, got {each.dtype}")
        pairs = zip(each.shape[::-1], shape[::-1], strict=False)
        if each.ndim > len(shape) or any(own not in (1, size) for own, size in pairs):
            raise ValueError(f"{op}: mask must broadcast to the scores {shape}, got {each.shape}")
    scale = None if scale is None else parsing.number(op, "scale", scale)
    scoring = Scoring(scale, masks, 0 if parsing.flag(op, "causal", causal) else None)
    scores = scoring.scores(queries, keys)
    y = attended(scores, values, queries.dtype)
    return _unless_masked(y, _peaks(scores)) if masks else y


def attended(scores: Tensor, v: Tensor, dtype: Dtype) -> Tensor:
    """The values, weighted by the scores' softmax. A row that is masked whole gives NaN."""
    shares = apply("softmax", Softmax(scores.ndim - 1, dtype=dtype), {"x": scores})
    return _product(shares, _for_each_head(v, scores), dtype)


def by_head(x: Tensor, heads: int) -> Tensor:
    """(batch, tokens, heads · width) as (batch, heads, tokens, width)."""
    batch, tokens, width = x.shape
    return x.reshape(batch, tokens, heads, width // heads).transpose(0, 2, 1, 3)


def multi_head(
    q: Tensor, k: Tensor, v: Tensor, scale: float | None, masks: Sequence[Tensor], causal: bool
) -> Tensor:
    """Attention with its heads joined again. If it is causal, the last query sees all keys."""
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    scores = Scoring(scale, masks, keys - queries if causal else None).scores(q, k)
    y = attended(scores, v, q.dtype).transpose(0, 2, 1, 3)
    return y.reshape(batch, queries, heads * v.shape[3])


def key_mask(mask: Tensor, k: Tensor, hidden: float) -> Tensor:
    """A term for the scores, which is `hidden` for the keys that a mask of integers hides."""
    batch, _, keys, _ = k.shape
    if mask.shape in ((batch,), (2 * batch,)):  # Each sequence's end, and perhaps its start.
        end, *start = mask.reshape(-1, batch, 1, 1, 1)
        visible = (end > iota(keys)) & (start[0] <= iota(keys)) if start else end > iota(keys)
    elif mask.ndim in (2, 3):
        visible = mask.reshape(len(mask), 1, -1, mask.shape[-1]) > 0
    else:
        raise UnsupportedError(f"a mask must be lengths, or have 2 or 3 axes; got {mask.shape}")
    return where(visible, 0.0, hidden)


def with_log_totals(q: Tensor, k: Tensor, v: Tensor, scoring: Scoring) -> tuple[Tensor, Tensor]:
    """Attention, and for its gradients the logsumexp of each row of the scores."""
    scores = scoring.scores(q, k)
    y, peaks = attended(scores, v, q.dtype), _peaks(scores)
    totals = peaks + function("log", function("exp", scores - peaks).sum(-1, keepdims=True))
    if scoring.masks:
        y, totals = _unless_masked(y, peaks), _unless_masked(totals, peaks)
    return y, totals.reshape(totals.shape[:-1])


def gradients(
    dy: Tensor, q: Tensor, k: Tensor, v: Tensor, y: Tensor, log_totals: Tensor, scoring: Scoring
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of q, k and v, in float32."""
    keys, values = _for_each_head(k, q), _for_each_head(v, q)
    shares = function("exp", scoring.scores(q, k) - log_totals.reshape(*log_totals.shape, 1))
    along_y = function("mul", dy, y, dtype=FLOAT32).sum(-1, keepdims=True)
    d_scores = shares * (_product(dy, values.mT) - along_y) * scoring.factor(q)
    dk, dv = _product(d_scores.mT, q), _product(shares.mT, dy)
    return _product(d_scores, keys), _for_each_group(dk, k), _for_each_group(dv, v)


def _shape_of_scores(q: Tensor, k: Tensor, v: Tensor) -> Shape:
    problem = ValueError(
        "attention: expected q (..., H, L, E), k (..., G, S, E) and v (..., G, S, F), where G "
        f"divides H; got {q.shape}, {k.shape} and {v.shape}"
    )
    if min(q.ndim, k.ndim, v.ndim) < 2 or (q.shape[-1], v.shape[-2]) != k.shape[:-3:-1]:
        raise problem
    batches = [(*x.shape[:-3], 1) if _repeats(x, q) > 1 else x.shape[:-2] for x in (q, k, v)]
    try:
        broadcast(batches)
    except ValueError:
        raise problem from None
    return (*broadcast(batches[:2]), q.shape[-2], k.shape[-2])


def _product(a: Tensor, b: Tensor, dtype: Dtype = FLOAT32) -> Tensor:
    return apply("attention", Matmul(dtype=dtype), {"x": a, "w": b})


def _peaks(scores: Tensor) -> Tensor:
    return reduced("max", scores, "max", (scores.ndim - 1,), True)


def _unless_masked(y: Tensor, peaks: Tensor) -> Tensor:
    return evaluate(
        "mask", call("where", call("equal", "b", -math.inf), 0.0, "a"), y, peaks, dtype=y.dtype
    )


def _repeats(x: Tensor, q: Tensor) -> int:
    """How many of the queries' heads share each head of the keys or the values."""
    if min(x.ndim, q.ndim) < 3 or not 0 < x.shape[-3] < q.shape[-3] or q.shape[-3] % x.shape[-3]:
        return 1
    return q.shape[-3] // x.shape[-3]


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    if (repeats := _repeats(x, q)) == 1:
        return x
    *batch, groups, tokens, width = x.shape
    apart = x.reshape(*batch, groups, 1, tokens, width)
    repeated = expand(apart, (*batch, groups, repeats, tokens, width))
    return repeated.reshape(*batch, groups * repeats, tokens, width)


def _for_each_group(dx: Tensor, x: Tensor) -> Tensor:
    if (repeats := _repeats(x, dx)) == 1:
        return dx
    return dx.reshape(*dx.shape[:-3], x.shape[-3], repeats, *dx.shape[-2:]).sum(-3)
