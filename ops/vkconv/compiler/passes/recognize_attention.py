"""Recognizing attention that was written as two products around a softmax.

The match runs backwards from the second product. Exporters reshape the batch on the way, so the op
gets the finest batch that any step has. Heads that were merged with the batch, or repeated for a
group, are then views again, once `merge_moves` has cancelled those reshapes.
"""

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from vkconv.compiler.passes import digits
from vkconv.compiler.passes.matching import Argument
from vkconv.compiler.passes.scores import (
    ScoreMask,
    ScoreOperand,
    Scores,
    is_product,
    passed_on,
    scaling,
)
from vkconv.compiler.passes.shares import HIDING, Shares, shares_of
from vkconv.core.dtypes import BOOL, FLOAT32, Shape
from vkconv.core.weights import Weights, from_array
from vkconv.ir.attention import MASKS, Attention
from vkconv.ir.chain import call, steps_of
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Graph, Node, Value, values_of
from vkconv.ir.matmul import Matmul
from vkconv.ir.movement import Reshape, Transpose

_WIDEST = 512  # Wider heads with fewer keys, as in attention across channels, are better products.
_MOST_BATCH_AXES = 5


class _Factor(NamedTuple):
    value: Value
    batch: Shape
    """That of its product."""
    is_swapped: bool
    """Whether it has its tokens on the last axis."""

    @classmethod
    def of(cls, product: Node, role: str, is_swapped: bool) -> "_Factor":
        """As it was before it was widened, or its last axes were swapped."""
        y = product.inputs[role]
        while node := y.producer:
            if _swaps(node):
                y, is_swapped = node.inputs["x"], not is_swapped
            elif (x := passed_on(node)) and x.dtype.itemsize < y.dtype.itemsize:
                y = x
            else:
                break
        return cls(y, product.y.shape[:-2], is_swapped)


def recognize_attention(graph: Graph, node: Node) -> None:
    if not is_product(node) or _is_linear(node):
        return
    x, w = node.inputs["x"], node.inputs["w"]
    if shares := shares_of(graph, x):
        _replace(graph, node, shares, w, is_swapped=False)
    elif (swap := w.producer) and _swaps(swap) and (shares := shares_of(graph, swap.inputs["x"])):
        _replace(graph, node, shares._replace(nodes=(*shares.nodes, swap)), x, is_swapped=True)


def _replace(graph: Graph, last: Node, shares: Shares, v: Value, is_swapped: bool) -> None:
    """If it `is_swapped`, the last product is vᵀ · sharesᵀ."""
    scores, first = shares.scores, shares.scores.nodes[0]
    q, k = first.inputs["x"], first.inputs["w"]
    inner = [*scores.nodes, *shares.nodes]
    given = [q, k, v, *(each.value for each in scores.gains)]
    given += [mask.operand.value for mask in scores.masks]
    batches = [each.y.shape[:-2] for each in (last, *inner)]
    width = max(q.shape[-1], v.shape[-2 if is_swapped else -1])
    if (
        not _are_private(inner, last, given)
        or width > max(_WIDEST, first.y.shape[-1])
        or len(scores.masks) > len(MASKS)
        or len({mask.fill for mask in scores.masks} - {None}) > 1
        or (batch := _finest(batches)) is None
    ):
        return

    scalings = [*_scalings(q), *_scalings(k)]
    scale = scores.scale * math.prod([factor for _, factor in scalings])
    for y in dict.fromkeys(y for y, _ in scalings):
        graph.replace(y, _unscaled(y))
        graph.prune([y])
    factors = {
        "x": _Factor.of(first, "x", is_swapped=False),
        "k": _Factor.of(first, "w", is_swapped=not _is_linear(first)),
        "v": _Factor.of(last, "x" if is_swapped else "w", is_swapped),
    }
    for each in factors.values():
        batch = _finest([batch, digits.of_batch(each.value) or batch]) or batch

    emitter = _Emitter(graph, last, batch)
    inputs = {role: emitter.factor(each) for role, each in factors.items()}
    for gain in scores.gains:
        inputs["x"] = emitter.formula("mul", inputs["x"], emitter.in_batch(gain))
    masks, lead = _causal(graph, scores)
    inputs |= zip(MASKS, map(emitter.mask, masks), strict=False)
    op = Attention(
        scale=scale,
        lead=lead,
        fill=next((mask.fill for mask in masks if mask.fill is not None), -math.inf),
        zeros_if_masked=shares.is_guarded,
        dtype=last.y.dtype,
    )
    y = graph.emit(op, "attention", last, **inputs)
    emitter.finish(emitter.swapped(y) if is_swapped else y)


def _are_private(inner: list[Node], last: Node, given: list[Value]) -> bool:
    """Whether nothing but the attention needs what these nodes make."""
    readers = {*inner, last}
    return not any(n.y.is_result or n.y in given or n.y.readers.keys() - readers for n in inner)


