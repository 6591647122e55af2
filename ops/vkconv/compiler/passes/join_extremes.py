"""Finding the maximum and the minimum of one value in one pass, as dynamic quantization wants."""

from dataclasses import replace

from vkconv.compiler.passes.fuse_chain import OF_EPILOGUE, has_rare
from vkconv.compiler.passes.matching import has_chains, on_integers
from vkconv.compiler.passes.splicing import OpenStep, closed, opened, position_for
from vkconv.core.dtypes import FLOAT32
from vkconv.ir.chain import operands_of
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.reduce import Extremes, Reduce

_OWN = {"max": "y", "min": "z"}


def join_extremes(graph: Graph, node: Node) -> None:
    """The chains that read nothing but their results come along, if the epilogue has room."""
    if _kind(node) != "max":
        return
    for other in node.inputs["x"].readers:
        if _kind(other) == "min" and _rows(other) == _rows(node):
            pair = sorted([other, node], key=lambda each: each.position)
            if _joined(graph, pair + _followers(pair)) or _joined(graph, pair):
                return


def _kind(node: Node) -> str | None:
    """That of a reduction of floats, whose result needs no rounding to be read from a register."""
    if type(op := node.op) is not Reduce or not node.inputs["x"].type.nbytes:
        return None
    is_exact = node.y.dtype == FLOAT32 or not has_chains(node)
    types = {role: value.type for role, value in node.inputs.items()}
    return op.kind if is_exact and op.accepts(types) else None


def _rows(node: Node) -> tuple[Extremes, dict[str, Value]]:
    """The op that gives both extremes of a reduction's rows, and the operands that it loads."""
    op = node.op
    assert isinstance(op, Reduce)
    loaded = {role: node.inputs[role] for role in ("x", *operands_of(op.prologue))}
    return Extremes(op.axes, groups=op.groups, prologue=op.prologue), loaded


def _followers(pair: list[Node]) -> list[Node]:
    results = {each.y for each in pair}
    readers = dict.fromkeys(reader for each in pair for reader in each.y.readers)
    return [
        reader
        for reader in readers
        if isinstance(reader.op, Elementwise) and not on_integers(reader)
        if results.issuperset(reader.inputs.values()) and not has_rare(reader.op.steps)
    ]


def _joined(graph: Graph, nodes: list[Node]) -> Node | None:
    """The last node gives the result, and the others' are kept where they are still read."""
    steps, last = [], nodes[-1]
    for node in nodes:
        is_read = node.y.is_result or not set(nodes).issuperset(node.y.readers)
        steps += _steps(node, kept=node.y if is_read and node is not last else None)
    if not (joined := closed(steps, OF_EPILOGUE)):
        return None
    op, loaded = _rows(nodes[0])
    traps = any(node.op.traps_overflow for node in nodes)
    op = replace(op, epilogue=joined.chain, dtype=last.y.dtype, traps_overflow=traps)
    inputs, outputs = loaded | joined.inputs, {"y": last.y, **joined.kept}
    is_circular = not {node.y for node in nodes}.isdisjoint(inputs.values())
    if is_circular or not op.accepts({role: value.type for role, value in inputs.items()}):
        return None
    position = position_for(nodes, inputs, outputs)
    return None if position is None else graph.put(nodes, op, inputs, outputs, position)


def _steps(node: Node, kept: Value | None) -> list[OpenStep]:
    op = node.op
    if isinstance(op, Elementwise):
        steps = opened(op.steps, node)
    else:
        assert isinstance(op, Reduce)
        own = {"y": _OWN[op.kind]}
        steps = opened(tuple([step.renamed(own) for step in op.epilogue]), node)
        if not steps:
            return [OpenStep("identity", (own["y"],), node.y, kept)]
    return [*steps, OpenStep("identity", (steps[-1].result,), node.y, kept)]
