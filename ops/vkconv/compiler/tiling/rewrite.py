"""Rewrites that let ops be divided which otherwise read a whole axis at once."""

import math
from dataclasses import replace
from typing import Any

from vkconv.core.dtypes import FLOAT32, Shape
from vkconv.ir.chain import Formula, call, steps_of
from vkconv.ir.conv import Conv, Pads
from vkconv.ir.elementwise import OPERANDS, Elementwise
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.movement import Concat, Expand, Reshape, Slice
from vkconv.ir.op import Op
from vkconv.ir.reduce import ADDENDS, Moments, Norm, Reduce
from vkconv.ir.resample import Padding, Resample

_LONG_ROW = 4096  # A norm over one axis that is no longer is taken to be over channels.


def make_divisible(graph: Graph) -> None:
    for node in graph.nodes():
        rewriter, op = _Rewriter(graph, node), node.op
        if isinstance(op, Norm):
            rewriter.take_statistics_apart(op)
        elif isinstance(op, Conv) and op.padding_mode == "circular":
            rewriter.unwrap_convolution(op)
        elif isinstance(op, Resample):
            rewriter.unwrap_padding(op)


class _Rewriter:
    def __init__(self, graph: Graph, node: Node) -> None:
        self._graph, self._node = graph, node

    def take_statistics_apart(self, op: Norm) -> None:
        """A norm over an image becomes its moments, and a formula for each element."""
        node, shape = self._node, self._node.y.shape
        outer, inner = op.rows(shape) or (shape, ())
        over_image = sum(size > 1 for size in inner) > 1 or op.length > _LONG_ROW
        if not over_image or len(outer) == len(shape) or node.inputs["x"].shape != shape:
            return
        x, *others = [node.inputs[role] for role in ADDENDS if role in node.inputs]
        for other in others:
            dtype = node.y.dtype if other is others[-1] and op.keeps_sum else FLOAT32
            x = self._formula(call("add", "a", "b"), x, other, dtype=dtype, like=op)
        if op.keeps_sum:
            self._graph.replace(node.outputs["sum"], x)
        mean = self._emit(Moments(tuple(range(len(outer), len(shape)))), x=x)
        assert mean.producer is not None
        variance = mean.producer.outputs["variance"]
        if math.prod(outer) < math.prod(mean.shape):
            mean, variance = self._of_groups(mean, variance, (*outer, inner[0]))
        square = "a" if op.centred else call("muladd", "b", "b", "a")
        weight = [node.inputs["weight"]] if "weight" in node.inputs else []
        given = [variance, *weight] if op.centred else [variance, mean, *weight]
        spread = call("sqrt", call("add", square, op.eps))
        scale = self._formula(
            call("div", OPERANDS[len(given) - 1] if weight else 1.0, spread), *given
        )

        operands = [x, scale, mean] if op.centred else [x, scale]
        formula = call("mul", call("sub", "a", "c") if op.centred else "a", "b")
        if "term" in node.inputs:
            formula = call("add", formula, OPERANDS[len(operands)])
            operands.append(node.inputs["term"])
        name, alpha, beta = op.activation
        formula = call(name, formula, float(alpha), float(beta))
        self._become(self._formula(formula, *operands, dtype=node.y.dtype, like=op))

    def unwrap_convolution(self, op: Conv) -> None:
        node = self._node
        x = node.inputs["x"]
        axes = op.image(tuple(range(len(x.shape))))
        wrapped = self._wrapped(x, axes, op.pads(x.shape, node.inputs["w"].shape))
        node.op = replace(op, padding=((0, 0),) * op.rank, padding_mode="zeros")
        self._graph.rewire(node, x=wrapped)

    def unwrap_padding(self, op: Resample) -> None:
        rules: dict[int, Any] = {axis: rule for axis, rule in enumerate(op.rules) if rule}
        if not all(isinstance(rule, Padding) and rule.mode == "wrap" for rule in rules.values()):
            return
        x = self._node.inputs["x"]
        pads = tuple([(r.before, r.outputs - r.size - r.before) for r in rules.values()])
        once = all(max(pair) <= x.shape[axis] for axis, pair in zip(rules, pads, strict=True))
        if once and x.dtype == self._node.y.dtype:
            self._become(self._wrapped(x, tuple(rules), pads))

    def _wrapped(self, x: Value, axes: Shape, pads: Pads) -> Value:
        """As slices and a concat, so that a tile at one border reads only a little at the other."""
        for axis, (before, after) in zip(axes, pads, strict=True):
            whole, size = [*map(range, x.shape)], x.shape[axis]
            tail, head = (
                [self._emit(Slice((*whole[:axis], end, *whole[axis + 1 :])), x=x)] if end else []
                for end in (range(size - before, size), range(after))
            )
            if tail or head:
                parts = {f"x{at}": part for at, part in enumerate([*tail, x, *head])}
                x = self._emit(Concat(axis), **parts)
        return x

    def _of_groups(self, mean: Value, variance: Value, groups: Shape) -> tuple[Value, Value]:
        """From those of each channel, and again for each channel."""
        shape, over_group = mean.shape, Reduce("mean", (len(groups) - 1,))
        means, variances = (self._emit(Reshape(groups), x=each) for each in (mean, variance))
        mean, away = self._emit(over_group, x=means), call("sub", "a", "b")
        squares = self._formula(call("muladd", away, away, "c"), means, mean, variances)
        mean, variance = (
            self._emit(Reshape(shape), x=self._emit(Expand(groups), x=each))
            for each in (mean, self._emit(over_group, x=squares))
        )
        return mean, variance

    def _formula(
        self, formula: Formula, *operands: Value, dtype: Any = FLOAT32, like: Op | None = None
    ) -> Value:
        traps = like is not None and like.traps_overflow
        op = Elementwise(steps_of(formula), dtype=dtype, traps_overflow=traps)
        return self._emit(op, **dict(zip(OPERANDS, operands, strict=False)))

    def _emit(self, op: Op, **inputs: Value) -> Value:
        return self._graph.emit(op, self._node.names[0], self._node, **inputs)

    def _become(self, value: Value) -> None:
        self._graph.replace(self._node.y, value)
        self._graph.remove(self._node)
