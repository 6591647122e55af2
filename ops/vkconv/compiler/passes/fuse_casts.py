"""The casts of a product's parameters, as autocast makes them. They still round.

Weights that are no constants are packed on each call, and the packing rounds them. The epilogue
rounds a bias.
"""

from dataclasses import replace

from vkconv.compiler.passes.fuse_chain import OF_EPILOGUE
from vkconv.compiler.passes.splicing import OpenStep, closed, opened
from vkconv.core.dtypes import FLOAT16, FLOAT32
from vkconv.ir.chain import operands_of
from vkconv.ir.contraction import Contraction
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.matmul import Matmul
from vkconv.ir.movement import Reshape, Transpose

_ROUNDINGS = {("identity", FLOAT16): "round_float16", ("round_bfloat16", FLOAT32): "round_bfloat16"}


def fuse_casts(graph: Graph, node: Node) -> Node | None:
    if not isinstance(node.op, Contraction):
        return None
    return _of_weights(graph, node) or _of_bias(graph, node)


def _of_weights(graph: Graph, node: Node) -> Node | None:
    op, w = node.op, node.inputs["w"]
    assert isinstance(op, Contraction)
    if isinstance(op, Matmul) and op.is_thin(node.inputs["x"].shape, w.shape):
        return None
    if op.quantization or op.w_rounding or [*node.inputs.values()].count(w) > 1:
        return None
    path = [w]
    while path[-1].sole_reader and (move := path[-1].producer):
        if not isinstance(move.op, Reshape | Transpose):
            break
        path.append(move.inputs["x"])
    if (cast := _cast(path[-1])) is None:
        return None
    before, rounding = cast
    graph.replace(before.y, before.inputs["a"])
    for value in path:
        value.dtype = FLOAT32
    fused = graph.fuse([before, node], replace(op, w_rounding=rounding), node.inputs)
    fused.label = node.label
    return fused


def _of_bias(graph: Graph, node: Node) -> Node | None:
    op, bias = node.op, node.inputs.get("bias")
    assert isinstance(op, Contraction)
    if bias is None or (cast := _cast(bias)) is None or [*node.inputs.values()].count(bias) > 1:
        return None
    before, rounding = cast
    spread = graph.emit(Reshape(op.bias_shape(node.y.shape)), "reshape", node, x=before.inputs["a"])
    given = {role: value for role, value in node.inputs.items() if role != "bias"}
    steps = [OpenStep(rounding, (spread,), bias), *opened(op.whole_epilogue(["bias"]), node)]
    if joined := closed(steps, OF_EPILOGUE):
        for role in operands_of(op.epilogue):
            del given[role]
        fused = graph.fuse(
            [before, node], replace(op, epilogue=joined.chain), given | joined.inputs
        )
        fused.label = node.label
        return fused
    graph.prune([spread])
    return None


def _cast(value: Value) -> tuple[Node, str] | None:
    """The cast from float32 that makes a value with one reader, and the function that rounds so."""
    node = value.producer
    if not (node and value.sole_reader and isinstance(node.op, Elementwise)):
        return None
    (function, arguments, _), *more = node.op.steps
    if more or arguments != ("a",) or node.op.traps_overflow or len(node.outputs) > 1:
        return None
    rounding = _ROUNDINGS.get((function, value.dtype))
    return (node, rounding) if rounding and node.inputs["a"].dtype == FLOAT32 else None
