"""Choosing the order of each value's axes in memory.

First, from the results back, each reader states a wish for its operand's order, and hands on the
wish for its own result. The weightiest wish wins. Then, going forward, each op writes the order
that is wished for, or else the one that it reads. A convolution reads either order and writes
either, so most regions begin and end at no cost.
"""

import math
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from vkconv.core.dtypes import FLOAT16, Dtype
from vkconv.core.view import Order, View, c_order, innermost
from vkconv.ir.attention import Scored
from vkconv.ir.chain import operands_of
from vkconv.ir.conv import Conv
from vkconv.ir.elementwise import COPY, Elementwise
from vkconv.ir.fourier import Fourier
from vkconv.ir.gradient import WeightGradient
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.matmul import Matmul
from vkconv.ir.movement import Concat, Movement, Reshape, Slice, Transpose
from vkconv.ir.reduce import RowReduction, Softmax, Sums
from vkconv.kernels.conv.preference import VECTOR, Gain, gain
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import round_up

# What a wish saves: scattered accesses, a slower kernel, a copy, or far more than a copy.
_FAINT, _LIKED, _NEEDED, _VITAL = range(1, 5)
_WEIGHTS = {Gain.NONE: 0, Gain.SOME: _LIKED, Gain.MUCH: _VITAL}
_WORTH_A_COPY = 256  # Multiply-adds for each element of a convolution's input.

_Converted: TypeAlias = dict[tuple[Value, Dtype], Value]


class Wish(NamedTuple):
    weight: int
    order: Order


def choose_layouts(graph: Graph, target: Target) -> None:
    """Gives each value a `view`, as if it had memory of its own or were a view of its operand."""
    nodes = graph.nodes()
    wishes = _wishes(graph, nodes, target)
    for value in graph.arguments:
        value.view = View.dense(value.shape, value.dtype)
    converted: _Converted = {}
    for node in nodes:
        for value in node.inputs.values():
            if value.constant is not None:
                value.view = constant_view(value)
        op, y = node.op, node.y
        if isinstance(op, Movement) and (view := op.view(node.inputs["x"].view)):
            y.view = view
            continue
        if isinstance(op, Conv):
            _convert_input(graph, node, converted, target)
        order = _order(node, wishes.get(y), target)
        for value in node.outputs.values():
            value.view = _placed(value, order, wishes.get(value), target)


def constant_view(value: Value) -> View:
    return View.dense(value.shape, value.dtype)._replace(constant=True)


def _wishes(graph: Graph, nodes: list[Node], target: Target) -> dict[Value, Wish]:
    wishes: dict[Value, Wish] = {}

    def wish(value: Value, new: Wish | None) -> None:
        if new and new.weight > (old.weight if (old := wishes.get(value)) else 0):
            wishes[value] = new

    for at, value in enumerate(graph.results):
        wish(value, None if at in graph.kept else Wish(_NEEDED, c_order(len(value.shape))))
    given, fixed = _built_on_arguments(graph, nodes), _views_of_arguments(graph, nodes)
    for node in reversed(nodes):
        op, y = node.op, node.y
        if y in given:  # In their own order, the arguments join a concat by a plain copy.
            wish(y, Wish(_NEEDED, c_order(len(y.shape))))
        own = wishes.get(y)
        if isinstance(op, Conv | Matmul):
            x = node.inputs["x"]
            wish(x, _of_conv(node, x, target) if isinstance(op, Conv) else _of_matmul(node, x))
            for value in _residuals(node):
                wish(value, own)
        elif isinstance(op, WeightGradient):
            for value in node.inputs.values():
                wish(value, _of_conv(node, value, target))
        elif isinstance(op, Sums) and (saved := fixed.get(node.inputs["other"])):
            for value in node.inputs.values():  # A gradient lies as the activation that it meets.
                wish(value, Wish(_NEEDED, saved.order) if value.shape == saved.shape else None)
        elif isinstance(op, Movement):
            wish(node.inputs["x"], _through(op, node.inputs["x"], y, own))
        elif own and not isinstance(op, RowReduction | Scored):
            if own.weight == _NEEDED and not isinstance(op, Concat | Softmax):
                own = Wish(_FAINT, own.order)  # It can change the order as it goes.
            for value in node.inputs.values():
                if value.shape == y.shape or not isinstance(op, Elementwise):
                    wish(value, own if len(value.shape) == len(y.shape) else None)
    return wishes


def _built_on_arguments(graph: Graph, nodes: list[Node]) -> set[Value]:
    found = set(graph.arguments)
    for node in nodes:
        if isinstance(node.op, Concat | Slice) and not found.isdisjoint(node.inputs.values()):
            found.add(node.y)
    return found


def _views_of_arguments(graph: Graph, nodes: list[Node]) -> dict[Value, View]:
    """The views that no choice changes."""
    found = {value: View.dense(value.shape, value.dtype) for value in graph.arguments}
    for node in nodes:
        if isinstance(node.op, Movement) and (x := found.get(node.inputs["x"])):
            found |= {node.y: view} if (view := node.op.view(x)) else {}
    return found


def _of_conv(node: Node, value: Value, target: Target) -> Wish:
    """The wish for an image that a convolution or its weight gradient reads or writes."""
    op, other = (node.op.conv, "dy") if isinstance(node.op, WeightGradient) else (node.op, "w")
    assert isinstance(op, Conv)
    rank = len(value.shape)
    axis = op.channel_axis(rank)
    dtypes = node.inputs["x"].dtype, op.w_dtype(node.inputs[other].dtype)
    weight = _WEIGHTS[gain(op, value.shape[axis], dtypes, target)]
    return Wish(weight, innermost(axis, rank) if weight else c_order(rank))


