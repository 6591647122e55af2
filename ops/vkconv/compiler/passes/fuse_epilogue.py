"""Moving the elementwise ops that follow a convolution or a matrix product into its epilogue."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vkconv.compiler.passes import channel_table
from vkconv.compiler.passes.matching import Argument, activation_of, follower, runs_along
from vkconv.core.weights import Weights, pack
from vkconv.ir.activations import IDENTITY, Activation
from vkconv.ir.contraction import Contraction, Epilogue
from vkconv.ir.graph import Graph, Node, Value, values_of
from vkconv.ir.matmul import Matmul
from vkconv.ir.movement import Reshape

_AFFINE = ("add", "sub", "mul", "div", "muladd")


class _Ending(NamedTuple):
    epilogue: Epilogue
    operands: dict[str, Value]


def absorb_follower(graph: Graph, node: Node) -> Node | None:
    if not isinstance(op := node.op, Contraction) or op.epilogue.order != "before":
        return None
    if (found := follower(node.y)) is None:
        return None
    after, function, others = found
    ending = _per_channel(graph, node, after, function, others) or _other(node, function, others)
    if ending is None:
        return None
    return graph.fuse(
        [node, after], replace(op, epilogue=ending.epilogue), node.inputs | ending.operands
    )


def _per_channel(
    graph: Graph, node: Node, after: Node, function: str, others: list[Argument]
) -> _Ending | None:
    """Constants fold into a table beside the weights, which stay as they are."""
    op, y, bias = node.op, node.y, node.inputs.get("bias")
    assert isinstance(op, Contraction)
    epilogue, axis = op.epilogue, op.channel_axis(len(y.shape))
    values = [each for each in others if isinstance(each, Value)]
    # A batch of products may be computed transposed, and then has no channels.
    batched = type(op) is Matmul and len(node.inputs["w"].shape) > 2
    if epilogue.activation != IDENTITY or epilogue.gain != 1 or batched:
        return None
    if function == "prelu" and values:
        epilogue = epilogue._replace(activation=Activation("prelu"))
    elif function not in _AFFINE or "residual" in node.inputs:
        return None
    if not all(runs_along(value, axis, y) or math.prod(value.shape) == 1 for value in values):
        return None
    channels = y.shape[axis]
    if function == "add" and values and bias is None and runs_along(values[0], axis, y):
        return _Ending(epilogue, {"bias": _flattened(graph, values[0], after)})
    sources = values if bias is None else [*values, bias]
    if any(value.constant is None for value in sources):
        return None

    def fold() -> Weights | None:
        so_far = channel_table.of_bias(channels, _array(bias) if bias else np.zeros(channels))
        table = channel_table.folded(so_far, function, [*map(_array, others)])
        return None if table is None else pack(table)

    key = ("table", channels, function, *[e if isinstance(e, float) else None for e in others])
    table = graph.derived(key, sources, fold)
    return _Ending(epilogue._replace(table=True), {"bias": table}) if table else None


def _array(argument: Argument) -> channel_table.Array:
    return np.asarray(
        values_of(argument) if isinstance(argument, Value) else argument, "f8"
    ).ravel()


def _flattened(graph: Graph, value: Value, reader: Node) -> Value:
    shape = (math.prod(value.shape),)
    if value.constant is not None:
        return graph.constant(value.constant.reshape(shape))
    return value if value.shape == shape else graph.emit(Reshape(shape), "reshape", reader, x=value)


def _other(node: Node, function: str, others: list[Argument]) -> _Ending | None:
    assert isinstance(node.op, Contraction)
    epilogue = node.op.epilogue
    plain = epilogue.activation == IDENTITY and epilogue.gain == 1
    if activation := activation_of(function, others):
        return _Ending(epilogue._replace(activation=activation), {}) if plain else None
    match function, others:
        case "mul", [float(gain)] if epilogue.gain == 1:
            return _Ending(epilogue._replace(gain=gain), {})
        case "add" | "mul", [Value() as other] if other.shape == node.y.shape:
            if "residual" not in node.inputs:
                ordered = epilogue._replace(
                    order="times" if function == "mul" else "before" if plain else "after"
                )
                return _Ending(ordered, {"residual": other})
    return None


def join_gate(graph: Graph, node: Node) -> Node | None:
    """activation(x · G) × (x · U) in one dispatch, if x has few rows or G and U are quantized."""
    last = node.op
    if not isinstance(last, Matmul) or last.epilogue.order != "times":
        return None
    other = node.inputs["residual"].producer
    if other is None or other.y.sole_reader is not node or other.y.dtype != node.y.dtype:
        return None
    if not isinstance(first := other.op, Matmul) or "up" in other.inputs:
        return None
    bare = replace(last, epilogue=Epilogue())
    endings = {other: first.epilogue, node: last.epilogue._replace(order="before")}
    up, gate = sorted(endings, key=lambda each: endings[each] != Epilogue())
    shared = {role: value for role, value in node.inputs.items() if role in ("x", "ids")}
    gate_w, up_w = gate.inputs["w"], up.inputs["w"]
    if (
        replace(first, epilogue=Epilogue()) != bare
        or not bare.is_thin(shared["x"].shape, up_w.shape)
        or endings[up] != Epilogue()
        or endings[gate] != Epilogue(endings[gate].activation)
        or "bias" in node.inputs
        or other.inputs != shared | {"w": other.inputs["w"]}
        or (up_w.type, up_w.constant is None) != (gate_w.type, gate_w.constant is None)
        or other.y is node.inputs["w"]
    ):
        return None
    inputs = shared | {"w": gate_w, "up": up_w}
    return graph.fuse([other, node], replace(bare, epilogue=endings[gate]), inputs)
