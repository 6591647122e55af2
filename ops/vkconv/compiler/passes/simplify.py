"""Rewrites that change no value, and let the later passes see what there is."""

import itertools
import math
from collections.abc import Hashable

from vkconv.compiler.passes import idle
from vkconv.compiler.passes.matching import on_integers
from vkconv.core import varying
from vkconv.ir.chain import numbers_of
from vkconv.ir.elementwise import OPERANDS, Elementwise, broadcast
from vkconv.ir.graph import Graph, Node, Value, values_of
from vkconv.ir.movement import Concat, Expand, Reshape, Slice, Transpose
from vkconv.ir.peaks import FindPeaks
from vkconv.ir.reduce import Norm
from vkconv.ir.resample import Resample


def drop_dead_code(graph: Graph) -> None:
    graph.prune([node.y for node in graph.nodes() if not node.y.readers])


def merge_common_subexpressions(graph: Graph, with_numbers: bool = True) -> None:
    """Before fusion, steps that hold numbers are left apart. Otherwise two numbers that happen to
    be equal would make another chain, and so another pipeline.
    """
    seen: dict[Hashable, Node] = {}
    for node in graph.nodes():
        if not with_numbers and isinstance(node.op, Elementwise) and numbers_of(node.op.steps):
            continue
        first = seen.setdefault((varying.key_of(node.op), node.y.dtype, *node.inputs.items()), node)
        if first is not node:
            graph.remove(node)
            for role, value in node.outputs.items():
                graph.replace(value, first.outputs[role])


def simplify(graph: Graph) -> None:
    for node in graph.nodes():
        if node in graph and (rewrite := _REWRITES.get(type(node.op))):
            rewrite(graph, node)


def _bypass(graph: Graph, node: Node, value: Value) -> None:
    graph.replace(node.y, value)
    graph.prune([node.y])


def _source(value: Value, kind: type) -> Value | None:
    """The operand of the op of this kind that makes a value."""
    node = value.producer
    return node.inputs["x"] if node is not None and type(node.op) is kind else None


def _reshape(graph: Graph, node: Node) -> None:
    x = node.inputs["x"]
    if (source := _source(x, Reshape)) is not None:
        graph.rewire(node, x=source)
        graph.prune([x])
        x = source
    if x.shape == node.y.shape:
        _bypass(graph, node, x)
    elif x.sole_reader and (norm := x.producer) and isinstance(norm.op, Norm):
        # Exporters write a group norm between two reshapes. Its rows are the same without them.
        rows = norm.inputs["x"]
        image = _source(rows, Reshape)
        plain = len(norm.inputs) == 1
        if image and plain and (op := norm.op.reshaped(rows.shape, image.shape)):
            graph.rewire(node, x=graph.emit(op, norm.names[0], norm, x=image))
            graph.prune([x])
            _reshape(graph, node)


def _transpose(graph: Graph, node: Node) -> None:
    x, op = node.inputs["x"], node.op
    assert isinstance(op, Transpose)
    if (before := x.producer) and isinstance(before.op, Transpose):
        op = Transpose(tuple([before.op.axes[axis] for axis in op.axes]))
        node = graph.fuse([node], op, before.inputs)
        graph.prune([x])
    if op.axes == tuple(sorted(op.axes)):
        _bypass(graph, node, node.inputs["x"])


def _slice_or_expand(graph: Graph, node: Node) -> None:
    x = node.inputs["x"]
    backward = isinstance(node.op, Slice) and any(each.step < 0 for each in node.op.ranges)
    if x.shape == node.y.shape and not backward:
        _bypass(graph, node, x)


def _slice(graph: Graph, node: Node) -> None:
    """A slice of a concat that lies within one part is a slice of that part."""
    x, op = node.inputs["x"], node.op
    assert isinstance(op, Slice)
    if (joined := x.producer) and isinstance(joined.op, Concat):
        axis = joined.op.axis
        places = op.ranges[axis]
        for part in joined.inputs.values():
            size = part.shape[axis]
            if 0 <= places[0] < size and 0 <= places[-1] < size and part.dtype == x.dtype:
                within = Slice((*op.ranges[:axis], places, *op.ranges[axis + 1 :]))
                node = graph.fuse([node], within, {"x": part})
                graph.prune([x])
                break
            places = varying.range(places.start - size, places.stop - size, places.step)
    _slice_or_expand(graph, node)


