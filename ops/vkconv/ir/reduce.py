"""Ops along axes: reductions, softmax and the norms."""

import math
from dataclasses import dataclass

from vkconv.core.dtypes import FLOAT32, INT64, Shape, Type
from vkconv.ir.activations import IDENTITY, Activation
from vkconv.ir.elementwise import broadcast
from vkconv.ir.op import Axes, Op, Shapes, Types, broadcast_axes

ADDENDS = ("x", "x1", "x2", "x3", "x4", "x5")


@dataclass(frozen=True)
class Reduce(Op):
    """The reduced axes stay, with size 1. "argmax" takes one axis, and the first of equals."""

    kind: str
    """sum, mean, prod, max, min or argmax."""
    axes: Shape

    def infer(self, operands: Types) -> Types:
        shape, dtype, _ = operands["x"]
        if self.kind == "argmax" or (self.kind in ("sum", "prod") and dtype.kind != "f"):
            dtype = INT64
        elif self.kind == "mean" and dtype.kind != "f":
            dtype = FLOAT32
        reduced = tuple([1 if axis in self.axes else size for axis, size in enumerate(shape)])
        return {"y": Type(reduced, self.dtype or dtype)}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        return None if axis in self.axes else {"x": axis}


@dataclass(frozen=True)
class Moments(Op):
    """The mean over some axes, which stay with size 1, and the "variance". Both are float32."""

    axes: Shape

    def infer(self, operands: Types) -> Types:
        shape = [1 if axis in self.axes else n for axis, n in enumerate(operands["x"].shape)]
        return dict.fromkeys(("y", "variance"), Type(tuple(shape), FLOAT32))

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        return None if axis in self.axes else {"x": axis}


@dataclass(frozen=True)
class Cumulative(Op):
    """The running "sum" or "prod" along an axis."""

    kind: str
    axis: int

    def infer(self, operands: Types) -> Types:
        return {"y": Type(operands["x"].shape, self.dtype or operands["x"].dtype)}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        return None if axis == self.axis else {"x": axis}


@dataclass(frozen=True)
class Softmax(Op):
    axis: int
    logarithm: bool = False

    def infer(self, operands: Types) -> Types:
        return {"y": Type(operands["x"].shape, self.dtype or operands["x"].dtype)}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        return None if axis == self.axis else {"x": axis}


@dataclass(frozen=True)
class Norm(Op):
    """activation(v / sqrt(mean(v²) + eps) · weight + term), for each row v of the addends' sum.

    The addends are added from left to right. All operands but "x" are optional, and all broadcast.
    """

    length: int
    """The elements in a row. They are neighbours in C order."""
    centred: bool
    """Whether a row's mean is taken away first."""
    eps: float
    activation: Activation = IDENTITY
    keeps_sum: bool = False
    """Whether the addends' sum is a result too."""

    def rows(self, shape: Shape) -> tuple[Shape, Shape] | None:
        """A shape as the axes that count rows and those within a row. One axis may be split between
        them, as a group norm's channels are. None if rows don't lie along its axes.
        """
        at, left = len(shape), self.length
        while at and left > 1 and left % shape[at - 1] == 0:
            at -= 1
            left //= shape[at]
        if left == 1:
            return shape[:at], shape[at:]
        if at and shape[at - 1] % left == 0:
            return (*shape[: at - 1], shape[at - 1] // left), (left, *shape[at:])
        return None

    def infer(self, operands: Types) -> Types:
        shape = broadcast([operand.shape for operand in operands.values()])
        y = Type(shape, self.dtype or operands["x"].dtype)
        return {"y": y, "sum": y} if self.keeps_sum else {"y": y}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        within = math.prod(shapes["y"][axis + 1 :]) % self.length
        return None if within else broadcast_axes(axis, shapes)
