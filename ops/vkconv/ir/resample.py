"""Pooling, resizing and padding as one op, with a rule for each axis."""

from dataclasses import dataclass, replace

from vkconv.core.dtypes import Type
from vkconv.core.parsing import AXIS_LIMIT
from vkconv.ir.op import Axes, Op, Region, Shapes, Types
from vkconv.ir.rules import Excerpt, Rule, tables_of

_MAX_OUTPUTS = AXIS_LIMIT // 8  # The most outputs on one axis.


@dataclass(frozen=True)
class Resample(Op):
    """Each output is the weighted sum, or the maximum, of the window that the rules give it."""

    rules: tuple[Rule | None, ...]
    """A rule for each axis. None leaves the axis as it is."""
    maximum: bool = False
    fill: float = 0.0
    """The value of an empty window."""

    def infer(self, operands: Types) -> Types:
        x = operands["x"]
        if (longest := max(rule.outputs for rule in self.rules if rule)) > _MAX_OUTPUTS:
            raise ValueError(f"an axis can have {_MAX_OUTPUTS:,} outputs, got {longest:,}")
        shape = [rule.outputs if rule else n for rule, n in zip(self.rules, x.shape, strict=True)]
        return {"y": Type(tuple(shape), self.dtype or x.dtype)}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        return {"x": axis} if shapes["x"][axis] else None

    def region(self, axis: int, wanted: range, shapes: Shapes) -> Region:
        if (rule := self.rules[axis]) is None:
            return Region(wanted)
        entries = tables_of(rule)[0][wanted.start : wanted.stop]
        if not len(windows := entries[entries["taps"] > 0]):
            # Nothing is read, but an operand cannot be empty. This place is near the other tiles'.
            place = wanted.start * rule.size // rule.outputs
            return Region(wanted, {"x": range(place, place + 1)})
        lasts = windows["start"] + (windows["taps"] - 1) * rule.step
        return Region(wanted, {"x": range(windows["start"].min(), lasts.max() + 1)})

    def narrowed(self, axis: int, region: Region, shapes: Shapes) -> Op:
        if (rule := self.rules[axis]) is None:
            return self
        excerpt = Excerpt.of(rule, region.made, region.reads["x"])
        return replace(self, rules=(*self.rules[:axis], excerpt, *self.rules[axis + 1 :]))

    def keeps_places(self, axis: int, shapes: Shapes) -> bool:
        return self.rules[axis] is None
