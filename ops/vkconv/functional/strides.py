"""Reading and writing through any strides, given the order of a tensor's axes in memory.

Most views are slices or windows, perhaps after a reshape, and so cost nothing.
Any other takes a table.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vkconv.core.dtypes import INT32, Shape
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.core.view import Order, View, inverse
from vkconv.functional.index import scattered, taken
from vkconv.functional.patches import sliding
from vkconv.functional.shape import expand, moveaxis
from vkconv.functional.subscripts import updated


class _Slices(NamedTuple):
    """A view's elements, in their order in memory, are this part of the memory in this shape."""

    shape: Shape
    key: tuple[slice, ...]


def as_strided(x: Tensor, order: Order, view: View) -> Tensor:
    distinct, memory = _without_repeats(view), _transposed(x, order)
    if (found := _as_slices(memory.shape, distinct)) is None:
        if (axes := _of_windows(view)) is not None:
            return _windows(x, order, view, *axes)
        return taken(memory.ravel(), _places(view), 0)
    part = memory.reshape(found.shape)[*found.key, ...]
    in_order = part.reshape([distinct.shape[axis] for axis in distinct.order])
    return expand(_transposed(in_order, inverse(distinct.order)), view.shape)


def as_strided_scatter(x: Tensor, order: Order, view: View, values: Tensor) -> Tensor:
    """A copy of x with these values in the view."""
    memory = _transposed(x, order)
    if _without_repeats(view) != view or (found := _as_slices(memory.shape, view)) is None:
        y = scattered(memory.ravel(), _places(view).ravel(), values.ravel(), 0)
    elif view.size == x.size:
        y = _transposed(values, view.order)
    else:
        lengths = [len(range(size)[own]) for size, own in zip(*found, strict=True)]
        part = _transposed(values, view.order).reshape(lengths)
        y = updated(memory.reshape(found.shape), found.key, part)
    return _transposed(y.reshape(memory.shape), inverse(order))


def strided_view(shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> View:
    steps = [0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]
    return View(tuple(shape), tuple(steps), INT32, offset)


def _transposed(x: Tensor, order: Order) -> Tensor:
    return x if order == tuple(range(x.ndim)) else x.transpose(order)


def _without_repeats(view: View) -> View:
    pairs = zip(view.shape, view.strides, strict=True)
    return view._replace(shape=tuple([size if stride else min(size, 1) for size, stride in pairs]))


def _as_slices(shape: Shape, view: View) -> _Slices | None:
    """For memory of this shape in C order. A reshape would fix its layout, so it comes last."""
    if not view.size:
        return None
    axes = [(view.shape[at], view.strides[at]) for at in view.order if view.strides[at]]
    size = int(np.prod(shape))
    if view.size == size and view.is_dense(view.order):
        return _Slices(shape, (slice(None),) * len(shape))
    strides = [size, *(stride for _, stride in axes), 1]
    pairs = [*itertools.pairwise(strides)]
    digits = tuple([outer // inner for outer, inner in pairs])
    is_nested = not any(outer % inner for outer, inner in pairs)
    for own in (shape, *[digits] * is_nested):
        if (key := _key(own, axes, view.offset)) is not None:
            return _Slices(own, key)
    is_a_run = view.is_dense(view.order)
    return _Slices((size,), (slice(view.offset, view.offset + view.size),)) if is_a_run else None


def _key(shape: Shape, axes: list[tuple[int, int]], offset: int) -> tuple[slice, ...] | None:
    """A slice of each axis, if each of these sizes and strides stays within an axis of its own."""
    key, left, pitch = [], axes[::-1], int(np.prod(shape))
    for size in shape:
        pitch //= size
        start, offset = divmod(offset, pitch)
        count, stride = left.pop() if left and left[-1][1] >= pitch else (1, pitch)
        step, rest = divmod(stride, pitch)
        if rest or start + (count - 1) * step >= size:
            return None
        key.append(slice(start, start + (count - 1) * step + 1, step))
    return None if left else tuple(key)


def _of_windows(view: View) -> tuple[int, int] | None:
    """An axis of windows that overlap, and the axis of their taps."""
    moving = [axis for axis in view.order[::-1] if view.strides[axis]] if view.size else []
    for taps, windows in itertools.combinations(moving, 2):
        step, rest = divmod(view.strides[windows], view.strides[taps])
        if not rest and step < view.shape[taps]:
            return windows, taps
    return None


def _windows(x: Tensor, order: Order, view: View, windows: int, taps: int) -> Tensor:
    """They slide over a view in which the two axes are one."""
    shape, strides = list(view.shape), list(view.strides)
    step = strides[windows] // strides[taps]
    shape[windows], strides[windows] = (shape[windows] - 1) * step + shape[taps], strides[taps]
    del shape[taps], strides[taps]
    signal = as_strided(x, order, strided_view(shape, strides, view.offset))
    return moveaxis(sliding(signal, windows - (taps < windows), view.shape[taps], step), -1, taps)


def _places(view: View) -> Tensor:
    grids = np.indices(view.shape, sparse=True)
    steps = [grid * stride for grid, stride in zip(grids, view.strides, strict=True)]
    return constant(sum(steps, view.offset), INT32)
