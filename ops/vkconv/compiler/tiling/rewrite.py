"""Rewrites that let ops be divided which otherwise read a whole axis at once."""

import math
from dataclasses import replace
from typing import Any

from vkconv.compiler.passes.fuse_chain import join_producer
from vkconv.core.dtypes import FLOAT32, Dtype, Shape
from vkconv.ir.chain import Chain, Formula, call, kept_types, steps_of
from vkconv.ir.conv import Conv, Pads
from vkconv.ir.elementwise import OPERANDS, Elementwise
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.movement import Concat, Expand, Reshape, Slice
from vkconv.ir.op import Op, with_size
from vkconv.ir.reduce import Moments, Norm, Reduce, RowOp, RowReduction, Sums
from vkconv.ir.resample import Resample
from vkconv.ir.rules import Padding

_LONG_ROW = 4096  # A norm over one axis that is no longer is taken to be over channels.


def make_divisible(graph: Graph) -> None:
    for node in graph.nodes():
        rewriter, op = _Rewriter(graph, node), node.op
        if isinstance(op, Norm):
            rewriter.take_statistics_apart(op)
        elif isinstance(op, RowReduction):
            rewriter.take_chains_out(op)
        elif isinstance(op, Conv) and op.padding_mode == "circular":
            rewriter.unwrap_convolution(op)
        elif isinstance(op, Resample):
            rewriter.unwrap_padding(op)


class _Rewriter:
    def __init__(self, graph: Graph, node: Node) -> None:
        self._graph, self._node = graph, node

    def take_statistics_apart(self, op: Norm) -> None:
        """A norm over an image becomes its moments, and a formula for each element."""
        shape = self._node.y.shape
        row = [shape[axis] for axis in op.axes if shape[axis] > 1]
        if len(row) < 2 and math.prod(row) <= _LONG_ROW:
            return
        x = self._loaded(op)
        mean, variance = self._results(Moments(op.axes, groups=op.groups), x=x)
        square = "a" if op.centred else call("muladd", "b", "b", "a")
        inverse = call("div", 1.0, call("sqrt", call("add", square, op.eps)))
        scale = self._formula(inverse, variance, *[] if op.centred else [mean])
        operands = [self._spread(op, each) for each in ([scale, mean] if op.centred else [scale])]
        formula = call("mul", call("sub", "a", "c") if op.centred else "a", "b")
        self._finish(op, y=self._formula(formula, x, *operands))

    def take_chains_out(self, op: RowReduction) -> None:
        """Tiles add to a statistic of one operand, and an epilogue has to wait for the last."""
        plain = replace(op, prologue=(), epilogue=type(op).epilogue)
        if op == plain and not isinstance(op, Sums):
            return
        x, inputs = self._loaded(op), self._node.inputs
        if isinstance(op, Sums):
            product = call("mul", "a", call("sub", "b", "c"))
            terms = x, self._formula(product, x, inputs["other"], inputs["centre"])
            total = Reduce("sum", op.axes, groups=op.groups, dtype=FLOAT32)
            results = [self._emit(total, x=each) for each in terms]
        else:
            results = self._results(replace(plain, dtype=FLOAT32, traps_overflow=False), x=x)
        self._finish(op, **dict(zip("yz", results, strict=False)))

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

    def _spread(self, op: Norm, value: Value) -> Value:
        """From a value for each group, one for each of its channels."""
        if op.groups == 1:
            return value
        at, shape = op.axes[0], value.shape
        channels = self._node.y.shape[at]
        value = self._emit(Reshape((*shape[: at + 1], 1)), x=value)
        value = self._emit(Expand((*shape[: at + 1], channels // op.groups)), x=value)
        return self._emit(Reshape(with_size(shape, at, channels)), x=value)

    def _loaded(self, op: RowOp) -> Value:
        """The value of its prologue. If that is kept, it is stored only once."""
        x = self._node.inputs["x"]
        if not op.prologue:
            return x
        *steps, last = op.prologue
        dtype = last.kept.dtype if last.kept else FLOAT32
        value = self._chain((*steps, last._replace(kept=None)), dtype, x=x)
        if last.kept:
            self._graph.replace(self._node.outputs[last.kept.role], value)
        return value

    def _finish(self, op: RowOp, **own: Value) -> None:
        """The node becomes its epilogue on these values, in one chain with a formula before it."""
        y, dtype = own["y"], self._node.y.dtype
        if op.epilogue or y.dtype != dtype:
            y = self._chain(op.epilogue or steps_of(call("identity", "y")), dtype, **own)
        self._become(y)
        if y is not own["y"] and isinstance(op, Norm):
            assert y.producer is not None
            join_producer(self._graph, y.producer)

    def _chain(self, chain: Chain, dtype: Dtype, **own: Value) -> Value:
        """One of the node's chains as a node of its own."""
        node = self._node
        given = node.inputs | own
        used = [role for role in given if any(role in step.arguments for step in chain)]
        roles = dict(zip(used, OPERANDS, strict=False))
        steps = tuple([step.renamed(roles) for step in chain])
        op = Elementwise(steps, dtype=dtype, traps_overflow=node.op.traps_overflow)
        y, *kept = self._results(op, **{roles[role]: given[role] for role in used})
        for role, value in zip(kept_types(chain, ()), kept, strict=True):
            self._graph.replace(node.outputs[role], value)
        return y

    def _formula(self, formula: Formula, *operands: Value) -> Value:
        op = Elementwise(steps_of(formula), dtype=FLOAT32)
        return self._emit(op, **dict(zip(OPERANDS, operands, strict=False)))

    def _results(self, op: Op, **inputs: Value) -> list[Value]:
        node = self._emit(op, **inputs).producer
        assert node is not None
        return [*node.outputs.values()]

    def _emit(self, op: Op, **inputs: Value) -> Value:
        return self._graph.emit(op, self._node.names[0], self._node, **inputs)

    def _become(self, value: Value) -> None:
        self._graph.replace(self._node.y, value)
        self._graph.remove(self._node)
