"""The fusions that only convolutions and matrix products have. They come after tiling."""

import math
from dataclasses import replace

from vkconv.compiler.passes import fuse_chain
from vkconv.compiler.passes.splicing import closed, opened, unstored
from vkconv.ir.bottleneck import INNER, Bottleneck
from vkconv.ir.chain import operands_of
from vkconv.ir.contraction import Contraction
from vkconv.ir.conv import Conv
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.matmul import Matmul
from vkconv.ir.movement import Reshape, Transpose
from vkconv.kernels.matmul import bottleneck
from vkconv.kernels.policy import Target


def split_channels(graph: Graph, node: Node) -> None:
    """A convolution stores a pixel shuffle. Once its result has the channels on several axes, the
    transpose and the reshape that follow are views, in the layout that their readers wish for.
    """
    op, reshape = node.op, node.y.sole_reader
    if not isinstance(op, Conv) or op.channel_axes or op.quantization:
        return
    if not (reshape and isinstance(reshape.op, Reshape) and (turn := reshape.y.sole_reader)):
        return
    y, split, axis = node.y.shape, reshape.y.shape, op.channel_axis(len(node.y.shape))
    end = axis + 1 + len(split) - len(y)
    is_split = end > axis + 1 and (split[:axis], split[end:]) == (y[:axis], y[axis + 1 :])
    if not is_split or not isinstance(turn.op, Transpose) or math.prod(op.image(y)) == 1:
        return
    inputs = dict(node.inputs)
    for role in operands_of(op.epilogue):
        shape = (1,) * (len(y) - len(inputs[role].shape)) + inputs[role].shape
        axes = split[axis:end] if shape[axis] > 1 else (1,) * (end - axis)
        own = Reshape((*shape[:axis], *axes, *shape[axis + 1 :]))
        inputs[role] = graph.emit(own, "reshape", node, x=inputs[role])
    fused = graph.fuse([node, reshape], replace(op, channel_axes=split[axis:end]), inputs)
    while (reader := _past_moves(fused.y)) and isinstance(reader.op, Elementwise):
        fused = reader
        while joined := fuse_chain.join_producer(graph, fused):
            fused = joined
        if not isinstance(fused.op, Conv):
            return


def _past_moves(value: Value) -> Node | None:
    """The first op that reads it alone, other than reshapes and transposes."""
    while (reader := value.sole_reader) and isinstance(reader.op, Reshape | Transpose):
        value = reader.y
    return reader


def join_gate(graph: Graph, node: Node) -> Node | None:
    """f(x · G, x · U) in one dispatch, if x has few rows."""
    last = node.op
    if not isinstance(last, Matmul) or not node.inputs.keys().isdisjoint(("bias", "up")):
        return None
    if not last.is_thin(node.inputs["x"].shape, (w := node.inputs["w"]).shape):
        return None
    shared = {role: value for role, value in node.inputs.items() if role in ("x", "ids")}
    for value in [node.inputs[role] for role in operands_of(last.epilogue)]:
        other = value.producer
        if other is None or value.sole_reader is not node or value.shape != node.y.shape:
            continue
        if not isinstance(first := other.op, Matmul) or value in (w, *shared.values()):
            continue
        up, roles = other.inputs["w"], other.inputs.keys() - operands_of(first.epilogue)
        if (
            _bare(first) != _bare(last)
            or {role: other.inputs[role] for role in roles} != shared | {"w": up}
            or (up.type, up.constant is None) != (w.type, w.constant is None)
        ):
            continue
        if (steps := unstored(opened(first.epilogue, other, value), value, node)) is None:
            continue
        early = [
            step._replace(
                arguments=tuple(["z" if each == "y" else each for each in step.arguments])
            )
            for step in steps
        ]
        own = {} if early else {value: "z"}
        if joined := closed(early + opened(last.epilogue, node), fuse_chain.OF_EPILOGUE, own):
            inputs = shared | {"w": w, "up": up} | joined.inputs
            return graph.fuse([other, node], replace(last, epilogue=joined.chain), inputs)
    return None


def _bare(op: Matmul) -> Matmul:
    return replace(op, epilogue=(), dtype=None, traps_overflow=False)


def join_bottleneck(graph: Graph, node: Node, target: Target) -> Node | None:
    if not _is_linear(node):
        return None
    if not (before := (hidden := node.inputs["x"]).producer) or not _is_linear(before):
        return None
    first, second = before.op, node.op
    assert isinstance(first, Contraction)
    assert isinstance(second, Contraction)
    others = {role: value for role, value in node.inputs.items() if role != "x"}
    steps = opened(first.epilogue, before, hidden)
    if (
        not hidden.sole_reader
        or hidden in others.values()
        or unstored(steps, hidden, node) != steps
    ):
        return None
    width = hidden.shape[second.channel_axis(len(hidden.shape))]
    if not width or width != hidden.shape[first.channel_axis(len(hidden.shape))]:
        return None
    rows, outputs = math.prod(hidden.shape) // width, math.prod(second.bias_shape(node.y.shape))
    if not bottleneck.pays(rows, before.inputs["w"].type.nbytes, width, outputs, target):
        return None
    op = Bottleneck(first, second, hidden.shape, traps_overflow=second.traps_overflow)
    inner = {INNER + role: value for role, value in before.inputs.items()}
    return graph.fuse([before, node], op, inner | others)


def _is_linear(node: Node) -> bool:
    """Whether it multiplies each row of x by one plain matrix."""
    op = node.op
    if not isinstance(op, Contraction) or op.quantization or op.exact:
        return False
    if op.prologue or "up" in node.inputs:
        return False
    x, w = node.inputs["x"].shape, node.inputs["w"].shape
    return op.is_linear(x, w) if isinstance(op, Conv) else len(w) == 2
