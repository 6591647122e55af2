"""Scaled dot-product attention and its gradients. None of them stores the scores."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from vkconv.core.dtypes import FLOAT32, Shape, Type
from vkconv.ir.elementwise import broadcast
from vkconv.ir.op import Axes, Op, Region, Shapes, Types, broadcast_axes

MASKS = ("mask0", "mask1", "mask2")


@dataclass(frozen=True, kw_only=True)
class Scored(Op):
    """An op on the scores of queries "x" (..., L, E) and keys "k" (..., S, E), with values "v"
    (..., S, F). The batches broadcast, which is how heads share keys and values.

    The scores are scale · x kᵀ. Then the optional `MASKS`, which broadcast to (..., L, S), apply in
    their order. One of floats is added, and one of bools says which scores are kept.
    """

    scale: float
    lead: int | None = None
    """If it is causal, query i sees the keys up to i + lead."""

    def batch(self, operands: Types) -> Shape:
        x, k, v = (operands[role].shape for role in ("x", "k", "v"))
        if min(map(len, (x, k, v))) < 2 or k[-2:] != (v[-2], x[-1]):
            raise ValueError(f"expected (..., L, E), (..., S, E) and (..., S, F), got {x, k, v}")
        masks, scores = [operands[role].shape for role in MASKS if role in operands], (x[-2], k[-2])
        if broadcast([scores, *(mask[-2:] for mask in masks)]) != scores:
            raise ValueError(f"masks must broadcast to the scores (..., {x[-2]}, {k[-2]})")
        return broadcast([each.shape[:-2] for each in operands.values()])

    def pairs(self, shapes: Shapes) -> int:
        """The number of scores, with those that causality hides."""
        return math.prod(shapes["y"][:-2]) * shapes["x"][-2] * shapes["k"][-2]


@dataclass(frozen=True, kw_only=True)
class Attention(Scored):
    """softmax(scores) v, of the shape (..., L, F). Scores and sums are float32."""

    fill: float = -math.inf
    """The score where a mask of bools is false."""
    zeros_if_masked: bool = False
    """Whether a query whose scores are all −∞ gives zeros. Otherwise it gives NaN, as 0 / 0."""
    zeros_if_nan: bool = False
    """Whether a query with a score of NaN or +∞ gives zeros."""
    keeps_totals: bool = False
    """Whether each query's logsumexp is a result too, as "totals" (..., L, 1)."""
    rounds: bool = False
    """Whether float32 operands may be rounded to float16."""

    def infer(self, operands: Types) -> Types:
        rows = (*self.batch(operands), operands["x"].shape[-2])
        y = Type((*rows, operands["v"].shape[-1]), self.dtype or operands["x"].dtype)
        return {"y": y, "totals": Type((*rows, 1), FLOAT32)} if self.keeps_totals else {"y": y}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        back, axes = len(shapes["y"]) - axis, broadcast_axes(axis, shapes)
        if back == 1:
            return None
        return {role: own for role, own in axes.items() if back > 2 or role not in ("k", "v")}

    def narrowed(self, axis: int, region: Region, shapes: Shapes) -> Op:
        if self.lead is None or axis != len(shapes["y"]) - 2:
            return self
        return replace(self, lead=self.lead + region.made.start)

    def flops(self, shapes: Shapes) -> int:
        return 2 * self.pairs(shapes) * (shapes["x"][-1] + shapes["v"][-1])


@dataclass(frozen=True, kw_only=True)
class AttentionGradient(Scored):
    """The gradient of one operand of an attention, for each item of the whole batch.

    Its further operands are "dy", the attention's "totals", and "along", the sum of dy · y over
    each row. The last two are (..., L, 1).
    """

    of: Literal["x", "k", "v"]

    def infer(self, operands: Types) -> Types:
        shape = (*self.batch(operands), *operands[self.of].shape[-2:])
        return {"y": Type(shape, self.dtype or FLOAT32)}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        return broadcast_axes(axis, shapes) if axis < len(shapes["y"]) - 2 else None

    def flops(self, shapes: Shapes) -> int:
        widths = shapes["x"][-1] * (1 if self.of == "v" else 2) + shapes["v"][-1]
        return 2 * self.pairs(shapes) * widths
