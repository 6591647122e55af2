"""From a file to a `Model`: sound, flat, in order, and without the nodes that no output needs."""

import graphlib
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import replace

import onnx
from onnx import helper

from vkconv.core.weights import Weights, from_array
from vkconv.onnx import errors, files, functions
from vkconv.onnx.model import (
    Body,
    Model,
    ModelMetadata,
    NodeArg,
    OnnxNode,
    needed,
    read_from_outside,
)
from vkconv.onnx.operators import REWRITES

FIRST_OPSET = 7


def read(
    source: files.Source, values: files.InitializerSource, named: files.Source | None = None
) -> Model:
    """`named` is where the source came from, for messages."""
    named = named or source
    what = repr(os.fspath(named)) if isinstance(named, str | os.PathLike) else "the model"
    try:
        return _converted(files.parse(source), values)
    except (errors.NotImplemented, MemoryError, OSError):
        raise
    except Exception as error:  # Damage shows as all kinds of errors.
        of_graph = isinstance(error, errors.InvalidGraph | graphlib.CycleError)
        kind = errors.InvalidGraph if of_graph else errors.InvalidProtobuf
        raise kind(f"{what} cannot be read as ONNX: {error}") from None


def _converted(proto: onnx.ModelProto, values: files.InitializerSource) -> Model:
    graph, opset = proto.graph, _opset(proto)
    if not graph.output:
        raise ValueError("it has no graph with outputs")
    reader, stored = _Reader(opset, values), {tensor.name for tensor in graph.initializer}
    inputs = [_node_arg(each) for each in graph.input if each.name not in stored]
    # Up to version 3 of the format, every initializer had to be listed as an input.
    overridable = [_node_arg(i) for i in graph.input if i.name in stored and proto.ir_version > 3]
    outputs = [_node_arg(each) for each in graph.output]
    reader.add_constants(graph, {})
    nodes = [*reader.nodes(functions.expanded(proto), ChainMap(), ())]

    given = {*reader.constants, *(each.name for each in inputs)}
    made = [name for node in nodes for name in node.makes]
    if len({*made, *given}) < len(made) + len(given):
        raise errors.InvalidGraph("two of its values have the same name")
    nodes = needed(nodes, names := [each.name for each in outputs])
    if missing := [name for name in read_from_outside(nodes, names) if name not in given]:
        raise errors.InvalidGraph(f"nothing makes the value {missing[0]!r}")
    about = proto.producer_name, graph.name, proto.domain, proto.doc_string, graph.doc_string
    custom = {entry.key: entry.value for entry in proto.metadata_props}
    metadata = ModelMetadata(*about, proto.model_version, custom)
    return Model(opset, inputs, overridable, outputs, nodes, reader.constants, metadata)


