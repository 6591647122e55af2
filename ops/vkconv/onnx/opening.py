"""Making a model that was exported for one size of picture take any size."""

import copy
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from vkconv.core.dtypes import Shape

_Size: TypeAlias = int | tuple[int, int, int]
"""A number, or an axis of the operand with a multiplier and a divisor."""

_SUMS = ("ReduceSum", "ReduceSumSquare", "ReduceL1")
_PRODUCTS = ("MatMul", "Einsum")
_NORMS = ("Softmax", "LpNormalization", "ReduceL2")
_ON_THE_WAY = ("Div", "Expand", "Clip", "Transpose", "Reshape", "Unsqueeze", "Cast")
"""The ops that may stand between a norm and a product. At a Div, the norm is the divisor."""


def with_open_axes(path: Path, name: str, axes: Collection[int]) -> onnx.ModelProto:
    """The model with these axes of one input open. At its old size it gives what it gave.

    Exporters write the sizes that they met into reshapes, resizes and global pools. Those are made
    to follow their operands. Other nodes may hold sizes too, so the caller has to try the model.
    """
    model = onnx.load(path, "protobuf")
    graph, shapes = model.graph, _shapes(model)
    varying, nodes = {name}, list[onnx.NodeProto]()
    for node in graph.node:
        if varying.intersection(node.input):
            varying.update(node.output)
            if (x := shapes.get(node.input[0])) and (y := shapes.get(node.output[0])):
                nodes += _opened(graph, node, x, y, varying)
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.ClearField("value_info")
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    (given,) = (each for each in graph.input if each.name == name)
    for axis in axes:
        given.type.tensor_type.shape.dim[axis].dim_param = f"axis {axis}"
    return model


class SizeCheck:
    """Finds the nodes of an opened model that run at any size, and are right only at one.

    An exporter turns the size in `x.sum() / (h * w)` or `x[..., : w - 4]` into a plain number.
    So a sum over the picture is suspect, and so is a cut that is far from the end it counts from.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        producers = {name: node for node in model.graph.node for name in node.output}
        self._nodes = [
            node
            for node in model.graph.node
            if node.op_type in (*_SUMS, "Slice")
            or (node.op_type in _PRODUCTS and not _is_normalized(node, producers))
        ]
        self.model = copy.deepcopy(model)
        """A copy of the model that also returns the values whose shapes `passes` needs."""
        names = {name for node in self._nodes for name in (node.input[0], node.output[0])}
        names -= {each.name for each in model.graph.output}
        self.model.graph.output.extend(map(helper.make_empty_tensor_value_info, sorted(names)))

    def passes(self, own: Sequence[Shape], larger: Sequence[Shape]) -> bool:
        """Whether no node is suspect, by the shapes of `model`'s outputs at two sizes."""
        names = [each.name for each in self.model.graph.output]
        first, second = (dict(zip(names, shapes, strict=True)) for shapes in (own, larger))
        return not any(_is_suspect(node, first, second) for node in self._nodes)


def _is_suspect(
    node: onnx.NodeProto, own: Mapping[str, Shape], larger: Mapping[str, Shape]
) -> bool:
    if node.op_type == "Slice":
        x, y = node.input[0], node.output[0]
        return any(map(_is_far_cut, own[x], own[y], larger[x], larger[y]))
    return _terms(node, own) != _terms(node, larger)


def _is_normalized(product: onnx.NodeProto, producers: Mapping[str, onnx.NodeProto]) -> bool:
    """Whether a factor comes from a softmax or is divided by its norm, as in attention."""
    for name in product.input:
        node = producers.get(name)
        while node and node.op_type in _ON_THE_WAY:
            node = producers.get(node.input[1 if node.op_type == "Div" else 0])
        if node and node.op_type in _NORMS:
            return True
    return False


