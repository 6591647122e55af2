"""Ops that only move values. Inside a plan they are views, and mostly cost nothing."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace

from vkconv.core import varying
from vkconv.core.dtypes import Shape, Type
from vkconv.core.view import View
from vkconv.ir.elementwise import promoted
from vkconv.ir.op import Axes, Op, Region, Shapes, Types, broadcast_axes, with_size


@dataclass(frozen=True)
class Movement(Op):
    """Its result is x under other strides."""

    @abstractmethod
    def result_shape(self, shape: Shape) -> Shape: ...

    @abstractmethod
    def view(self, x: View) -> View | None:
        """The result in x's memory, or None if it takes a copy."""

    def infer(self, operands: Types) -> Types:
        x = operands["x"]
        return {"y": Type(self.result_shape(x.shape), x.dtype)}


@dataclass(frozen=True)
class Reshape(Movement):
    shape: Shape

    def result_shape(self, shape: Shape) -> Shape:
        return self.shape

    def view(self, x: View) -> View | None:
        return x.reshaped(self.shape)

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        """Two axes go together if the same rows lie before both, and both can be cut in blocks."""
        x, y = shapes["x"], shapes["y"]
        for own, size in enumerate(x):
            if math.prod(x[:own]) == math.prod(y[:axis]) and math.gcd(size, y[axis]) > 1:
                return {"x": own}
        return None

    def region(self, axis: int, wanted: range, shapes: Shapes) -> Region:
        both = self._sizes(axis, shapes)
        made, read = (size // math.gcd(*both) for size in both)
        first, end = wanted.start // made, -(-wanted.stop // made)
        return Region(range(first * made, end * made), {"x": range(first * read, end * read)})

    def narrowed(self, axis: int, region: Region, shapes: Shapes) -> Op:
        return replace(self, shape=with_size(self.shape, axis, len(region.made)))

    def keeps_places(self, axis: int, shapes: Shapes) -> bool:
        return len(set(self._sizes(axis, shapes))) == 1

    def _sizes(self, axis: int, shapes: Shapes) -> tuple[int, int]:
        axes = self.axes_read(axis, shapes)
        assert axes is not None
        return shapes["y"][axis], shapes["x"][axes["x"]]


@dataclass(frozen=True)
class Transpose(Movement):
    axes: Shape

    def result_shape(self, shape: Shape) -> Shape:
        return tuple([shape[axis] for axis in self.axes])

    def view(self, x: View) -> View:
        return x.transposed(self.axes)

    def axes_read(self, axis: int, shapes: Shapes) -> Axes:
        return {"x": self.axes[axis]}


@dataclass(frozen=True)
class Slice(Movement):
    ranges: tuple[range, ...]

    @classmethod
    def along(cls, shape: Shape, axis: int, places: range) -> "Slice":
        return cls(
            tuple([places if at == axis else varying.range(n) for at, n in enumerate(shape)])
        )

    def result_shape(self, shape: Shape) -> Shape:
        return tuple(map(varying.len, self.ranges))

    def view(self, x: View) -> View:
        return x.sliced(self.ranges)

    def axes_read(self, axis: int, shapes: Shapes) -> Axes:
        return {"x": axis}

    def region(self, axis: int, wanted: range, shapes: Shapes) -> Region:
        ends = self.ranges[axis][wanted[0]], self.ranges[axis][wanted[-1]]
        return Region(wanted, {"x": range(min(ends), max(ends) + 1)})

    def narrowed(self, axis: int, region: Region, shapes: Shapes) -> Op:
        places = self.ranges[axis][region.made.start : region.made.stop]
        origin = region.reads.get("x", region.made).start
        moved = range(places.start - origin, places.stop - origin, places.step)
        return replace(self, ranges=(*self.ranges[:axis], moved, *self.ranges[axis + 1 :]))

    def keeps_places(self, axis: int, shapes: Shapes) -> bool:
        return self.ranges[axis] == range(shapes["x"][axis])


@dataclass(frozen=True)
class Frames(Movement):
    """An axis as two: the frames that start at each `step`, and their places. They may overlap."""

    axis: int
    length: int
    step: int

    def result_shape(self, shape: Shape) -> Shape:
        count = (shape[self.axis] - self.length) // self.step + 1
        return (*shape[: self.axis], count, self.length, *shape[self.axis + 1 :])

    def view(self, x: View) -> View:
        shape, axis, stride = self.result_shape(x.shape), self.axis, x.strides[self.axis]
        own = (stride * self.step if shape[axis] > 1 else 0, stride if self.length > 1 else 0)
        return x._replace(shape=shape, strides=(*x.strides[:axis], *own, *x.strides[axis + 1 :]))

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        return None if axis == self.axis + 1 else {"x": axis - (axis > self.axis)}

    def region(self, axis: int, wanted: range, shapes: Shapes) -> Region:
        if axis != self.axis:
            return Region(wanted)
        read = range(wanted[0] * self.step, wanted[-1] * self.step + self.length)
        return Region(wanted, {"x": read})

    def keeps_places(self, axis: int, shapes: Shapes) -> bool:
        return axis != self.axis


@dataclass(frozen=True)
class Expand(Movement):
    shape: Shape

    def result_shape(self, shape: Shape) -> Shape:
        return self.shape

    def view(self, x: View) -> View:
        return x.expanded(self.shape)

    def axes_read(self, axis: int, shapes: Shapes) -> Axes:
        return broadcast_axes(axis, shapes)

    def narrowed(self, axis: int, region: Region, shapes: Shapes) -> Op:
        return replace(self, shape=with_size(self.shape, axis, len(region.made)))


@dataclass(frozen=True)
class Concat(Op):
    """Its operands, joined in their order."""

    axis: int
    in_place: frozenset[str] = frozenset()
    """The operands that already lie where the result has them."""

    def infer(self, operands: Types) -> Types:
        shapes, axis = [part.shape for part in operands.values()], self.axis
        others = [(len(own), own[:axis], own[axis + 1 :]) for own in shapes]
        if others.count(others[0]) < len(others):
            raise ValueError(f"the shapes may differ only on axis {axis}, got {shapes}")
        shape = (*shapes[0][:axis], sum(own[axis] for own in shapes), *shapes[0][axis + 1 :])
        return {"y": Type(shape, self.dtype or promoted(operands.values()))}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes:
        return {role: axis for role in shapes if role != "y"}

    def region(self, axis: int, wanted: range, shapes: Shapes) -> Region:
        """Along its own axis, some operands may not be read at all."""
        reads, start = {}, 0
        for role in self.axes_read(axis, shapes) if axis == self.axis else ():
            size = shapes[role][axis]
            reads[role] = range(max(wanted.start - start, 0), min(wanted.stop - start, size))
            start += size
        return Region(wanted, reads)

    def keeps_places(self, axis: int, shapes: Shapes) -> bool:
        return axis != self.axis

    def parts(self, y: View, shapes: list[Shape]) -> list[View]:
        """Where in the result each operand goes."""
        found, start = [], 0
        for shape in shapes:
            found.append(y.along(self.axis, varying.range(start, start + shape[self.axis])))
            start += shape[self.axis]
        return found
