"""The onnx package expands a model's functions, and the operators that ONNX defines as one."""

import math
from collections.abc import Iterator

import onnx
from onnx import helper, inliner, shape_inference

from vkconv.onnx.registry import OPERATORS

_MOST_DEPTH = 6
_FIRST_BODIES = 18
_SMALL = 64  # Elements of an initializer whose values may tell a shape.


def expanded(proto: onnx.ModelProto) -> onnx.GraphProto:
    """A graph whose nodes are expanded where they can be. It may lack the initializers."""
    if not proto.functions and not _defined(proto.graph):
        return proto.graph
    model = inliner.inline_local_functions(_without_weights(proto))
    for _ in range(_MOST_DEPTH):
        if not (names := _defined(model.graph)):
            break
        typed = shape_inference.infer_shapes(model)  # Most bodies depend on their inputs' types.
        chosen = [("", name) for name in names]
        model = inliner.inline_selected_functions(typed, chosen, inline_schema_functions=True)
        if model.graph.node == typed.graph.node:  # An old operator may have got its body later.
            for each in model.opset_import:
                if not each.domain:
                    each.version = max(each.version, _FIRST_BODIES)
    return model.graph


def is_defined(op: str) -> bool:
    """Whether ONNX gives a body for an operator that has no handler."""
    if op in OPERATORS or not onnx.defs.has(op):
        return False
    schema = onnx.defs.get_schema(op)
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def _defined(graph: onnx.GraphProto) -> list[str]:
    return sorted(filter(is_defined, set(operators(graph))))


def operators(graph: onnx.GraphProto) -> Iterator[str]:
    """The operators of the default domain, in subgraphs too."""
    for node in graph.node:
        if not node.domain:
            yield node.op_type
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                yield from operators(attribute.g)


def _without_weights(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Each pass copies the model, and none takes one over 2 GB. So weights become inputs."""
    graph, inputs = proto.graph, {each.name: each for each in proto.graph.input}
    small = []
    for tensor in graph.initializer:
        if math.prod(tensor.dims) <= _SMALL and not tensor.external_data:
            small.append(tensor)
        else:
            inputs[tensor.name] = helper.make_tensor_value_info(
                tensor.name, tensor.data_type, tensor.dims
            )
    light = helper.make_graph(
        graph.node,
        graph.name,
        [*inputs.values()],
        graph.output,
        small,
        value_info=graph.value_info,
        sparse_initializer=graph.sparse_initializer,
    )
    return helper.make_model(light, opset_imports=proto.opset_import, functions=proto.functions)
