"""Computing a cheap chain in each of its readers, where that moves fewer bytes than storing it."""

from collections.abc import Iterable

from vkconv.compiler.passes.fuse_chain import Joined, loads_once, with_prologue, with_steps
from vkconv.compiler.passes.matching import on_integers
from vkconv.compiler.passes.splicing import OpenStep, opened, unstored
from vkconv.ir.chain import MAX_STEPS, Fusible
from vkconv.ir.elementwise import COMPARISONS, Elementwise
from vkconv.ir.graph import Graph, Node, Value

_MOST_READERS = 4
_CHEAP = frozenset(
    (
        *("identity", "round_float16", "round_bfloat16", "where", *COMPARISONS),
        *("add", "sub", "mul", "muladd", "max", "min", "abs"),
        *("relu", "relu6", "leaky_relu", "prelu", "clip", "hardsigmoid", "hardswish"),
    )
)


def recompute_for_a_prologue(graph: Graph, node: Node) -> None:
    """It comes before an epilogue can take the chain. Readers that are all chains have to wait,
    since they may yet become one.
    """
    if any(map(loads_once, node.y.readers)):
        recompute(graph, node)


def recompute(graph: Graph, node: Node) -> None:
    y, readers = node.y, list(node.y.readers)
    if y.is_result or not 1 < len(readers) <= _MOST_READERS or not _is_cheap(node):
        return
    makers, steps = _with_its_makers(node)
    made = {maker.y for maker in makers}
    operands = {value for maker in makers for value in maker.inputs.values()} - made
    further = [_bytes(operands.difference(reader.inputs.values())) for reader in readers]
    if sum(further) >= _bytes_if_stored(y, operands, makers):
        return
    joined = {reader: own for reader in readers if (own := _taken_by(reader, y, steps))}
    if len(joined) == len(readers):
        names = tuple([name for maker in makers for name in maker.names])
        for reader, own in joined.items():
            graph.put([reader], *own, reader.position).names = names + reader.names
        graph.prune([y])


def _is_cheap(node: Node) -> bool:
    if not isinstance(node.op, Elementwise) or on_integers(node) or len(node.outputs) > 1:
        return False
    return all(step.function in _CHEAP for step in node.op.steps)


def _with_its_makers(node: Node) -> tuple[list[Node], list[OpenStep]]:
    """A chain and the cheap ones that lead only to it, as nodes and as their steps."""
    assert isinstance(node.op, Elementwise)
    makers, steps, waiting = [node], opened(node.op.steps, node, node.y), [node]
    while waiting and len(steps) < MAX_STEPS:
        reader = waiting.pop()
        for value in dict.fromkeys(reader.inputs.values()):
            maker = value.producer
            is_own = value.sole_reader is reader and value.shape == node.y.shape
            if maker and is_own and _is_cheap(maker):
                assert isinstance(maker.op, Elementwise)
                if own := unstored(opened(maker.op.steps, maker, value), value, reader):
                    makers.insert(0, maker)
                    waiting.append(maker)
                    steps = own + steps
    return makers, steps


def _bytes_if_stored(y: Value, operands: set[Value], makers: list[Node]) -> int:
    """With the best other fusion: a reader keeps y, or the chain is an operand's epilogue."""
    size = y.type.nbytes
    spared = [
        2 * value.type.nbytes
        for value in operands
        if value.producer and isinstance(value.producer.op, Fusible) and value.shape == y.shape
        if value.sole_reader in makers
    ]
    return _bytes(operands) + (1 + len(y.readers)) * size - max([size, *spared])


def _taken_by(reader: Node, value: Value, steps: list[OpenStep]) -> Joined | None:
    if (first := unstored(steps, value, reader)) is None:
        return None
    if loads_once(reader):
        return with_prologue(reader, value, first)
    if isinstance(reader.op, Elementwise) and reader.y.shape == value.shape:
        return with_steps(reader, first)
    return None


def _bytes(values: Iterable[Value]) -> int:
    return sum([value.type.nbytes for value in values])
