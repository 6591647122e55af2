"""Merging elementwise ops into chains."""

from dataclasses import replace

from vkconv.compiler.passes.matching import on_integers
from vkconv.core.dtypes import FLOAT16
from vkconv.ir.contraction import Contraction
from vkconv.ir.elementwise import (
    COMPARISONS,
    MAX_NUMBERS,
    MAX_STEPS,
    OPERANDS,
    RESULTS,
    ChainInstruction,
    Elementwise,
)
from vkconv.ir.graph import Graph, Node
from vkconv.ir.movement import Reshape, Transpose
from vkconv.ir.reduce import Norm

_MOST_MOVES = 4


def absorb_producer(graph: Graph, node: Node) -> Node | None:
    if not isinstance(later := node.op, Elementwise) or on_integers(node):
        return None
    for value in node.inputs.values():
        before = value.producer
        if before is None or not isinstance(first := before.op, Elementwise):
            continue
        # A smaller value would be computed many times over, and another type is a rounding.
        exact = value.dtype.kind == "f" and value.dtype == node.y.dtype
        exact |= first.steps[-1].function in COMPARISONS and not on_integers(before)
        if value.sole_reader is not node or value.shape != node.y.shape or not exact:
            continue
        values = (*before.inputs.values(), *node.inputs.values())
        operands = [each for each in dict.fromkeys(values) if each is not value]
        count, numbers = len(first.steps), len(first.numbers) + len(later.numbers)
        if len(operands) > len(OPERANDS) or numbers > MAX_NUMBERS:
            continue
        if count + len(later.steps) > MAX_STEPS:
            continue
        first_steps = _with_its_rounding(first, before)
        roles = dict(zip(operands, OPERANDS, strict=False)) | {value: RESULTS[count - 1]}
        early = {role: roles[each] for role, each in before.inputs.items()}
        late = {role: roles[each] for role, each in node.inputs.items()}
        late |= dict(zip(RESULTS, RESULTS[count:], strict=False))
        steps = [s.renamed(early) for s in first_steps] + [s.renamed(late) for s in later.steps]
        chain = Elementwise(tuple(steps), dtype=node.y.dtype)
        return graph.fuse([before, node], chain, dict(zip(OPERANDS, operands, strict=False)))
    return None


def _with_its_rounding(op: Elementwise, node: Node) -> tuple[ChainInstruction, ...]:
    """A cast to float16 rounds as it is stored. Within a chain it has to say so."""
    last = op.steps[-1]
    if last.function == "identity" and node.y.dtype == FLOAT16:
        return (*op.steps[:-1], last._replace(function="round_float16"))
    return op.steps


def hoist(graph: Graph, node: Node) -> Node | None:
    """Move a function of one value above the reshapes and transposes that lead to it, such as a
    pixel shuffle's. It then follows an op that can absorb it.
    """
    if not isinstance(node.op, Elementwise) or len(set(node.inputs.values())) > 1:
        return None
    value, moves = node.inputs["a"], list[Node]()
    while value.sole_reader and (move := value.producer) and len(moves) <= _MOST_MOVES:
        if not isinstance(move.op, Reshape | Transpose):
            break
        moves.insert(0, move)
        value = move.inputs["x"]
    absorbs = value.producer and isinstance(value.producer.op, Contraction | Elementwise | Norm)
    if not (absorbs and value.sole_reader and value.dtype == node.y.dtype):
        return None
    if not 0 < len(moves) <= _MOST_MOVES:
        return None
    op, positions = replace(node.op, dtype=value.dtype), [each.position for each in (*moves, node)]
    graph.replace(node.y, moves[-1].y)
    graph.remove(node)
    early = graph.append(op, dict.fromkeys(node.inputs, value), {"y": value.type}, "", node.label)
    early.names = node.names
    graph.rewire(moves[0], x=early.y)
    for each, position in zip((early, *moves), positions, strict=True):
        each.position = position
    return None
