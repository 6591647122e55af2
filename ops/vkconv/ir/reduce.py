"""Ops along axes: reductions, softmax and the norms."""

import math
from dataclasses import dataclass, field, replace

from vkconv.core.dtypes import FLOAT32, INT64, Dtype, Shape, Type
from vkconv.ir.chain import MAX_STEPS, Chain, Fusible, Kept, call, kept_types, operands_of, steps_of
from vkconv.ir.op import Axes, Op, Shapes, Types, broadcast_axes, with_size

_MOST_OPERANDS = 8  # Of a chain. A kernel has several elements of each in flight.


@dataclass(frozen=True)
class RowOp(Fusible):
    """An op on the *rows* of x, which are what lies along some of its axes."""

    axes: Shape
    groups: int = field(default=1, kw_only=True)
    """The parts of the first of the axes, each of which has rows of its own, as in a group norm."""

    def accepts(self, operands: Types) -> bool:
        chains = self.prologue, self.epilogue
        slots = [len(operands_of(chain)) + len(kept_types(chain, ())) for chain in chains]
        return max(slots) <= _MOST_OPERANDS and len(self.prologue) < MAX_STEPS


@dataclass(frozen=True)
class RowReduction(RowOp):
    """It has a result for each row. The axes stay, with size 1, or a place for each group."""

    def accepts(self, operands: Types) -> bool:
        """A small reduction has few workgroups, so no fusion leaves it a large value to store."""
        return not kept_types(self.prologue, ()) and super().accepts(operands)

    def infer(self, operands: Types) -> Types:
        x = operands["x"]
        shape = tuple([1 if axis in self.axes else size for axis, size in enumerate(x.shape)])
        if self.groups > 1:
            shape = with_size(shape, self.axes[0], self.groups)
        return self.with_kept(x.shape, Type(shape, self.dtype or self._result_dtype(x.dtype)))

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        return None if axis in self.axes else broadcast_axes(axis, shapes)

    def _result_dtype(self, of_x: Dtype) -> Dtype:
        return FLOAT32


@dataclass(frozen=True)
class _OfKind:
    """As a later base class, it makes `kind` the first argument."""

    kind: str
    """sum, mean, prod, max, min or argmax."""


@dataclass(frozen=True)
class Reduce(RowReduction, _OfKind):
    """ "argmax" takes one axis, and the first of equals."""

    def accepts(self, operands: Types) -> bool:
        """Chains compute in float32, which would round integers."""
        dtypes = operands["x"].dtype, self.infer(operands)["y"].dtype
        on_floats = self.kind != "argmax" and all(dtype.kind == "f" for dtype in dtypes)
        return on_floats and super().accepts(operands)

    def _result_dtype(self, of_x: Dtype) -> Dtype:
        if self.kind == "argmax" or (self.kind in ("sum", "prod") and of_x.kind != "f"):
            return INT64
        return FLOAT32 if self.kind == "mean" and of_x.kind != "f" else of_x


@dataclass(frozen=True)
class OverflowWatch(Reduce):
    """At "half", the maximum of floats that give integers. It shows the NaN of an overflow."""


def _keeping(role: str) -> Chain:
    """The epilogue that stores both of an op's own results."""
    return steps_of(call("identity", "z", kept=Kept(role, FLOAT32)), call("identity", "y"))


@dataclass(frozen=True)
class Moments(RowReduction):
    """The mean, and as "z" the variance. The usual epilogue keeps that as a second result."""

    epilogue: Chain = field(default=_keeping("variance"), kw_only=True)


@dataclass(frozen=True)
class Sums(RowReduction):
    """The sum of x, and as "z" that of x · (other − centre), as a norm's gradients need.

    "other" and "centre" broadcast to x, and the prologue may read them too.
    """

    epilogue: Chain = field(default=_keeping("products"), kw_only=True)
    loaded_with_x = ("other", "centre")


@dataclass(frozen=True)
class Extremes(RowReduction):
    """The maximum, and as "z" the minimum. Only a fusion makes it."""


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
class Norm(RowOp):
    """v / sqrt(mean(v²) + eps), for each row v. A weight and a bias are its epilogue."""

    centred: bool
    """Whether a row's mean is taken away first."""
    eps: float

    def reshaped(self, old: Shape, new: Shape) -> "Norm | None":
        """The same norm on x in another shape. None unless its rows are the last axes of both."""
        if 0 in old or self.axes != tuple(range(len(old) - len(self.axes), len(old))):
            return None
        first, left = len(new), math.prod([old[axis] for axis in self.axes]) // self.groups
        while left > 1 and left % new[first - 1] == 0:
            first -= 1
            left //= new[first]
        if left == 1:
            return replace(self, axes=tuple(range(first, len(new))), groups=1)
        groups, rest = divmod(new[first - 1], left)
        axes = tuple(range(first - 1, len(new)))
        return None if rest else replace(self, axes=axes, groups=groups)

    def infer(self, operands: Types) -> Types:
        shape, dtype, _ = operands["x"]
        return self.with_kept(shape, Type(shape, self.dtype or dtype))

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        return None if axis in self.axes else broadcast_axes(axis, shapes)
