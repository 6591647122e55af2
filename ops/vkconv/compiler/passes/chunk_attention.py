"""Attention in chunks of queries, so that its scores take a bounded workspace.

Each row of the scores belongs to one query. So the steps from the first product to the second can
run on a few rows at a time, and each result is still computed as it was.
"""

import math
from dataclasses import replace

from vkconv.core.dtypes import Shape, Type
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.matmul import Matmul
from vkconv.ir.movement import Concat, Reshape, Slice
from vkconv.ir.op import with_size
from vkconv.ir.reduce import Reduce, Softmax

MOST_SCORES = 1 << 24
"""The scores in one chunk, which take 64 MiB in float32. A chunk has at least one query."""


def chunk_attention(graph: Graph, most_scores: int = MOST_SCORES) -> None:
    for node in graph.nodes():
        if not isinstance(node.op, Softmax) or node not in graph or not _keeps_rows(node):
            continue
        size, rows = math.prod(node.y.shape), node.y.shape[-2]
        if size > most_scores and rows > 1 and (region := _region(node)):
            _divide(graph, region, rows, max(1, rows * most_scores // size))


def _keeps_rows(node: Node) -> bool:
    """Whether each row of its result needs only the same row of its operands, weights aside."""
    op, shape = node.op, node.y.shape
    if len(shape) < 2:
        return False
    if isinstance(op, Reshape):
        return node.inputs["x"].shape[-2:] == shape[-2:]
    if isinstance(op, Softmax | Reduce):
        return len(shape) - 2 not in (op.axes if isinstance(op, Reduce) else (op.axis,))
    return isinstance(op, Elementwise) or type(op) is Matmul


def _by_row(node: Node) -> dict[str, Value]:
    """The operands that have a row for each of its result's."""
    whole = ("w", "up", "bias") if isinstance(node.op, Matmul) else ()
    roles = [role for role in node.inputs if role not in whole]
    return {r: v for r in roles if (v := node.inputs[r]).shape[-2:-1] == node.y.shape[-2:-1]}


def _region(softmax: Node) -> list[Node]:
    """The nodes around a softmax that hold scores, in order. Empty if no product makes them."""
    found, waiting, size = set[Node](), [softmax], math.prod(softmax.y.shape)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            factor = "x" if isinstance(node.op, Matmul) else None
            scores = [value for role, value in _by_row(node).items() if role != factor]
            makers = [v.producer for v in scores if math.prod(v.shape) == size]
            waiting += [maker for maker in makers if maker and _keeps_rows(maker)]
    if not any(isinstance(node.op, Matmul) for node in found):
        return []
    waiting = list(found)
    while waiting:
        value = waiting.pop().y
        for reader in value.readers.keys() - found:
            if _keeps_rows(reader) and value in _by_row(reader).values():
                found.add(reader)
                if not isinstance(reader.op, Matmul):
                    waiting.append(reader)
    region = sorted(found, key=lambda node: node.position)
    # The chunks take the last node's place, so nothing before that may need a whole value.
    for node in region:
        for reader in node.y.readers:
            whole = [
                v
                for role, v in reader.inputs.items()
                if reader not in found or role not in _by_row(reader)
            ]
            if node.y in whole and reader.position <= region[-1].position:
                return []
    return region


def _divide(graph: Graph, region: list[Node], rows: int, step: int) -> None:
    kept = [n for n in region if n.y.is_result or not n.y.readers.keys() <= set(region)]
    added: list[Node] = []
    chunks = [
        _chunk(graph, region, range(rows)[at : at + step], added) for at in range(0, rows, step)
    ]
    for node in region:
        graph.remove(node)
    for node in kept:
        parts = {f"x{at}": chunk[node.y] for at, chunk in enumerate(chunks)}
        joined = graph.append(
            Concat(len(node.y.shape) - 2), parts, {"y": node.y.type}, "concat", node.label
        )
        graph.replace(node.y, joined.y)
        added.append(joined)
    for at, node in enumerate(added, 1):
        node.position = region[-1].position - 0.5 + 0.5 * at / len(added)


def _chunk(graph: Graph, region: list[Node], rows: range, added: list[Node]) -> dict[Value, Value]:
    """A copy of the region for some rows. It returns what stands for each value there."""
    parts: dict[Value, Value] = {}

    def narrowed(shape: Shape) -> Shape:
        return with_size(shape, len(shape) - 2, len(rows))

    for node in region:
        for value in _by_row(node).values():
            if value not in parts:
                cut = Slice((*map(range, value.shape[:-2]), rows, range(value.shape[-1])))
                types = {"y": Type(narrowed(value.shape), value.dtype)}
                added.append(graph.append(cut, {"x": value}, types, "slice", node.label))
                parts[value] = added[-1].y
        y = Type(narrowed(node.y.shape), node.y.dtype)
        op = replace(node.op, shape=y.shape) if isinstance(node.op, Reshape) else node.op
        inputs = node.inputs | {role: parts[value] for role, value in _by_row(node).items()}
        added.append(graph.append(op, inputs, {"y": y}, "", node.label))
        added[-1].names = node.names
        parts[node.y] = added[-1].y
    return parts
