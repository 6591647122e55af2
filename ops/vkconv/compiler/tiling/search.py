"""Choosing where to cut a graph into stages.

A cut costs the copies of all that is alive there. A long stage costs its halos, which grow with its
depth and are computed by several tiles.
"""

import itertools
import math
from collections.abc import Callable, Hashable

import numpy as np

from vkconv.compiler.tiling.estimate import Estimate, Option
from vkconv.compiler.tiling.stage import NodeOrder, TileStage, is_statistic
from vkconv.ir.graph import Node
from vkrt import DeviceInfo

_MOST_CUTS = 128  # To begin with.
_NEARBY = 3  # Cuts. Stages are tried from the last few, and from near the last stage's start.
_WASTEFUL = 0.15  # A stage that redoes more of its work is worth cutting at worse places.


class Search:
    def __init__(self, chain: NodeOrder, info: DeviceInfo) -> None:
        self._chain, self._info = chain, info
        self._estimates: dict[tuple[int, int], Estimate] = {}
        self._options: dict[Hashable, list[Option]] = {}
        changes = np.zeros(len(chain.nodes) + 2)
        for at, node in enumerate(chain.nodes):
            for value in node.outputs.values():
                changes[at + 1] += value.type.nbytes
                changes[chain.last_use.get(value, at) + 1] -= value.type.nbytes
        self._crossing = changes.cumsum()
        """The bytes that are alive before each node."""

    def stages(self, room: int, too_large: set[Estimate]) -> list[Estimate] | None:
        """The cheapest that seem to fit, without those that have turned out not to."""

        def cost(start: int, end: int) -> float:
            estimate = self.estimate(start, end)
            option = None if estimate in too_large else estimate.cheapest(room)
            return option.cost if option else math.inf

        def is_good(start: int, end: int) -> bool:
            option = self.estimate(start, end).cheapest(room)
            return option is not None and option.redone <= _WASTEFUL and cost(start, end) < math.inf

        if room <= 0:
            return None
        cuts = [0]
        for start, end in itertools.pairwise(self._cuts()):
            cuts += self._refined(start, end, is_good)
        totals, before = [0.0], [0]
        for at, end in enumerate(cuts[1:], 1):
            last = before[-1]
            starts = {*range(at - _NEARBY, at), *range(last - 1, last + _NEARBY)}
            reached = [each for each in starts if 0 <= each < at and totals[each] < math.inf]
            ways = [(totals[each] + cost(cuts[each], end), each) for each in reached]
            total, start = min([way for way in ways if way[0] < math.inf], default=(math.inf, at))
            totals.append(total)
            before.append(start)
        if totals[-1] == math.inf:
            return None
        found, at = [], len(cuts) - 1
        while at:
            found.append(self.estimate(cuts[before[at]], cuts[at]))
            at = before[at]
        return found[::-1]

    def estimate(self, start: int, end: int) -> Estimate:
        if (start, end) not in self._estimates:
            stage = TileStage(self._chain, start, end)
            self._estimates[start, end] = Estimate(stage, self._info, self._options)
        return self._estimates[start, end]

    def halves(self, estimate: Estimate) -> tuple[Estimate, Estimate]:
        start, end = estimate.stage.start, estimate.stage.end
        middle = self._narrowest(start + 1, end)
        return self.estimate(start, middle), self.estimate(middle, end)

    def _refined(self, start: int, end: int, is_good: Callable[[int, int], bool]) -> list[int]:
        """The ends of the parts into which a stage is halved, until each is good."""
        if is_good(start, end) or end - start == 1:
            return [end]
        middle = self._narrowest(start + 1, end)
        return self._refined(start, middle, is_good) + self._refined(middle, end, is_good)

    def _cuts(self) -> list[int]:
        """Where less is alive than just before and after, and where a statistic is complete."""
        nodes, crossing = self._chain.nodes, self._crossing
        narrow = [
            at for at in range(1, len(nodes)) if crossing[at] <= crossing[at - 1 : at + 2].min()
        ]
        groups = np.array_split(narrow, min(len(narrow), _MOST_CUTS)) if narrow else []
        best = [int(min(group, key=crossing.__getitem__)) for group in groups]
        complete = [at for at, node in enumerate(nodes, 1) if self._shrinks(node)]
        return sorted({0, *best, *complete, len(nodes)})

    def _shrinks(self, node: Node) -> bool:
        """Whether it is a statistic of a large value, and no part of a norm's small arithmetic."""
        return is_statistic(node) and 64 * node.inputs["x"].type.nbytes >= self._crossing.max()

    def _narrowest(self, start: int, end: int) -> int:
        return min(
            range(start, end), key=lambda at: (self._crossing[at], abs(2 * at - start - end))
        )
