"""The ops that do depend on PyTorch's strides. Their x has to be all of its own memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vkconv.core.dtypes import INT32
from vkconv.core.operands import constant
from vkconv.core.view import Order, View, inverse
from vkconv.functional import index
from vkconv.torch.operands import as_type
from vkconv.torch.operators.movement import permute
from vkconv.torch.registry import current, handles, require
from vkconv.torch.types import hint, hints, memory_order


@handles("as_strided")
def as_strided(x: Any, size: Sequence[int], strides: Sequence[int], offset: int | None) -> Any:
    own = _order_of_x()
    if (order := _order_if_whole(x, size, strides, offset)) is None:
        return index.taken(_flat(x, own), _places(size, strides, offset), 0)
    return _relaid(x, own, size, order)


@handles("as_strided_scatter")
def as_strided_scatter(
    x: Any, part: Any, size: Sequence[int], strides: Sequence[int], offset: int | None
) -> Any:
    own, part = _order_of_x(), as_type(part, x.dtype)
    if (order := _order_if_whole(x, size, strides, offset)) is not None:
        return _relaid(part, order, x.shape, own)
    places = _places(size, strides, offset).reshape(-1)
    put = index.scattered(_flat(x, own), places, part.reshape(places.shape), 0)
    return _relaid(put, (0,), x.shape, own)


def _order_of_x() -> Order:
    x = current.get().node.args[0].meta["val"]
    size, order = hints(x.shape), memory_order(x)
    is_whole = hint(x.untyped_storage().nbytes()) == math.prod(size) * x.itemsize
    require(is_whole and _is_dense(size, hints(x.stride()), order), "a part of a tensor")
    return order


def _order_if_whole(
    x: Any, size: Sequence[int], strides: Sequence[int], offset: int | None
) -> Order | None:
    """None unless the view has each element of x once."""
    order = tuple(sorted(range(len(size)), key=lambda axis: -strides[axis]))
    is_whole = math.prod(size) == math.prod(x.shape) and not offset
    return order if is_whole and _is_dense(size, strides, order) else None


def _is_dense(size: Sequence[int], strides: Sequence[int], order: Order) -> bool:
    dense = View.dense(tuple(size), INT32, order).strides
    return all(n == 1 or own == wanted for n, own, wanted in zip(size, strides, dense, strict=True))


def _relaid(x: Any, order: Order, size: Sequence[int], new_order: Order) -> Any:
    """The same memory, under another size and order."""
    in_memory = permute(x, order).reshape([size[axis] for axis in new_order])
    return permute(in_memory, inverse(new_order))


def _flat(x: Any, order: Order) -> Any:
    return permute(x, order).reshape(math.prod(x.shape))


def _places(size: Sequence[int], strides: Sequence[int], offset: int | None) -> Any:
    steps = [grid * n for grid, n in zip(np.indices(size, sparse=True), strides, strict=True)]
    return constant(sum(steps, offset or 0), INT32)
