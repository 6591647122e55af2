"""Scaled dot-product attention, and its gradients."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import ArrayLike

from vkconv.compiler.apply import apply, apply_all
from vkconv.core import parsing
from vkconv.core.dtypes import BOOL, FLOAT32, Shape
from vkconv.core.operands import operand
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import function, where
from vkconv.functional.known import iota
from vkconv.functional.operands import floats
from vkconv.functional.shape import expand
from vkconv.ir.attention import MASKS, Attention, AttentionGradient
from vkconv.ir.elementwise import broadcast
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

    def written_out(self, scores: Tensor) -> Tensor:
        """Scaled scores with the masks and causality, for a caller that needs to see them."""
        queries, keys = scores.shape[-2:]
        causal = [] if self.lead is None else [iota(queries, 1) + self.lead >= iota(keys)]
        for mask in (*self.masks, *causal):
            scores = where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + mask
        return scores


class _Groups:
    """The axis of heads as two: the groups, and the heads that share a group's keys and values."""

    def __init__(self, q: Tensor, k: Tensor, v: Tensor, masks: Sequence[Tensor]) -> None:
        counts = {x.shape[-3] for x in (k, v) if _repeats(x, q) > 1}
        self._count = math.lcm(*counts) if counts else None
        given = {"x": q, "k": k, "v": v} | dict(zip(MASKS[: len(masks)], masks, strict=True))
        self._heads = q.shape[-3] if counts else None
        self.operands = {role: self.apart(x) for role, x in given.items()}

    def apart(self, x: Tensor) -> Tensor:
        if self._count is None or x.ndim < 3:
            return x
        if 1 < x.shape[-3] < self._count:  # The keys and the values are grouped differently.
            x = for_each_head(x, self._count)
        count = min(self._count, x.shape[-3])
        return x.reshape(*x.shape[:-3], count, x.shape[-3] // count, *x.shape[-2:])

    def joined(self, y: Tensor) -> Tensor:
        return y if self._heads is None else y.reshape(*y.shape[:-4], self._heads, *y.shape[-2:])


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
    return attended(queries, keys, values, scoring, zeros_if_masked=bool(masks))[0]


def attended(q: Tensor, k: Tensor, v: Tensor, scoring: Scoring, **options: bool) -> list[Tensor]:
    """The results of the op `Attention`, whose fields the options are."""
    groups = _Groups(q, k, v, scoring.masks)
    op = Attention(scale=scoring.factor(q), lead=scoring.lead, **options)  # type: ignore[arg-type]
    return [*map(groups.joined, apply_all("attention", op, groups.operands))]


def gradients(
    dy: Tensor, q: Tensor, k: Tensor, v: Tensor, y: Tensor, totals: Tensor, scoring: Scoring
) -> list[Tensor]:
    """The gradients of q, k and v, in float32. `totals` is the second result of `attended`."""
    groups, scale = _Groups(q, k, v, scoring.masks), scoring.factor(q)
    along = function("mul", dy, y, dtype=FLOAT32).sum(-1, keepdims=True)
    given = {"dy": dy, "totals": totals, "along": along}
    operands = groups.operands | {role: groups.apart(x) for role, x in given.items()}
    ops = [AttentionGradient(scale=scale, lead=scoring.lead, of=role) for role in ("x", "k", "v")]
    found = [groups.joined(apply("attention_gradient", op, operands)) for op in ops]
    return [*map(_for_each_group, found, (q, k, v))]


def by_head(x: Tensor, heads: int) -> Tensor:
    """(batch, tokens, heads · width) as (batch, heads, tokens, width)."""
    batch, tokens, width = x.shape
    return x.reshape(batch, tokens, heads, width // heads).transpose(0, 2, 1, 3)


def joined_heads(y: Tensor) -> Tensor:
    """The inverse of `by_head`."""
    batch, heads, tokens, width = y.shape
    return y.transpose(0, 2, 1, 3).reshape(batch, tokens, heads * width)


def for_each_head(x: Tensor, heads: int) -> Tensor:
    """Grouped keys or values, repeated for the heads of each group."""
    *batch, groups, tokens, width = x.shape
    apart = x.reshape(*batch, groups, 1, tokens, width)
    repeated = expand(apart, (*batch, groups, heads // groups, tokens, width))
    return repeated.reshape(*batch, heads, tokens, width)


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


def _shape_of_scores(q: Tensor, k: Tensor, v: Tensor) -> Shape:
    def problem() -> ValueError:
        return ValueError(
            "attention: expected q (..., H, L, E), k (..., G, S, E) and v (..., G, S, F), where G "
            f"divides H; got {q.shape}, {k.shape} and {v.shape}"
        )

    if min(q.ndim, k.ndim, v.ndim) < 2 or (q.shape[-1], v.shape[-2]) != k.shape[:-3:-1]:
        raise problem()
    batches = [(*x.shape[:-3], 1) if _repeats(x, q) > 1 else x.shape[:-2] for x in (q, k, v)]
    try:
        broadcast(batches)
    except ValueError:
        raise problem() from None
    return (*broadcast(batches[:2]), q.shape[-2], k.shape[-2])


def _repeats(x: Tensor, q: Tensor) -> int:
    """How many of the queries' heads share each head of the keys or the values."""
    if min(x.ndim, q.ndim) < 3 or not 0 < x.shape[-3] < q.shape[-3] or q.shape[-3] % x.shape[-3]:
        return 1
    return q.shape[-3] // x.shape[-3]


def _for_each_group(dx: Tensor, x: Tensor) -> Tensor:
    if (repeats := _repeats(x, dx)) == 1:
        return dx
    return dx.reshape(*dx.shape[:-3], x.shape[-3], repeats, *dx.shape[-2:]).sum(-3)
