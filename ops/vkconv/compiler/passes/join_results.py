"""Joining chains that share a value into one with several results, so the value moves only once.

It comes after the layouts and the types are chosen, and changes neither. So it also changes no bit,
unless the precision has made a value float16.
"""

from collections.abc import Hashable
from dataclasses import replace

from vkconv.compiler.passes.splicing import OpenStep, closed, opened
from vkconv.core.dtypes import FLOAT16
from vkconv.ir.elementwise import OPERANDS, Elementwise
from vkconv.ir.graph import Graph, Node, Value

_REACH = 32
"""The most nodes between two chains. It keeps the pass linear, and the results' lives short."""


def join_results(graph: Graph) -> None:
    order: list[Node] = []
    for node in graph.nodes():
        if not (_streams(node) and _join_an_earlier(graph, order, node)):
            order.append(node)
    for position, node in enumerate(order, 1):
        node.position = position


def _join_an_earlier(graph: Graph, order: list[Node], node: Node) -> bool:
    """The joined chain takes the earlier one's place. What the later one needs moves before it."""
    operands, needed, for_needed = {*node.inputs.values()}, set[Node](), set[Value]()
    for at in reversed(range(len(order))[-_REACH:]):
        earlier = order[at]
        made = earlier.outputs.values()
        is_free = for_needed.isdisjoint(made)
        if is_free and _suits(earlier, node) and (joined := _joined(graph, earlier, node)):
            between = order[at + 1 :]
            first = [each for each in between if each in needed]
            order[at:] = [*first, joined, *[each for each in between if each not in needed]]
            return True
        if not is_free or not operands.isdisjoint(made):
            needed.add(earlier)
            for_needed.update(earlier.inputs.values())
    return False


def _streams(node: Node) -> bool:
    """Whether it is a chain that gives floats, and walks all its large values in one order."""
    if not isinstance(node.op, Elementwise):
        return False
    are_floats = all(value.dtype.kind == "f" for value in node.outputs.values())
    return are_floats and len({*map(_axes, _large(node))}) == 1


def _suits(earlier: Node, node: Node) -> bool:
    return (
        earlier.y.shape == node.y.shape
        and _streams(earlier)
        and earlier.op.traps_overflow == node.op.traps_overflow
        and not _large(earlier).isdisjoint(_large(node))
    )


def _large(node: Node) -> set[Value]:
    """Its results, and the operands that do not broadcast."""
    values = (*node.inputs.values(), *node.outputs.values())
    return {value for value in values if value.shape == node.y.shape}


def _axes(value: Value) -> tuple[int, ...]:
    return tuple([axis for axis in value.view.order if value.shape[axis] > 1])


def _joined(graph: Graph, earlier: Node, node: Node) -> Node | None:
    assert isinstance(earlier.op, Elementwise)
    assert isinstance(node.op, Elementwise)
    steps = opened(earlier.op.steps, earlier)
    if steps[-1].kept:
        return None
    steps[-1] = steps[-1]._replace(kept=earlier.y)
    later = opened(node.op.steps, node)
    for at, step in enumerate(steps.copy()):
        if (value := step.kept) is None or node not in value.readers:
            continue
        if value.sole_reader:
            steps[at] = step._replace(kept=None)
        if value.dtype == FLOAT16 and not node.op.traps_overflow:
            steps.append(step := OpenStep("round_float16", (step.result,), object()))
        later = [_reading(each, value, step.result) for each in later]
    if not (chain := closed(steps + later, OPERANDS)):
        return None
    op = replace(node.op, steps=chain.chain, dtype=node.y.dtype)
    return graph.put([earlier, node], op, chain.inputs, {"y": node.y, **chain.kept}, node.position)


def _reading(step: OpenStep, value: Value, result: Hashable) -> OpenStep:
    """The step, with an earlier step's result in the place of a stored value."""
    return step._replace(arguments=tuple([result if a is value else a for a in step.arguments]))
