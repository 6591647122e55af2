"""Giving an attention the batch in which its heads are views.

Models merge heads with the batch, and repeat keys for the heads of a group. Both reshapes take a
copy. With those axes apart again, `merge_moves` finds that the reshapes cancel.
"""

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from vkconv.compiler.passes import digits
from vkconv.compiler.passes.matching import Argument
from vkconv.compiler.passes.scores import ScoreMask, ScoreOperand, passed_on
from vkconv.core.dtypes import BOOL, FLOAT32, Shape
from vkconv.core.weights import Weights, from_array
from vkconv.ir.attention import MASKS, Attention
from vkconv.ir.chain import call, steps_of
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Graph, Node, Value, values_of
from vkconv.ir.movement import Reshape, Transpose

_MOST_BATCH_AXES = 5


class Heads(NamedTuple):
    """Queries, keys or values."""

    value: Value
    batch: Shape
    """The value has as many matrices, or else it broadcasts to this."""
    is_swapped: bool
    """Whether it has its tokens on the last axis."""

    @classmethod
    def of(cls, node: Node, role: str, is_swapped: bool = False) -> "Heads":
        """An operand before it was widened, its last axes swapped or its batch reshaped."""
        y, batch = node.inputs[role], node.y.shape[:-2]
        while maker := y.producer:
            if swaps(maker):
                y, is_swapped = maker.inputs["x"], not is_swapped
            elif not (x := passed_on(maker)) or x.dtype.itemsize > y.dtype.itemsize:
                break
            elif x.shape == y.shape or math.prod(x.shape[:-2]) == math.prod(batch):
                y = x
            else:
                break
        return cls(y, batch, is_swapped)


def part_heads(graph: Graph, node: Node) -> None:
    """For an attention that was stated as the op, unless its gradients need its totals."""
    totals = node.outputs.get("totals")
    if not isinstance(node.op, Attention) or (totals and (totals.readers or totals.is_result)):
        return
    given, old = {role: Heads.of(node, role) for role in ("x", "k", "v")}, node.y.shape[:-2]
    if (batch := parted(old, given.values())) == old:
        return
    emitter = HeadEmitter(graph, node, batch)
    inputs = {role: emitter.heads(each) for role, each in given.items()}
    for role in filter(node.inputs.__contains__, MASKS):
        inputs[role] = emitter.in_batch(ScoreOperand(node.inputs[role], old))
    op = replace(node.op, keeps_totals=False, dtype=node.y.dtype)
    emitter.finish(graph.emit(op, "attention", node, **inputs))


def parted(batch: Shape, given: Iterable[Heads]) -> Shape:
    """The batch, with the axes apart that were merged on the way to these operands."""
    for each in given:
        batch = finest([batch, digits.of_batch(each.value) or each.value.shape[:-2]]) or batch
    return batch


def finest(batches: list[Shape]) -> Shape | None:
    """A batch of which each of these only joins neighbouring axes."""
    counts = [*map(math.prod, batches)]
    if min(counts) != max(counts) or (common := digits.common(batches)) is None:
        return None
    as_written = (batch for batch in batches if tuple([n for n in batch if n > 1]) == common)
    return next(as_written, common) if len(common) <= _MOST_BATCH_AXES else None


def swaps(node: Node) -> bool:
    return isinstance(node.op, Transpose) and node.op == _swap(len(node.y.shape))


def _swap(rank: int) -> Transpose:
    return Transpose((*range(rank - 2), rank - 1, rank - 2))


class HeadEmitter:
    """Makes the op's operands in its batch, just before the node that it replaces."""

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

    def heads(self, heads: Heads) -> Value:
        value = heads.value
        if math.prod(value.shape[:-2]) == math.prod(self._batch):
            value = self._reshaped(value, self._batch + value.shape[-2:])
        else:
            value = self.in_batch(ScoreOperand(value, heads.batch))
        return self.swapped(value) if heads.is_swapped else value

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