def _finest(batches: list[Shape]) -> Shape | None:
    """A batch of which each of these only joins neighbouring axes."""
    if len(set(map(math.prod, batches))) > 1 or (finest := digits.common(batches)) is None:
        return None
    as_written = (batch for batch in batches if tuple([n for n in batch if n > 1]) == finest)
    return next(as_written, finest) if len(finest) <= _MOST_BATCH_AXES else None


def _is_linear(product: Node) -> bool:
    return isinstance(product.op, Matmul) and product.op.linear


def _swaps(node: Node) -> bool:
    return isinstance(node.op, Transpose) and node.op == _swap(len(node.y.shape))


def _swap(rank: int) -> Transpose:
    return Transpose((*range(rank - 2), rank - 1, rank - 2))


def _scalings(y: Value) -> Iterable[tuple[Value, float]]:
    """The products with a number on the way to y, as far as nothing else needs them."""
    while y.sole_reader and (node := y.producer):
        if scaled := scaling(y):
            yield y, scaled[1]
        elif not isinstance(node.op, Reshape | Transpose):
            return
        (y,) = node.inputs.values()


def _unscaled(y: Value) -> Value:
    assert y.producer is not None
    (x,) = y.producer.inputs.values()
    return x


def _causal(graph: Graph, scores: Scores) -> tuple[list[ScoreMask], int | None]:
    """The masks without a last one that is a constant triangle, and that one's `Attention.lead`."""
    masks, shape = list(scores.masks), scores.nodes[0].y.shape[-2:]
    if not masks or (value := masks[-1].operand.value).constant is None:
        return masks, None
    _, fill, factor = masks[-1]
    if value.shape[-2:] != shape or math.prod(value.shape[:-2]) > 1:
        return masks, None
    # With another mask, a row may have only keys that are hidden by a finite number.
    hiding = HIDING if len(masks) == 1 else -math.inf

    def lead() -> int | None:
        given = values_of(value).reshape(shape)
        if fill is None:
            seen, hidden = given == 0, given.astype(float) * factor <= hiding
        else:
            seen = given == (factor > 0)
            hidden = ~seen & (fill <= hiding)
        found = int(seen[0].sum()) - 1
        triangle = np.tri(*shape, found, bool)
        return found if found >= 0 and np.where(triangle, seen, hidden).all() else None

    found = graph.memo.get(("lead", value.constant.snapshot, shape, fill, factor, hiding), lead)
    return (masks, None) if found is None else (masks[:-1], found)


class _Emitter:
    """Makes the op's operands in its batch, just before the last product."""

    def __init__(self, graph: Graph, last: Node, batch: Shape) -> None:
        self._graph, self._last, self._batch = graph, last, batch

    def in_batch(self, operand: ScoreOperand) -> Value:
        value, batch = operand
        if batch == self._batch:
            return value
        own = (1,) * (len(batch) + 2 - len(value.shape)) + value.shape
        bounds = [*itertools.accumulate(batch, operator.mul)]
        ends = itertools.accumulate(self._batch, operator.mul)
        sizes = [
            size if own[bisect.bisect_left(bounds, end)] > 1 else 1
            for size, end in zip(self._batch, ends, strict=True)
        ]
        return self._reshaped(value, (*sizes, *own[-2:]))

    def factor(self, factor: _Factor) -> Value:
        value = self.in_batch(ScoreOperand(factor.value, factor.batch))
        return self.swapped(value) if factor.is_swapped else value

    def mask(self, mask: ScoreMask) -> Value:
        value = mask.operand.value
        if mask.factor != 1 and mask.fill is None:
            value = self.formula("mul", value, mask.factor)
        elif mask.factor != 1 and value.constant is not None:
            negated = functools.partial(_negated, value)
            value = self._graph.derived("negated", [value], negated) or value
        elif mask.factor != 1:
            value = self.formula("equal", value, 0.0)
        return self.in_batch(mask.operand._replace(value=value))

    def swapped(self, x: Value) -> Value:
        return self._graph.emit(_swap(len(x.shape)), "transpose", self._last, x=x)

    def formula(self, function: str, a: Value, b: Argument) -> Value:
        operands = {"a": a, "b": b} if isinstance(b, Value) else {"a": a}
        steps = steps_of(call(function, "a", "b" if isinstance(b, Value) else b))
        op = Elementwise(steps, dtype=BOOL if function == "equal" else FLOAT32)
        return self._graph.emit(op, function, self._last, **operands)

    def finish(self, y: Value) -> None:
        """A wish for y's layout could not pass through a batch that is merged and split again."""
        graph, old = self._graph, self._last.y
        for reader in [*old.readers]:
            if isinstance(reader.op, Reshape):
                graph.rewire(reader, x=y)
        graph.replace(old, new := self._reshaped(y, old.shape))
        graph.prune([old, new])

    def _reshaped(self, x: Value, shape: Shape) -> Value:
        if x.shape == shape:
            return x
        return self._graph.emit(Reshape(shape), "reshape", self._last, x=x)


def _negated(mask: Value) -> Weights:
    return from_array(~values_of(mask))
