"""Moving a squeeze-and-excite block's gate into the convolution that reads its result.

The convolution applies it to its weights as it packs them, so the activation is not passed over.
That is safe only for a gate between 0 and 1, in float32: any other product of a weight and a scale
could overflow, or be too small to hold, where the scaled activation is not.
"""

import math

from vkconv.compiler.passes.matching import runs_along, single_call
from vkconv.core.dtypes import FLOAT32
from vkconv.ir.contraction import Contraction
from vkconv.ir.conv import Conv
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.movement import Reshape

_GATES = ("sigmoid", "hardsigmoid")
_LEAST_SAVING = 2  # The weights are then packed on each call, which is the slower pass.


def fuse_scales(graph: Graph) -> None:
    for node in graph.nodes():
        op = node.op
        if isinstance(op, Conv) and not (
            op.transposed or op.quantization or op.precision == "half"
        ):
            _absorb_gate(graph, node, op)


def _absorb_gate(graph: Graph, node: Node, op: Conv) -> None:
    scaled, w = node.inputs["x"], node.inputs["w"]
    product, made = scaled.producer, single_call(scaled.producer)
    if product is None or made is None or made[0] != "mul" or scaled.sole_reader is not node:
        return
    pointwise = op.groups == 1 and w.shape[1] > 1 and math.prod(w.shape[2:]) == 1
    pays = math.prod(scaled.shape) >= _LEAST_SAVING * math.prod(w.shape)
    if not pointwise or not pays or [*node.inputs.values()].count(scaled) > 1:
        return
    for x, gate in (made[1], made[1][::-1]):
        if not isinstance(x, Value) or not isinstance(gate, Value) or x.type != scaled.type:
            continue
        by_channel = runs_along(gate, op.channel_axis(len(x.shape)), x)
        if by_channel and _is_gate(gate) and x.dtype == gate.dtype == FLOAT32:
            fused = graph.fuse([product, node], op, node.inputs | {"x": x, "scale": gate})
            fused.label = node.label
            return


def _is_gate(value: Value) -> bool:
    while (node := value.producer) and isinstance(node.op, Reshape):
        value = node.inputs["x"]
    if node is not None and isinstance(node.op, Contraction):
        activation, gain, order, _ = node.op.epilogue
        return activation.name in _GATES and gain == 1 and order == "before"
    return bool(node and isinstance(node.op, Elementwise) and node.op.steps[-1].function in _GATES)
