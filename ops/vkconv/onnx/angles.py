"""`atan2`, which ONNX lacks and exporters write as Where(x < 0, ..., Atan(y / x)).

That is NaN at the origin, where `atan2` is 0. Vocoders take the phases of bins that should be 0,
and get by only while a transform leaves rounding errors there. An FFT often leaves none.
"""

from collections import Counter
from dataclasses import replace

from vkconv.onnx.model import Model, OnnxNode


def defined_at_the_origin(model: Model) -> Model:
    makers = {name: node for node in model.nodes for name in node.outputs}
    reads = Counter(name for node in model.nodes for name in node.reads)
    reads.update(each.name for each in model.outputs)

    def made_by(op: str, name: str) -> OnnxNode | None:
        node = makers.get(name)
        return node if node and node.op == op else None

    slopes = set()
    for node in model.nodes:
        if node.op != "Where":
            continue
        is_left, angle = made_by("Less", node.inputs[0]), made_by("Atan", node.inputs[2])
        slope = angle and made_by("Div", angle.inputs[0])
        if not (is_left and slope and is_left.inputs[0] == slope.inputs[1]):
            continue
        if reads[slope.outputs[0]] == 1:
            slopes.add(slope)
    nodes = [replace(node, op="vkconv.Slope") if node in slopes else node for node in model.nodes]
    return replace(model, nodes=nodes) if slopes else model