def _terms(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> int:
    """The number of terms in each of its sums."""
    x, y = shapes[node.input[0]], shapes[node.output[0]]
    if node.op_type == "MatMul":
        return x[-1]
    if node.op_type == "Einsum":
        equation = helper.get_node_attr_value(node, "equation").decode().replace(" ", "")
        letters, _, kept = equation.partition("->")
        head, _, tail = letters.split(",")[0].partition("...")
        sizes = [*zip(head, x, strict=False), *zip(tail[::-1], x[::-1], strict=False)]
        return math.prod(size for letter, size in sizes if letter not in kept)
    return math.prod(x) // max(math.prod(y), 1)


def _is_far_cut(x: int, y: int, larger_x: int, larger_y: int) -> bool:
    """Whether a slice keeps or drops a fixed length that is over a quarter of the axis."""
    keeps, drops = y == larger_y and y > x / 4, x - y == larger_x - larger_y and x - y > x / 4
    return x != larger_x and (keeps or drops)


def _shapes(model: onnx.ModelProto) -> dict[str, Shape]:
    """The shapes of the model's values at its exported size. An open batch size counts as 1."""
    for each in model.graph.input:
        for dim in each.type.tensor_type.shape.dim:
            dim.dim_value = dim.dim_value or 1
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    found = {
        each.name: tuple([dim.dim_value for dim in each.type.tensor_type.shape.dim])
        for each in (*graph.input, *graph.value_info, *graph.output)
    }
    return {name: shape for name, shape in found.items() if all(shape)}


def _opened(
    graph: onnx.GraphProto, node: onnx.NodeProto, x: Shape, y: Shape, varying: set[str]
) -> list[onnx.NodeProto]:
    """Make a node follow its operand's size. Returns the new nodes that must come before it."""
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if node.op_type == "Reshape" and node.input[1] not in varying:
        return _sized(graph, node, 1, [*_reshaped(x, y)])
    if node.op_type == "Resize" and any(node.input[3:]) and "axes" not in attributes:
        return _sized(graph, node, 3, [(axis, y[axis], x[axis]) for axis in range(len(x))])
    covers = attributes.get("kernel_shape") == [*x[2:]] and math.prod(y[2:]) == 1 < math.prod(x[2:])
    if node.op_type in ("AveragePool", "MaxPool") and covers:
        node.op_type = f"Global{node.op_type}"
        node.ClearField("attribute")
    return []


def _reshaped(x: Shape, y: Shape) -> Iterator[_Size]:
    """The sizes of a reshape from x to y, in terms of x.

    An axis of y scales with the axis of x that starts at the same stride. The largest axis that
    merges several of x becomes -1. Other merged axes are taken to vary only in their first part.
    """
    starts = {math.prod(x[:axis]): axis for axis, size in enumerate(x) if size > 1}
    sources = {a: starts.get(math.prod(y[:a])) if size > 1 else None for a, size in enumerate(y)}
    merging = [a for a, own in sources.items() if own is not None and y[a] > x[own]]
    rest = max(merging, key=lambda axis: y[axis], default=None)
    for axis, own in sources.items():
        yield -1 if axis == rest else y[axis] if own is None else (own, y[axis], x[own])


def _sized(
    graph: onnx.GraphProto, node: onnx.NodeProto, place: int, sizes: Sequence[_Size]
) -> list[onnx.NodeProto]:
    """Make one of a node's inputs these sizes."""
    prefix, nodes = f"{node.output[0]} opened", list[onnx.NodeProto]()

    def emit(op: str, *inputs: str | Sequence[int], axis: int | None = None) -> str:
        made = f"{prefix} {len(nodes)}"
        names = [v if isinstance(v, str) else f"{made}.{at}" for at, v in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                graph.initializer.append(numpy_helper.from_array(np.array(value, np.int64), name))
        nodes.append(helper.make_node(op, names, [made], axis=axis))
        return made

    rules = [(-1, size, 1) if isinstance(size, int) else size for size in sizes]
    axes, multipliers, divisors = zip(*rules, strict=True)
    shape_and_one = emit("Concat", emit("Shape", node.input[0]), [1], axis=0)
    node.input[place] = emit(
        "Div", emit("Mul", emit("Gather", shape_and_one, axes), multipliers), divisors
    )
    return nodes
