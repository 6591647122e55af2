"""Recognizing attention that was written as two products around a softmax.

The match runs backwards from the second product. Exporters reshape the batch on the way, so the op
gets the finest batch that any step has.
"""

import math
from collections.abc import Iterable

import numpy as np

from vkconv.compiler.passes.heads import HeadEmitter, Heads, finest, parted, swaps
from vkconv.compiler.passes.scores import (
    ScoreMask,
    Scores,
    is_product,
    scaling,
)
from vkconv.compiler.passes.shares import HIDING, Shares, shares_of
from vkconv.core.dtypes import Shape
from vkconv.ir.attention import MASKS, Attention
from vkconv.ir.graph import Graph, Node, Value, values_of
from vkconv.ir.matmul import Matmul
from vkconv.ir.movement import Reshape, Transpose
from vkconv.kernels.policy import Target

_WIDEST = 512  # Wider heads with fewer keys, as in attention across channels, are better products.
_WIDEST_ON_CPU = 128  # A CPU's registers hold too few of a wider head's results.
_MOST_STORED = 1 << 24  # Scores that a CPU may store for that reason.


def recognize_attention(graph: Graph, node: Node, target: Target) -> None:
    if not is_product(node) or _is_linear(node):
        return
    x, w = node.inputs["x"], node.inputs["w"]
    if shares := shares_of(graph, x):
        _replace(graph, node, target, shares, w, is_swapped=False)
    elif (swap := w.producer) and swaps(swap) and (shares := shares_of(graph, swap.inputs["x"])):
        shares = shares._replace(nodes=(*shares.nodes, swap))
        _replace(graph, node, target, shares, x, is_swapped=True)


def _replace(
    graph: Graph, last: Node, target: Target, shares: Shares, v: Value, is_swapped: bool
) -> None:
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
        or _are_better_products(width, first.y.shape, target)
        or len(scores.masks) > len(MASKS)
        or len({mask.fill for mask in scores.masks} - {None}) > 1
        or (batch := finest(batches)) is None
    ):
        return

    scalings = [*_scalings(q), *_scalings(k)]
    scale = scores.scale * math.prod([factor for _, factor in scalings])
    for y in dict.fromkeys(y for y, _ in scalings):
        graph.replace(y, _unscaled(y))
        graph.prune([y])
    factors = {
        "x": Heads.of(first, "x"),
        "k": Heads.of(first, "w", is_swapped=not _is_linear(first)),
        "v": Heads.of(last, "x" if is_swapped else "w", is_swapped),
    }
    emitter = HeadEmitter(graph, last, parted(batch, factors.values()))
    inputs = {role: emitter.heads(each) for role, each in factors.items()}
    for gain in scores.gains:
        inputs["x"] = emitter.formula("mul", inputs["x"], emitter.in_batch(gain))
    masks, lead = _causal(graph, scores)
    inputs |= zip(MASKS, map(emitter.mask, masks), strict=False)
    op = Attention(
        scale=scale,
        lead=lead,
        fill=next((mask.fill for mask in masks if mask.fill is not None), -math.inf),
        zeros_if_masked=shares.is_guarded,
        zeros_if_nan=shares.hides_nan,
        dtype=last.y.dtype,
    )
    y = graph.emit(op, "attention", last, **inputs)
    emitter.finish(emitter.swapped(y) if is_swapped else y)


def _are_better_products(width: int, scores: Shape, target: Target) -> bool:
    if target.policy.serial and width > _WIDEST_ON_CPU and math.prod(scores) <= _MOST_STORED:
        return True
    return width > max(_WIDEST, scores[-1])


def _are_private(inner: list[Node], last: Node, given: list[Value]) -> bool:
    """Whether nothing but the attention needs what these nodes make."""
    readers = {*inner, last}
    return not any(n.y.is_result or n.y in given or n.y.readers.keys() - readers for n in inner)


def _is_linear(product: Node) -> bool:
    return isinstance(product.op, Matmul) and product.op.linear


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
        triangle = np.tri(shape[0], shape[1], found, bool)
        return found if found >= 0 and np.where(triangle, seen, hidden).all() else None

    found = graph.memo.get(("lead", value.constant.snapshot, shape, fill, factor, hiding), lead)
    return (masks, None) if found is None else (masks[:-1], found)