def _of_matmul(node: Node, x: Value) -> Wish:
    """A batch of products is a grouped convolution, whose rows have all groups side by side."""
    rank, batch = len(x.shape), math.prod(node.inputs["w"].shape[:-2])
    grouped = batch > 1 and batch == math.prod(x.shape[:-2])
    return Wish(_LIKED, (rank - 2, *range(rank - 2), rank - 1) if grouped else c_order(rank))


def _through(op: Movement, x: Value, y: Value, own: Wish | None) -> Wish | None:
    """The order of x in which y is a view with the order that is wished for."""
    if isinstance(op, Reshape):
        own = own or Wish(_FAINT, c_order(len(y.shape)))
        view = View.dense(y.shape, y.dtype, own.order).reshaped(x.shape)
        return view and Wish(own.weight, view.order)
    if isinstance(op, Transpose):
        return own and Wish(own.weight, tuple([op.axes[axis] for axis in own.order]))
    return own if isinstance(op, Slice) else None


def _order(node: Node, wish: Wish | None, target: Target) -> Order:
    op, y, rank = node.op, node.y, len(node.y.shape)
    if isinstance(op, Conv):
        return _order_of_conv(node, op, wish, target)
    if isinstance(op, WeightGradient):
        return c_order(rank)
    if isinstance(op, Scored):
        return wish.order if wish else c_order(rank)
    if isinstance(op, Fourier) and wish:  # Its points pass through shared memory in any case.
        return wish.order
    if isinstance(op, Matmul):
        thin = op.is_thin(node.inputs["x"].shape, node.inputs["w"].shape)
        return wish.order if wish and wish.weight >= _LIKED and not thin else c_order(rank)
    if isinstance(op, Reshape):
        wished = wish and View.dense(y.shape, y.dtype, wish.order).reshaped(node.inputs["x"].shape)
        return wish.order if wish and wished else c_order(rank)
    followed = max(
        (value for value in node.inputs.values() if len(value.shape) == rank),
        key=lambda value: (math.prod(value.shape), value.constant is None),
        default=None,
    )
    read = followed.view.order if followed else c_order(rank)
    if wish is None or isinstance(op, RowReduction | Softmax):
        return read
    small = followed is None or math.prod(followed.shape) < math.prod(y.shape)
    return wish.order if wish.weight >= _NEEDED or small else read


def _order_of_conv(node: Node, op: Conv, wish: Wish | None, target: Target) -> Order:
    """Channels first or last. A residual is read best if it lies as y does, so it comes before
    the wish. A result whose channels are on several axes has them so to lie as is wished.
    """
    y, rank = node.y, len(node.y.shape)
    if op.channel_axes:
        return wish.order if wish else c_order(rank)
    suitable = () if op.quantization else (c_order(rank), innermost(op.channel_axis(rank), rank))
    wanted = [value.view.order for value in _residuals(node)]
    wanted += [wish.order] if wish else []
    for order in wanted:
        if any(_alike(y, order, each) for each in suitable):
            return order
    return _of_conv(node, y, target).order


def _residuals(node: Node) -> list[Value]:
    """The operands of a product's epilogue that are as large as its result."""
    assert isinstance(node.op, Conv | Matmul)
    operands = [node.inputs[role] for role in operands_of(node.op.epilogue)]
    return [value for value in operands if value.shape == node.y.shape and value.constant is None]


def _alike(value: Value, first: Order, second: Order) -> bool:
    """Whether two orders differ only in axes of size 1."""
    shape = value.shape
    return [a for a in first if shape[a] > 1] == [a for a in second if shape[a] > 1]


def _placed(value: Value, order: Order, wish: Wish | None, target: Target) -> View:
    """Between float16 convolutions, each pixel is padded to whole vectors of channels."""
    shape = value.shape
    if wish and wish.weight == _VITAL and wish.order == order and shape[order[-1]] % VECTOR:
        by_convs = all(isinstance(reader.op, Conv) for reader in value.readers)
        if by_convs and value.dtype == FLOAT16 and not value.is_result and target.info.float16:
            padded = [round_up(n, VECTOR) if a == order[-1] else n for a, n in enumerate(shape)]
            return View.dense(tuple(padded), value.dtype, order).sliced([*map(range, shape)])
    return View.dense(shape, value.dtype, order)


def _convert_input(graph: Graph, node: Node, converted: _Converted, target: Target) -> None:
    """At the edge of a region, a heavy convolution gets a copy of its input if that is vital."""
    op, x, w = node.op, node.inputs["x"], node.inputs["w"]
    assert isinstance(op, Conv)
    axis = op.channel_axis(len(x.shape))
    if x.view.strides[axis] == 1 or math.prod(w.shape) < _WORTH_A_COPY * x.shape[axis]:
        return
    if (wish := _of_conv(node, x, target)).weight < _VITAL:
        return
    # Bytes stay bytes, and under a prologue only what that gives may be rounded.
    dtype = x.dtype if op.prologue or op.exact else FLOAT16
    if (x, dtype) not in converted:
        copy = replace(COPY, dtype=dtype, traps_overflow=op.traps_overflow)
        own = converted[x, dtype] = graph.emit(copy, "layout", node, a=x)
        own.view = _placed(own, wish.order, wish, target)
    graph.rewire(node, x=converted[x, dtype])
