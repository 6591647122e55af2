"""Dropping the overflow watches of "half" that can tell nothing. Each would take a pass over its
value, and keep that in memory, such as the floats between a quantized model's layers.
"""

from vkconv.ir.attention import Attention
from vkconv.ir.chain import RESULTS
from vkconv.ir.contraction import Contraction
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.movement import Concat, Movement, Reshape, Transpose
from vkconv.ir.reduce import Norm, OverflowWatch, Reduce

_KEEP_A_NAN = frozenset(("identity", "add", "sub", "mul", "div", "max", "min", "dequantize"))


def drop_idle_watches(graph: Graph) -> None:
    needed, idle = _at_risk(graph) - _shown_elsewhere(graph), set[Value]()
    for node in graph.nodes():
        op, inputs = node.op, [*node.inputs.values()]
        if isinstance(op, OverflowWatch) and inputs[0] not in needed:
            idle.add(node.y)
        if isinstance(op, Movement) and inputs[0] in idle:
            idle.add(node.y)
        if isinstance(op, Concat) and not idle.isdisjoint(inputs):  # It joins the plan's peaks.
            kept = [part for part in inputs if part not in idle] or inputs[-1:]
            parts = dict(zip(node.inputs, kept, strict=False))
            graph.replace(node.y, graph.emit(op, node.names[0], node, **parts))
            graph.prune([node.y])


def _at_risk(graph: Graph) -> set[Value]:
    """Only what follows a product of floats can overflow."""
    found = set[Value]()
    for node in graph.nodes():
        op = node.op
        rounds = isinstance(op, Attention) or (isinstance(op, Contraction) and not op.exact)
        if rounds or not found.isdisjoint(node.inputs.values()):
            found.update(y for y in node.outputs.values() if y.dtype.kind == "f")
    return found


def _shown_elsewhere(graph: Graph) -> set[Value]:
    """The values of which any NaN reaches another watched one, as through a dynamic scale."""
    found = set[Value]()
    for node in reversed(graph.nodes()):
        y = node.y
        is_watched = any(isinstance(reader.op, OverflowWatch) for reader in y.readers)
        if (is_watched or y in found) and y.dtype.kind == "f" and y.type.size:
            found.update(_passed_on(node))
    return found


def _passed_on(node: Node) -> list[Value]:
    """The operands of which each NaN is sure to reach the result."""
    op = node.op
    if isinstance(op, Reshape | Transpose):
        return [node.inputs["x"]]
    if isinstance(op, Reduce | Norm):
        return [] if op.prologue or op.epilogue else [node.inputs["x"]]
    if not isinstance(op, Elementwise):
        return []
    reaching: set[str | float] = {RESULTS[len(op.steps) - 1]}
    for name, step in reversed([*zip(RESULTS, op.steps, strict=False)]):
        if name in reaching and step.function in _KEEP_A_NAN:
            reaching.update(step.arguments)
    return [value for role, value in node.inputs.items() if role in reaching]
