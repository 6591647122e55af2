"""Following moves on the digits of an element's place, to find those that add up to a transpose.

A value is described by a view of the source that lists its elements in C order. The view's axes are
the *digits*: each axis of the value is some neighbouring ones. So a reshape changes nothing.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import TypeAlias

from vkconv.core import varying
from vkconv.core.dtypes import Shape
from vkconv.core.view import Order, View, inverse
from vkconv.ir.graph import Node, Value
from vkconv.ir.movement import Concat, Reshape, Slice, Transpose
from vkconv.kernels.strided import MAX_AXES

_Axis: TypeAlias = list[tuple[int, int]]
"""The size and the stride of each of its digits."""


def transposition(source: Value, nodes: Sequence[Node]) -> tuple[Shape, Order] | None:
    """A shape for the source, and the transpose of it that has the elements in the order in which
    the last of these moves has them. None if there is no such pair.
    """
    if (view := _followed(source, nodes)) is None:
        return None
    order = view.order
    if view.size != math.prod(source.shape) or not view.is_dense(order) or len(order) > MAX_AXES:
        return None
    return view.transposed(order).shape, inverse(order)


def of_batch(y: Value) -> Shape | None:
    """The digits of all but the last two axes, as the reshapes and transposes before y give."""
    source, nodes = y, list[Node]()
    while (node := source.producer) and isinstance(node.op, Reshape | Transpose):
        source, nodes = node.inputs["x"], [node, *nodes]
    view = _followed(source, nodes) if nodes else None
    axes = None if view is None else _axes(view, y.shape)
    return None if axes is None else tuple([size for axis in axes[:-2] for size, _ in axis])


def common(shapes: Sequence[Shape]) -> Shape | None:
    """The fewest digits of which the axes of each of these shapes are made, if there are any."""
    products = [itertools.accumulate(shape, operator.mul) for shape in shapes]
    pairs = itertools.pairwise(sorted([1, *itertools.chain(*products)]))
    ends = [(start, end) for start, end in pairs if start != end]
    if any(end % start for start, end in ends):
        return None
    return tuple([end // start for start, end in ends])


def _followed(source: Value, nodes: Sequence[Node]) -> View | None:
    views = {source: View.dense(source.shape, source.dtype)}
    for node in nodes:
        if (view := _after(node, [views[x] for x in node.inputs.values()])) is None:
            return None
        views[node.y] = view
    y = nodes[-1].y
    return _aligned(views[y], y.shape) or views[y]


def _after(node: Node, given: list[View]) -> View | None:
    op, first, offset = node.op, given[0], given[0].offset
    if isinstance(op, Reshape):
        return first
    axes, *others = [_axes(v, x.shape) for v, x in zip(given, node.inputs.values(), strict=True)]
    if axes is None or any(each != axes for each in others):
        return None
    if isinstance(op, Transpose):
        axes = [axes[axis] for axis in op.axes]
    elif isinstance(op, Slice):
        for at, (places, size) in enumerate(zip(op.ranges, node.inputs["x"].shape, strict=True)):
            if size > 1 and places != varying.range(size):
                if len(axes[at]) > 1:
                    return None
                ((_, stride),) = axes[at]
                axes[at], offset = (
                    [(len(places), stride * places.step)],
                    offset + stride * places[0],
                )
    else:
        assert isinstance(op, Concat)
        if (parts := _counting([view.offset for view in given])) is None:
            return None
        axes[op.axis] = parts + axes[op.axis]
    digits = [digit for axis in axes for digit in axis if digit[0] > 1]
    return View(tuple([n for n, _ in digits]), tuple([s for _, s in digits]), first.dtype, offset)


def _aligned(view: View, shape: Shape) -> View | None:
    """With digits that end wherever an axis of this shape does. They are split if that will do."""
    return view.reshaped(common([view.shape, shape]) or tuple([size for size in shape if size > 1]))


def _axes(view: View, shape: Shape) -> list[_Axis] | None:
    if (aligned := _aligned(view, shape)) is None:
        return None
    digits, axes = zip(aligned.shape, aligned.strides, strict=True), list[_Axis]()
    for left in shape:
        axes.append([])
        while left > 1:
            axes[-1].append(digit := next(digits))
            left //= digit[0]
    return axes


def _counting(offsets: list[int]) -> _Axis | None:
    """The digits that count through these offsets."""
    if len(offsets) == 1:
        return []
    stride = offsets[1] - offsets[0]
    for size in range(len(offsets), 1, -1):
        starts = offsets[::size]
        if offsets == [start + at * stride for start in starts for at in range(size)]:
            outer = _counting(starts)
            return None if outer is None else [*outer, (size, stride)]
    return None
