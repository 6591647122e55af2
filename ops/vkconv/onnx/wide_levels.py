"""Activations of 16 bits, a type that the device lacks.

Between a `QuantizeLinear` and its `DequantizeLinear`s their type does not show. So there they are
whole numbers in float32, and stay in their stage.
"""

from collections import defaultdict
from dataclasses import replace

from vkconv.core.dtypes import FLOAT32
from vkconv.core.weights import from_array
from vkconv.onnx import elements
from vkconv.onnx.model import Model, OnnxNode

_QUANTIZE = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
_DEQUANTIZE = ("DequantizeLinear", "com.microsoft.DequantizeLinear")


def in_floats(model: Model) -> Model:
    readers: dict[str, list[OnnxNode]] = defaultdict(list)
    for node in model.nodes:
        for name in node.reads:
            readers[name].append(node)
    fixed = model.constants.keys() - {each.name for each in model.overridable}
    outputs, constants = {each.name for each in model.outputs}, dict(model.constants)

    def with_float_zero(node: OnnxNode) -> OnnxNode:
        if not (zero := _zero_point(node)):
            return node
        name = f"{zero} as floats"
        constants[name] = from_array(model.constants[zero].numpy().astype(FLOAT32), name)
        return replace(node, inputs=(*node.inputs[:2], name))

    changed: dict[OnnxNode, OnnxNode] = {}
    for node in model.nodes:
        if node.op not in _QUANTIZE or (levels := node.outputs[0]) in outputs:
            continue
        after = readers[levels]
        if not all(each.op in _DEQUANTIZE and each.inputs[0] == levels for each in after):
            continue
        if not fixed >= {*filter(None, map(_zero_point, (node, *after)))}:
            continue
        zero, element = _zero_point(node), node.attributes.get("output_dtype")
        element = elements.number_of(model.constants[zero].dtype) if zero else element
        if element in (elements.UINT16, elements.INT16):
            layout = {
                n: node.attributes[n] for n in node.attributes.keys() & {"axis", "block_size"}
            }
            wide = replace(node, op="vkconv.QuantizeToFloats", attributes=layout | {"of": element})
            changed[node] = with_float_zero(wide)
            changed |= {each: with_float_zero(each) for each in after}
    nodes = [changed.get(node, node) for node in model.nodes]
    return replace(model, nodes=nodes, constants=constants) if changed else model


def _zero_point(node: OnnxNode) -> str:
    return node.inputs[2] if len(node.inputs) > 2 else ""
