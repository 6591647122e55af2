"""The two halves of a max pool's gradient.

A *place* is an index into the flattened axes that have a rule.
"""

import math
from dataclasses import dataclass

from vkconv.core.dtypes import INT32, Type
from vkconv.ir.op import Op, Types
from vkconv.ir.resample import Resample
from vkconv.ir.rules import Rule

MOST_PLACES = 1 << 30


@dataclass(frozen=True)
class FindPeaks(Op):
    """The place of the largest value in each window. The first of equal values wins, and a NaN."""

    rules: tuple[Rule | None, ...]
    keeps_values: bool = False
    """Whether the largest "values" are a result too."""

    def infer(self, operands: Types) -> Types:
        if (count := math.prod([rule.size for rule in self.rules if rule])) > MOST_PLACES:
            raise ValueError(f"an image can have {MOST_PLACES:,} places, got {count:,}")
        values = Resample(self.rules).infer(operands)["y"]
        places = Type(values.shape, INT32)
        return {"y": places, "values": values} if self.keeps_values else {"y": places}


@dataclass(frozen=True)
class ToPeaks(Op):
    """Adds each element of x to the one that its int32 "places" names, in zeros of the pool's
    input. The rules are the pool's, and each place lies in its own window.
    """

    rules: tuple[Rule | None, ...]

    def infer(self, operands: Types) -> Types:
        x, places = operands["x"], operands["places"]
        if places[:2] != (x.shape, INT32):
            raise ValueError(f"places must be int32 {x.shape}, got {places.dtype} {places.shape}")
        shape = [rule.size if rule else n for rule, n in zip(self.rules, x.shape, strict=True)]
        return {"y": Type(tuple(shape), self.dtype or x.dtype)}