def _opset(proto: onnx.ModelProto) -> int:
    newest = onnx.defs.onnx_opset_version()
    opsets = [each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")]
    opset = max(opsets, default=newest)
    if 0 < opset < FIRST_OPSET and _is_unchanged_since(opset, proto):
        return FIRST_OPSET
    if not FIRST_OPSET <= opset <= newest:
        remedy = "Use onnx.version_converter" if opset < FIRST_OPSET else "Upgrade the onnx package"
        raise errors.NotImplemented(
            f"opset {opset} is not one of {FIRST_OPSET} to {newest}. {remedy}"
        )
    return int(opset)


def _is_unchanged_since(opset: int, proto: onnx.ModelProto) -> bool:
    """Whether each of an older model's operators has the same version in the first opset."""
    return not proto.functions and all(
        onnx.defs.has(op, FIRST_OPSET)
        and onnx.defs.get_schema(op, FIRST_OPSET).since_version <= opset
        for op in functions.operators(proto.graph)
    )


class _Reader:
    """A scope maps the names in the subgraphs that are open to names that are unique."""

    def __init__(self, opset: int, values: files.InitializerSource) -> None:
        self._opset, self._values, self._subgraphs = opset, values, 0
        self._context = onnx.checker.C.CheckerContext()
        self._context.ir_version, self._context.opset_imports = onnx.IR_VERSION, {"": opset}
        self.constants: dict[str, Weights] = {}

    def add_constants(self, graph: onnx.GraphProto, scope: Mapping[str, str]) -> None:
        for each in graph.initializer:
            name = scope.get(each.name, each.name)
            self.constants[name] = from_array(self._values.array(each), name)

    def nodes(
        self,
        graph: onnx.GraphProto,
        scope: ChainMap[str, str],
        conditions: tuple[tuple[str, bool], ...],
    ) -> Iterator[OnnxNode]:
        if graph.sparse_initializer:
            raise errors.NotImplemented("sparse initializers are not supported")
        for proto in graph.node:
            node = self._node(proto, scope, conditions)
            if node.op == "If":
                yield from self._branches(node, scope)
            elif node.op in ("Loop", "Scan"):
                body = self._body(node.attributes["body"], scope)
                inputs = (*node.inputs, *body.captures)
                yield replace(node, inputs=inputs, attributes=node.attributes | {"body": body})
            else:
                yield from (
                    REWRITES[node.op](node) if node.op in REWRITES and not node.fault else [node]
                )

    def _branches(self, node: OnnxNode, scope: ChainMap[str, str]) -> Iterator[OnnxNode]:
        """The nodes of both branches, each under its condition, and a choice for each output."""
        (condition,), sides = node.inputs, []
        for attribute, holds in (("then_branch", True), ("else_branch", False)):
            graph = node.attributes[attribute]
            inner = self._opened(graph, scope)
            yield from self.nodes(graph, inner, (*node.conditions, (condition, holds)))
            sides.append([inner.get(each.name, each.name) for each in graph.output])
        for name, *both in zip(node.outputs, *sides, strict=True):
            yield replace(node, inputs=(*both, condition), outputs=(name,), attributes={})

    def _body(self, graph: onnx.GraphProto, scope: ChainMap[str, str]) -> Body:
        inner = self._opened(graph, scope)
        inputs = [inner[each.name] for each in graph.input]
        names = [inner.get(each.name, each.name) for each in graph.output]
        nodes = needed([*self.nodes(graph, inner, ())], names)
        captures = [name for name in read_from_outside(nodes, names) if name not in inputs]
        outputs = [replace(_node_arg(o), name=n) for o, n in zip(graph.output, names, strict=True)]
        return Body(inputs, captures, outputs, nodes)

    def _opened(self, graph: onnx.GraphProto, scope: ChainMap[str, str]) -> ChainMap[str, str]:
        self._subgraphs += 1
        own = [each.name for listed in (graph.input, graph.initializer) for each in listed]
        own += [name for node in graph.node for name in node.output if name]
        inner = scope.new_child({name: f"{name} in subgraph {self._subgraphs}" for name in own})
        self.add_constants(graph, inner)
        return inner

    def _node(
        self,
        node: onnx.NodeProto,
        scope: ChainMap[str, str],
        conditions: tuple[tuple[str, bool], ...],
    ) -> OnnxNode:
        attributes = {
            each.name: self._plain(helper.get_attribute_value(each)) for each in node.attribute
        }
        standard = node.domain in ("", "ai.onnx")
        op = node.op_type if standard else f"{node.domain}.{node.op_type}"
        inputs, outputs = (tuple([scope.get(n, n) for n in ns]) for ns in (node.input, node.output))
        name, fault = node.name or next(iter(node.output), ""), None
        if (
            standard
            and op not in ("If", "Loop", "Scan", "Constant")
            and onnx.defs.has(op, self._opset)
        ):
            fault = self._fault(node)
        return OnnxNode(op, name, inputs, outputs, attributes, fault, conditions)

    def _plain(self, value: object) -> object:
        if isinstance(value, list) and value and isinstance(value[0], bytes):
            return [*map(self._plain, value)]
        if isinstance(value, onnx.TensorProto):
            return self._values.array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _fault(self, node: onnx.NodeProto) -> str | None:
        plain = helper.make_node(node.op_type, node.input, node.output, node.name)
        plain.attribute.extend(node.attribute)
        try:
            onnx.checker.check_node(plain, self._context)
        except onnx.checker.ValidationError as error:
            return None if "deprecated" in str(error) else str(error).splitlines()[0]
        return None


def _node_arg(value: onnx.ValueInfoProto) -> NodeArg:
    kind, tensor = _described(value.type)
    shape = [
        d.dim_param or (d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None)
        for d in tensor.shape.dim
    ]
    has_shape = tensor.HasField("shape") and "seq(" not in kind
    return NodeArg(value.name, shape if has_shape else [], kind, tensor.elem_type, has_shape)


def _described(proto: onnx.TypeProto) -> tuple[str, onnx.TypeProto.Tensor]:
    """A type as onnxruntime writes it, and that of the tensors in it."""
    for word, field in (("seq", "sequence_type"), ("optional", "optional_type")):
        if proto.HasField(field):
            kind, tensor = _described(getattr(proto, field).elem_type)
            return f"{word}({kind})", tensor
    tensor = proto.tensor_type
    return f"tensor({onnx.TensorProto.DataType.Name(tensor.elem_type).lower()})", tensor
