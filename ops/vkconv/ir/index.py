"""Ops that take indices or give them.

A negative index counts from the end. One outside its axis is taken as 0, so a front end that cannot
rule those out has to check them.
"""

from dataclasses import dataclass

from vkconv.core.dtypes import INT64, Shape, Type
from vkconv.core.view import View
from vkconv.ir.elementwise import broadcast
from vkconv.ir.movement import Movement
from vkconv.ir.op import Axes, Op, Shapes, Types, broadcast_axes, with_size

MOST_IN_ORDER = 1024


@dataclass(frozen=True)
class Gather(Op):
    """`numpy.take_along_axis(x, indices, axis)`. The other axes broadcast."""

    axis: int

    def infer(self, operands: Types) -> Types:
        x, indices = operands["x"], operands["indices"]
        _check_indices(x, indices, self.axis)
        shape = broadcast([with_size(x.shape, self.axis, 1), indices.shape])
        return {"y": Type(shape, self.dtype or x.dtype)}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes:
        axes = broadcast_axes(axis, shapes)
        return {role: own for role, own in axes.items() if role != "x" or axis != self.axis}


@dataclass(frozen=True)
class Scatter(Op):
    """x with "updates" put where "indices", which broadcast to them, say along an axis.

    On the other axes the updates may be shorter than x. If several updates replace one element, the
    last wins where a line has up to `MOST_IN_ORDER` updates. Otherwise any of them may.
    """

    axis: int
    reduction: str | None = None
    """sum, prod, max or min, applied in the order of the updates. None replaces."""

    def infer(self, operands: Types) -> Types:
        x, indices, updates = operands["x"], operands["indices"], operands["updates"].shape
        _check_indices(x, indices, self.axis)
        sizes = zip(with_size(updates, self.axis, 0), x.shape, strict=False)
        if broadcast([indices.shape, updates]) != updates or any(n > most for n, most in sizes):
            raise ValueError(
                f"updates {updates} do not suit indices {indices.shape} into {x.shape}"
            )
        return {"y": Type(x.shape, self.dtype or x.dtype)}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        if axis == self.axis or shapes["updates"][axis] != shapes["x"][axis]:
            return None
        return broadcast_axes(axis, shapes)


@dataclass(frozen=True)
class TopK(Op):
    """The places of the k best along an axis, in order. Equal values keep their order, and a NaN is
    the largest.
    """

    axis: int
    k: int
    largest: bool = True

    def infer(self, operands: Types) -> Types:
        shape = operands["x"].shape
        if not 0 <= self.k <= shape[self.axis]:
            raise ValueError(f"k must be from 0 to {shape[self.axis]}, got {self.k}")
        return {"y": Type(with_size(shape, self.axis, self.k), INT64)}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        return None if axis == self.axis else {"x": axis}


@dataclass(frozen=True)
class Diagonal(Movement):
    """The main diagonal of the last two axes, which have the same size."""

    def result_shape(self, shape: Shape) -> Shape:
        return shape[:-1]

    def view(self, x: View) -> View:
        return x._replace(shape=x.shape[:-1], strides=(*x.strides[:-2], sum(x.strides[-2:])))


def _check_indices(x: Type, indices: Type, axis: int) -> None:
    if indices.dtype.kind not in "iu" or len(indices.shape) != len(x.shape):
        got = f"{indices.dtype} {indices.shape}"
        raise ValueError(f"indices must be integers with the axes of x {x.shape}, got {got}")
    if indices.size and not x.shape[axis]:
        raise ValueError(f"no index is in range on axis {axis} of {x.shape}")
