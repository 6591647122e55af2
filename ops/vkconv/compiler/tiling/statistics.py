"""Reductions over a whole image, put together on the host from those of its tiles."""

from collections.abc import Sequence

import numpy as np

from vkconv.compiler.tiling.itinerary import Gathered, HostValue, TileWrite, box_of
from vkconv.core.dtypes import Array

JOINS = {"sum": np.add, "mean": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


class Statistic:
    """Floats are joined in float64."""

    def __init__(self, gathered: Gathered, values: Sequence[HostValue]) -> None:
        self._kind, self._elements, self._numbers = gathered
        self._values = values
        shape, dtype, _ = values[self._numbers["y"]]
        dtype = np.dtype(np.float64) if dtype.kind == "f" else dtype
        self._totals = {role: np.zeros(shape, dtype) for role in self._numbers}
        self._begun = np.zeros(shape, bool)

    def take(self, writes: Sequence[TileWrite], made: dict[int, Array]) -> None:
        """Take its own results out of what a tile has made."""
        write = next((each for each in writes if each.value in self._numbers.values()), None)
        if write is None:
            return
        box, dtype = box_of(write.places), self._totals["y"].dtype
        parts = {
            role: made.pop(at).astype(dtype) for role, at in self._numbers.items() if at in made
        }
        with np.errstate(all="ignore"):
            if "variance" in parts:
                parts["variance"] += parts["y"] ** 2
            for role, part in parts.items():
                total = self._totals[role]
                if self._kind == "mean":
                    part *= write.elements / self._elements
                total[box] = np.where(self._begun[box], JOINS[self._kind](total[box], part), part)
        self._begun[box] = True

    def results(self) -> dict[int, Array]:
        totals, values = dict(self._totals), self._values
        with np.errstate(all="ignore"):
            if "variance" in totals:
                totals["variance"] = np.maximum(totals["variance"] - totals["y"] ** 2, 0)
            return {at: totals[role].astype(values[at].dtype) for role, at in self._numbers.items()}
