"""Merging an elementwise op into another, or into the prologue or the epilogue of a fusible op."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from vkconv.compiler.passes.hoist import hoist
from vkconv.compiler.passes.matching import call_of, on_integers, takes_levels
from vkconv.compiler.passes.splicing import OpenStep, closed, opened, position_for, unstored
from vkconv.ir.chain import MAX_OPERANDS, RARE, Chain, Fusible, kept_types, operands_of
from vkconv.ir.contraction import Contraction
from vkconv.ir.elementwise import OPERANDS, Elementwise
from vkconv.ir.graph import Graph, Node, Value

_OF_PROLOGUE, OF_EPILOGUE = ([f"{own}{i + 1}" for i in range(MAX_OPERANDS)] for own in "xy")


class Joined(NamedTuple):
    """A node that a fusion could make."""

    op: Elementwise | Fusible
    inputs: dict[str, Value]
    outputs: dict[str, Value]


def join_producer(graph: Graph, node: Node) -> Node | None:
    """An elementwise op joins an op that makes one of its operands. It takes in all chains first,
    since those can go no further once it is in an epilogue.
    """
    if not isinstance(node.op, Elementwise) or on_integers(node) or _waits_for_its_reader(node):
        return None
    if fused := _joined(graph, node):
        return fused
    for before in _producers(node):
        if hoisted := hoist(graph, before, node):
            return _joined(graph, hoisted)  # Otherwise it could be hoisted back and forth for ever.
    return None


def _waits_for_its_reader(node: Node) -> bool:
    """A dequantization joins the op after it first, so that only bytes are stored."""
    match call_of(node.y):
        case "dequantize", [Value() as x, *_]:
            return x.dtype.itemsize == 1 and takes_levels(node.y)
    return False


def _producers(node: Node) -> list[Node]:
    """The latest first. A smaller value would be computed many times over."""
    values = [v for v in node.inputs.values() if v.sole_reader is node and v.shape == node.y.shape]
    producers = [v.producer for v in values if v.producer and v.producer.y is v]
    return sorted(producers, key=lambda each: -each.position)


def _joined(graph: Graph, node: Node) -> Node | None:
    producers = _producers(node)
    for join in (_join_chain, _join_epilogue):
        for before in producers:
            if fused := join(graph, before, node):
                return fused
    return None


def _join_chain(graph: Graph, before: Node, node: Node) -> Node | None:
    if not isinstance(before.op, Elementwise) or on_integers(before):
        return None
    first = unstored(opened(before.op.steps, before, before.y), before.y, node)
    joined = with_steps(node, first) if first else None
    return joined and _fused(graph, [before, node], *joined)


def with_steps(node: Node, first: list[OpenStep]) -> Joined | None:
    """An elementwise node with these steps before its own."""
    assert isinstance(node.op, Elementwise)
    if on_integers(node) or not (joined := closed(first + opened(node.op.steps, node), OPERANDS)):
        return None
    op = replace(node.op, steps=joined.chain, dtype=node.y.dtype)
    if op.on_integers(value.dtype for value in (node.y, *joined.inputs.values())):
        return None  # Its floats would all be inside it.
    return Joined(op, joined.inputs, {"y": node.y, **joined.kept})


def _join_epilogue(graph: Graph, before: Node, node: Node) -> Node | None:
    if not isinstance(op := before.op, Fusible):
        return None
    assert isinstance(node.op, Elementwise)
    first = unstored(opened(op.epilogue, before, before.y), before.y, node)
    if first is None or has_rare(node.op.steps):
        return None
    steps = first + opened(node.op.steps, node)
    if not (joined := closed(steps, OF_EPILOGUE, {} if first else {before.y: "y"})):
        return None
    inputs = _without(before.inputs, op.epilogue) | joined.inputs
    outputs = _without(before.outputs, op.epilogue) | joined.kept | {"y": node.y}
    op = replace(op, epilogue=joined.chain, dtype=node.y.dtype)
    return _fused(graph, [before, node], op, inputs, outputs)


def join_operand(graph: Graph, node: Node) -> Node | None:
    """An epilogue takes in a chain that makes one of its operands. That is left over where several
    steps read the operand, since they had to become one first.
    """
    if not isinstance(op := node.op, Fusible):
        return None
    fixed = _without(node.inputs, op.epilogue)
    for value in [node.inputs[role] for role in operands_of(op.epilogue)]:
        before = value.producer
        if before is None or not isinstance(before.op, Elementwise) or before.y is not value:
            continue
        if value.sole_reader is not node or value in fixed.values():
            continue
        if value.shape != node.y.shape and not _is_a_scale(before, node):
            continue
        if on_integers(before) or has_rare(before.op.steps):
            continue
        first = unstored(opened(before.op.steps, before, value), value, node)
        if first and (joined := closed(first + opened(op.epilogue, node), OF_EPILOGUE)):
            taking = replace(op, epilogue=joined.chain, dtype=node.y.dtype)
            outputs = _without(node.outputs, op.epilogue) | joined.kept
            if fused := _fused(graph, [node, before], taking, fixed | joined.inputs, outputs):
                return fused
    return None


def _is_a_scale(chain: Node, reader: Node) -> bool:
    """Whether it is one product for each channel at most. That costs less than a dispatch."""
    if not isinstance(op := reader.op, Contraction) or (own := call_of(chain.y)) is None:
        return False
    shape = op.bias_shape(reader.y.shape)
    return own[0] == "mul" and chain.y.shape in ((), shape)


def join_prologue(graph: Graph, node: Node) -> Node | None:
    return absorb_before(graph, node) if loads_once(node) else None


def loads_once(node: Node) -> bool:
    """Whether a prologue would run once for each element. A product first asks whether it pays."""
    return isinstance(node.op, Fusible) and not isinstance(node.op, Contraction)


def absorb_before(graph: Graph, node: Node) -> Node | None:
    """A fusible op takes in a chain that makes its x. If others need that value too, it is kept."""
    op = node.op
    assert isinstance(op, Fusible)
    for value in dict.fromkeys([node.inputs[role] for role in ("x", *operands_of(op.prologue))]):
        before = value.producer
        if before is None or not isinstance(before.op, Elementwise) or before.y is not value:
            continue
        if on_integers(before) or has_rare(before.op.steps):
            continue
        if not (first := unstored(opened(before.op.steps, before, value), value, node)):
            continue
        if value.sole_reader is not node:
            if first[-1].kept:
                continue
            first[-1] = first[-1]._replace(kept=value)
        joined = with_prologue(node, value, first)
        if joined and (fused := _fused(graph, [before, node], *joined)):
            fused.label = node.label
            return fused
    return None


def with_prologue(node: Node, value: Value, first: list[OpenStep]) -> Joined | None:
    """A fusible node whose prologue starts with these steps, which give one of its operands."""
    op, x = node.op, node.inputs["x"]
    assert isinstance(op, Fusible)
    beside = {role: node.inputs[role] for role in op.loaded_with_x}
    fixed = _without(node.inputs, op.prologue) | beside
    del fixed["x"]
    if value.shape != x.shape or value in fixed.values():
        return None
    made = {step.result for step in first}
    given = [x, *[each for step in first for each in step.arguments if isinstance(each, Value)]]
    whole = [each for each in given if each.shape == x.shape and each not in made]
    # Of several, x should be of floats, and not one that the op loads anyway or a constant.
    whole.sort(key=lambda v: (v.dtype.kind != "f", v in beside.values(), v.constant is not None))
    if not whole or not op.loads_as((main := whole[0]).dtype, x.dtype):
        return None
    own = {each: role for role, each in beside.items()} | {main: "x"}
    if not (joined := closed(first + opened(op.prologue, node), _OF_PROLOGUE, own)):
        return None
    inputs = {"x": main} | fixed | joined.inputs
    taking = replace(op, prologue=joined.chain, dtype=node.y.dtype)
    if not taking.accepts({role: each.type for role, each in inputs.items()}):
        return None
    return Joined(taking, inputs, _without(node.outputs, op.prologue) | joined.kept)


def _fused(
    graph: Graph,
    old: Sequence[Node],
    op: Elementwise | Fusible,
    inputs: dict[str, Value],
    outputs: dict[str, Value],
) -> Node | None:
    """None if the op does not accept its chains, or no place in the order suits the node."""
    if isinstance(op, Fusible) and not op.accepts({role: v.type for role, v in inputs.items()}):
        return None
    if (position := position_for(old, inputs, outputs)) is None:
        return None
    if not op.traps_overflow and any(node.op.traps_overflow for node in old):
        op = replace(op, traps_overflow=True)
    return graph.put(old, op, inputs, outputs, position)


def _without(values: dict[str, Value], chain: Chain) -> dict[str, Value]:
    """Those that are neither operands nor kept results of a chain."""
    roles = {*operands_of(chain), *kept_types(chain, ())}
    return {role: value for role, value in values.items() if role not in roles}


def has_rare(chain: Chain) -> bool:
    return any(step.function in RARE for step in chain)