def _concat(graph: Graph, node: Node) -> None:
    """The parts of a split, if they are joined again in order, are the whole."""
    assert isinstance(node.op, Concat)
    old = list(node.inputs.values())
    parts = _rejoined(old, node.op.axis)
    if len(parts) == 1 and parts[0].dtype == node.y.dtype:
        _bypass(graph, node, parts[0])
    elif parts != old:
        graph.fuse([node], node.op, {f"x{i}": part for i, part in enumerate(parts)})
        graph.prune(old)


def _rejoined(parts: list[Value], axis: int) -> list[Value]:
    found: list[Value] = []
    for source, neighbours in itertools.groupby(parts, lambda part: _part_of(part, axis)[0]):
        slices = list(neighbours)
        ranges = [_part_of(part, axis)[1] for part in slices]
        starts, stops = [each.start for each in ranges], [each.stop for each in ranges]
        covers = source is not None and [*starts, source.shape[axis]] == [0, *stops]
        found += [source] if source is not None and covers else slices
    return found


def _part_of(value: Value, axis: int) -> tuple[Value | None, range]:
    """If it is a run of places on one axis of another value: that value, and the places."""
    if (node := value.producer) and isinstance(node.op, Slice):
        source, ranges = node.inputs["x"], node.op.ranges
        others = [own == varying.range(n) for own, n in zip(ranges, source.shape, strict=True)]
        if all(others[:axis] + others[axis + 1 :]) and ranges[axis].step == 1:
            return source, ranges[axis]
    return None, range(0)


def _find_peaks(graph: Graph, node: Node) -> None:
    """The search for a max pool's places finds its values on the way."""
    assert isinstance(node.op, FindPeaks)
    op = Resample(node.op.rules, maximum=True, fill=-math.inf)
    pool = next((each for each in node.inputs["x"].readers if each.op == op), None)
    if pool and not node.op.keeps_values:
        both, outputs = FindPeaks(op.rules, keeps_values=True), {"y": node.y, "values": pool.y}
        graph.put([node, pool], both, node.inputs, outputs, min(node.position, pool.position))


def _elementwise(graph: Graph, node: Node) -> None:
    if same := idle.equal_of(graph, node):
        _bypass(graph, node, same)
    else:
        _take_numbers(graph, node)


def _take_numbers(graph: Graph, node: Node) -> None:
    """A constant with one element becomes a number in the op, which needs no memory."""
    assert isinstance(node.op, Elementwise)
    numbers = {role: n for role, v in node.inputs.items() if (n := _number(graph, v)) is not None}
    if not numbers or on_integers(node):
        return
    kept = {role: value for role, value in node.inputs.items() if role not in numbers}
    if kept and broadcast([value.shape for value in kept.values()]) == node.y.shape:
        names: dict[str, str | float] = {**numbers, **dict(zip(kept, OPERANDS, strict=False))}
        op = Elementwise(tuple([step.renamed(names) for step in node.op.steps]), dtype=node.y.dtype)
        graph.fuse([node], op, dict(zip(OPERANDS, kept.values(), strict=False)))


def _number(graph: Graph, value: Value) -> float | None:
    if value.constant is None or math.prod(value.shape) != 1:
        return None
    key = ("number", value.constant.snapshot)
    number = graph.memo.get(key, lambda: float(values_of(value).astype("f4").item()))
    # An op is a key, and keys cannot tell −0 from 0, or find a NaN again.
    return None if math.isnan(number) or repr(number) == "-0.0" else number


_REWRITES = {
    Reshape: _reshape,
    Transpose: _transpose,
    Slice: _slice,
    Expand: _slice_or_expand,
    Concat: _concat,
    Elementwise: _elementwise,
    FindPeaks: _find_peaks,
}
