"""Dividing a stage in one direction, such as its images' height: what each tile makes and reads.

Directions are independent. A tile is one `Band` of each.
"""

import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from vkconv.ir.graph import Node, Value
from vkconv.ir.op import Axes, Op, Region, Shapes, hull

ALL = range(1)
"""The places of a value that is not divided in a direction."""


class Link(NamedTuple):
    """How a node is divided."""

    axis: int
    reads: Axes
    shapes: Shapes
    keeps_places: bool


class Band(NamedTuple):
    regions: dict[Node, Region]
    """The region of each node that runs. What it makes beyond what is needed may be wrong."""
    kept: dict[Value, range]
    """The band's own places of the stage's results."""


class Direction:
    def __init__(
        self,
        nodes: Sequence[Node],
        results: Sequence[Value],
        links: dict[Node, Link],
        gathered: dict[Node, int],
    ) -> None:
        self.links = links
        self.gathered = gathered
        """The statistics to which each band adds, with their operand's axis."""
        self._lengths = {value: self._length(value) for value in results}
        self.size = max(self._lengths.values())
        """The length of its longest result. Steps count places of that result."""
        self._runs = [*_runs([node for node in nodes if node in links], links)]
        self._undivided = [node for node in nodes if node not in links and node not in gathered]

    @functools.cached_property
    def period(self) -> int:
        """Bands that are a multiple of this apart meet every stride in the same phase."""
        sizes = [node.y.shape[link.axis] for node, link in self.links.items()]
        for node, link in self.links.items():
            sizes += [node.inputs[role].shape[axis] for role, axis in link.reads.items()]
        scales = [_scale(size, self.size) for size in set(sizes) if size > 1]
        return math.lcm(*(each.denominator for each in scales if each.numerator == 1))

    def step(self, count: int) -> int:
        """The step that gives about so many bands."""
        step = -(-self.size // count)
        return step if step < self.period else -(-step // self.period) * self.period

    def bands(self, step: int) -> list[Band]:
        return [self.band(start, step) for start in range(0, self.size, step)]

    def band(self, start: int, step: int) -> Band:
        kept = {value: self._share(length, start, step) for value, length in self._lengths.items()}
        kept = {value: places for value, places in kept.items() if places}
        regions: dict[Node, Region] = {}
        needs = dict(kept)

        def wanted(node: Node) -> range:
            return functools.reduce(hull, [needs.get(v, range(0)) for v in node.outputs.values()])

        def run(node: Node, region: Region) -> None:
            regions[node] = region
            for role, value in node.inputs.items():
                needs[value] = hull(needs.get(value, range(0)), self.read(node, role, region)[1])

        for node in self.gathered:
            if share := wanted(node):
                run(node, Region(ALL, {"x": share}))
        for nodes in reversed(self._runs):
            for node in reversed(nodes):
                if places := wanted(node):
                    link = self.links[node]
                    run(node, node.op.region(link.axis, places, link.shapes))
            if len(nodes) > 1 and (running := [node for node in nodes if node in regions]):
                touched = [(regions[n].made, *regions[n].reads.values()) for n in running]
                common = Region(functools.reduce(hull, itertools.chain(*touched)))
                for node in running:
                    run(node, common)
        for node in reversed(self._undivided):
            if wanted(node):
                run(node, Region(ALL))
        return Band(regions, kept)

    def axis(self, node: Node) -> int | None:
        """The axis of the node's results that is divided."""
        return link.axis if (link := self.links.get(node)) else None

    def axis_read(self, node: Node, role: str) -> int | None:
        link = self.links.get(node)
        return link.reads.get(role) if link else self.gathered.get(node)

    def read(self, node: Node, role: str, region: Region) -> tuple[int | None, range]:
        """An operand's axis, and the places on it."""
        axis = self.axis_read(node, role)
        return axis, ALL if axis is None else region.reads.get(role, region.made)

    def narrowed(self, node: Node, op: Op, region: Region) -> Op:
        link = self.links.get(node)
        return op.narrowed(link.axis, region, link.shapes) if link else op

    def signature(self, band: Band) -> Hashable:
        """Bands with equal signatures differ only in where they are, and so can share plans."""
        found: list[Hashable] = [*band.kept]
        windows: dict[Hashable, int] = {}
        for node, region in band.regions.items():
            found += node, self.narrowed(node, node.op, region), len(region.made)
            for role, value in node.inputs.items():
                axis, places = self.read(node, role, region)
                if value.producer in band.regions:
                    origin = band.regions[value.producer].made.start
                    found += places.start - origin if places else None, len(places)
                else:
                    found += windows.setdefault((value, axis, places), len(windows)), len(places)
        return tuple(found)

    def _length(self, result: Value) -> int:
        node = result.producer
        assert node is not None
        if node in self.gathered:
            return node.inputs["x"].shape[self.gathered[node]]
        return 1 if (axis := self.axis(node)) is None else result.shape[axis]

    def _share(self, length: int, start: int, step: int) -> range:
        """A band's places of a result of this length. All bands together have each place once."""
        scale, is_last = _scale(length, self.size), start + step >= self.size
        first, end = (math.ceil(place * scale) for place in (start, start + step))
        return range(first, length if is_last else min(end, length))


def _runs(nodes: Sequence[Node], links: dict[Node, Link]) -> Iterator[list[Node]]:
    """The nodes in groups that run on the same places.

    Each node could make just what its readers need. But where paths of unequal depth join, one
    would then have to be cropped, and a dense block's concats would all become copies. So such
    nodes run as they would on a small image, whose wrong rim is cut off afterwards.
    """

    def frame(node: Node) -> Hashable:
        link = links[node]
        return node.y.shape[link.axis] if link.keeps_places else node

    for _, neighbours in itertools.groupby(nodes, frame):
        run = list(neighbours)
        joins = any(len(links[node].reads) > 1 for node in run)
        yield from [run] if joins else ([node] for node in run)


@functools.lru_cache(1024)
def _scale(length: int, size: int) -> Fraction:
    """About length / size. After halving an odd size it is still ½, as the strides are."""
    exact = Fraction(length, size)
    if exact.numerator == 1:
        return exact
    halvings = Fraction(2) ** round(math.log2(exact))
    return halvings if abs(halvings * size - length) <= 1 + length / 16 else exact
