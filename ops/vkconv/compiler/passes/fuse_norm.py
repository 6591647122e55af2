"""Moving the adds before a norm, and the weight, term and activation after it, into the norm."""

from dataclasses import replace

from vkconv.compiler.passes.matching import Argument, activation_of, follower, single_call
from vkconv.core.weights import pack
from vkconv.ir.activations import IDENTITY
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.reduce import ADDENDS, Norm

_ROLES = {"mul": ("weight",), "add": ("term",), "muladd": ("weight", "term")}


def absorb_follower(graph: Graph, node: Node) -> Node | None:
    norm = node.op
    if not isinstance(norm, Norm) or norm.activation != IDENTITY or norm.keeps_sum:
        return None
    if (found := follower(node.y)) is None:
        return None
    after, function, others = found
    if activation := activation_of(function, others):
        return graph.fuse([node, after], replace(norm, activation=activation), node.inputs)
    roles = _ROLES.get(function, ())
    if not roles or node.inputs.keys() & {"term", *roles}:
        return None
    added = {role: _as_value(graph, each) for role, each in zip(roles, others, strict=True)}
    return graph.fuse([node, after], norm, node.inputs | added)


def absorb_add(graph: Graph, node: Node) -> Node | None:
    if not isinstance(node.op, Norm) or ADDENDS[-1] in node.inputs:
        return None
    norm = replace(node.op, dtype=node.y.dtype)
    addends = [node.inputs[role] for role in ADDENDS if role in node.inputs]
    others = {role: value for role, value in node.inputs.items() if role not in ADDENDS}
    # The norm adds from left to right, so only its first two addends can be split without a change
    # of order. The parts go first.
    for at, value in enumerate(addends[:2]):
        before, made = value.producer, single_call(value.producer)
        if before is None or made is None or made[0] != "add" or value.type != node.y.type:
            continue
        parts = [*(_as_value(graph, each) for each in made[1]), *addends[:at], *addends[at + 1 :]]
        inputs = dict(zip(ADDENDS, parts, strict=False)) | others
        if value.sole_reader is node and value not in inputs.values():
            return graph.fuse([before, node], norm, inputs)
        # Others need the sum, so the norm moves up to the add, if its other operands are there.
        ready = all(
            not v.producer or v.producer.position < before.position for v in others.values()
        )
        if len(addends) == 1 and ready:
            fused = graph.fuse([before, node], replace(norm, keeps_sum=True), inputs, sum=value)
            fused.position = before.position
            return fused
    return None


def _as_value(graph: Graph, argument: Argument) -> Value:
    if isinstance(argument, Value):
        return argument
    return graph.constant(graph.memo.get(("constant", argument), lambda: pack(float(argument))))
