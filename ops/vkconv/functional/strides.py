"""Reading and writing through any strides, given the order of a tensor's axes in memory."""

from collections.abc import Sequence

import numpy as np

from vkconv.core.dtypes import INT32
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.core.view import Order, View, inverse
from vkconv.functional.index import scattered, taken


def as_strided(x: Tensor, order: Order, view: View) -> Tensor:
    if _is_whole(view, x):
        return _relaid(x, order, view.shape, view.order)
    return taken(x.transpose(order).ravel(), _places(view), 0)


def as_strided_scatter(x: Tensor, order: Order, view: View, values: Tensor) -> Tensor:
    """A copy of x with these values in the view."""
    if _is_whole(view, x):
        return _relaid(values, view.order, x.shape, order)
    flat = scattered(x.transpose(order).ravel(), _places(view).ravel(), values.ravel(), 0)
    return _relaid(flat, (0,), x.shape, order)


def strided_view(shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> View:
    steps = [0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]
    return View(tuple(shape), tuple(steps), INT32, offset)


def _is_whole(view: View, x: Tensor) -> bool:
    """Whether the view has each element of x once."""
    return view.size == x.size and not view.offset and view.is_dense(view.order)


def _relaid(x: Tensor, order: Order, shape: Sequence[int], new_order: Order) -> Tensor:
    """The same memory, under another shape and order."""
    in_memory = x.transpose(order).reshape([shape[axis] for axis in new_order])
    return in_memory.transpose(inverse(new_order))


def _places(view: View) -> Tensor:
    grids = np.indices(view.shape, sparse=True)
    steps = [grid * stride for grid, stride in zip(grids, view.strides, strict=True)]
    return constant(sum(steps, view.offset), INT32)
