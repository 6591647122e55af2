"""Where a value's elements lie in memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from vkconv.core import varying
from vkconv.core.dtypes import Dtype, Shape

Order: TypeAlias = tuple[int, ...]
"""The axes from the outermost in memory to the innermost. NHWC is (0, 2, 3, 1)."""


def c_order(rank: int) -> Order:
    return tuple(range(rank))


def innermost(axis: int, rank: int) -> Order:
    """C order, but with one axis moved to the end."""
    return (*range(axis), *range(axis + 1, rank), axis)


def inverse(order: Order) -> Order:
    """The order that undoes this one."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


class View(NamedTuple):
    """Strides and the offset count elements. An axis of size 1 has stride 0."""

    shape: Shape
    strides: Shape
    dtype: Dtype
    offset: int = 0
    operand: str = ""
    """The name of its memory in a kernel's dispatches."""
    constant: bool = False
    """Whether its values never change, so that packing them is paid for once."""

    @classmethod
    def dense(cls, shape: Shape, dtype: Dtype, order: Order | None = None) -> "View":
        strides, stride = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            if shape[axis] != 1:
                strides[axis] = stride
                stride *= shape[axis]
        return cls(shape, tuple(strides), dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def extent(self) -> int:
        """The elements from the lowest in memory to the highest."""
        steps = ((n - 1) * abs(stride) for n, stride in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else 1 + sum(steps)

    @property
    def order(self) -> Order:
        """Axes with no stride keep their places."""
        strides = self.strides
        moving = [axis for axis, stride in enumerate(strides) if stride]
        moving.sort(key=lambda axis: abs(strides[axis]))
        return tuple([moving.pop() if stride else axis for axis, stride in enumerate(strides)])

    def is_dense(self, order: Order | None = None) -> bool:
        return 0 in self.shape or self.strides == View.dense(self.shape, self.dtype, order).strides

    def transposed(self, axes: Sequence[int]) -> "View":
        shape, strides = self.shape, self.strides
        return self._with([shape[a] for a in axes], [strides[a] for a in axes], self.offset)

    def sliced(self, ranges: Sequence[range]) -> "View":
        strides, offset = [], self.offset
        for places, stride in zip(ranges, self.strides, strict=True):
            strides.append(stride * places.step if varying.len(places) > 1 else 0)
            offset += stride * places.start
        return self._with([*map(varying.len, ranges)], strides, offset)

    def along(self, axis: int, places: range) -> "View":
        """A slice of one axis."""
        return self.sliced(
            [places if a == axis else varying.range(n) for a, n in enumerate(self.shape)]
        )

    def expanded(self, shape: Shape) -> "View":
        """Broadcast to a shape that it is known to fit."""
        if shape == self.shape:
            return self
        return self._with(shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset)

    @varying.cached(4096)
    def reshaped(self, shape: Shape) -> "View | None":
        """None if no strides can express it."""
        if 0 in shape:
            return self._with(shape, View.dense(shape, self.dtype).strides, self.offset)
        old = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]
        strides, left, stride = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, stride = old.pop()
            while left % size:
                outer_size, outer_stride = old.pop()
                if outer_stride != stride * left:
                    return None
                left *= outer_size
            strides.append(stride if size != 1 else 0)
            left, stride = left // size, stride * size
        return self._with(shape, strides[::-1], self.offset)

    def _with(self, shape: Sequence[int], strides: Sequence[int], offset: int) -> "View":
        return View(tuple(shape), tuple(strides), self.dtype, offset, self.operand, self.constant)
