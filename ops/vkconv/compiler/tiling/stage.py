"""A run of a graph's nodes, and the directions in which it could be divided."""

import functools
import math
from collections.abc import Hashable

from vkconv.compiler.tiling.direction import Direction, Link
from vkconv.compiler.tiling.statistics import JOINS
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.op import Shapes
from vkconv.ir.reduce import Moments, Reduce


class NodeOrder:
    """A graph's nodes in their order, with what all of its possible stages need to know."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes()
        self.shapes: dict[Node, Shapes] = {node: node.shapes() for node in self.nodes}
        self.last_use = {v: at for at, node in enumerate(self.nodes) for v in node.inputs.values()}
        self.last_use |= dict.fromkeys(graph.results, len(self.nodes))
        self._links: dict[tuple[Node, int], Link | None] = {}
        self._families: dict[Hashable, Hashable] = {}
        for node in self.nodes:
            self._relate(node)
        numbers: dict[Hashable, int] = {}
        self.kinds = [
            numbers.setdefault((node.op, *node.shapes().items(), node.y.dtype), len(numbers))
            for node in self.nodes
        ]
        """Nodes of one kind differ only in their operands' values."""

    def link(self, node: Node, axis: int) -> Link | None:
        """None if the node cannot be divided along this axis of its results."""
        if (node, axis) not in self._links:
            shapes = self.shapes[node]
            reads = node.op.axes_read(axis, shapes)
            keeps_places = reads is not None and node.op.keeps_places(axis, shapes)
            link = None if reads is None else Link(axis, reads, shapes, keeps_places)
            self._links[node, axis] = link
        return self._links[node, axis]

    def names(self, value: Value) -> dict[Hashable, int]:
        """A name for each long axis. The heights of all of a network's images have the same one."""
        families = [self._family((value, axis)) for axis in range(len(value.shape))]
        return {
            (family, families[:axis].count(family)): axis
            for axis, family in enumerate(families)
            if value.shape[axis] > 1
        }

    def _relate(self, node: Node) -> None:
        for axis in range(len(node.y.shape)):
            if link := self.link(node, axis):
                related = [(value, axis) for value in node.outputs.values()]
                related += [(node.inputs[role], own) for role, own in link.reads.items()]
                first, *others = [
                    self._family(each) for each in related if each[0].constant is None
                ]
                self._families |= {other: first for other in others if other != first}

    def _family(self, member: Hashable) -> Hashable:
        path = []
        while member in self._families:
            path.append(member)
            member = self._families[member]
        self._families |= dict.fromkeys(path, member)
        return member


class TileStage:
    def __init__(self, chain: NodeOrder, start: int, end: int) -> None:
        self.chain, self.start, self.end = chain, start, end
        self.nodes = chain.nodes[start:end]
        made = [value for node in self.nodes for value in node.outputs.values()]
        self.made = frozenset(made)
        self.results = [value for value in made if chain.last_use.get(value, 0) >= end]

    @functools.cached_property
    def directions(self) -> list[Direction]:
        """One for each axis of its largest result, or of what that is a statistic of."""
        covered = [
            value.producer.inputs["x"] if value.producer and is_statistic(value.producer) else value
            for value in self.results
        ]
        largest = max(covered, key=lambda value: math.prod(value.shape))
        found = [self._direction(name) for name in self.chain.names(largest)]
        return [direction for direction in found if direction.size > 1]

    def signature(self) -> Hashable:
        """Stages with equal signatures are divided alike."""
        numbers: dict[Value, int] = {}
        wiring = [
            (numbers.setdefault(value, len(numbers)), value.constant is None, value.dtype)
            for node in self.nodes
            for value in (*node.inputs.values(), *node.outputs.values())
        ]
        results, sizes = map(numbers.get, self.results), [each.size for each in self.directions]
        return (*self.chain.kinds[self.start : self.end], *wiring, tuple(results), tuple(sizes))

    def _direction(self, name: Hashable) -> Direction:
        """From the results back. A value is divided if all its readers want the same axis."""
        links: dict[Node, Link] = {}
        gathered: dict[Node, int] = {}
        asked: dict[Value, set[int | None]] = {}
        for node in reversed(self.nodes):
            wishes = {axis for value in node.outputs.values() for axis in asked.get(value, ())}
            axes = wishes or {self.chain.names(node.y).get(name)}
            axis, reads = next(iter(axes)) if len(axes) == 1 else None, {}
            if axis is not None and (link := self.chain.link(node, axis)):
                links[node], reads = link, link.reads
            elif not wishes and is_statistic(node):
                own = self.chain.names(node.inputs["x"]).get(name)
                if own is not None and node.y.shape[own] == 1:
                    gathered[node], reads = own, {"x": own}
            for role, value in node.inputs.items():
                asked.setdefault(value, set()).add(reads.get(role))
        return Direction(self.nodes, self.results, links, gathered)


def is_statistic(node: Node) -> bool:
    op = node.op
    return isinstance(op, Moments) or (isinstance(op, Reduce) and op.kind in JOINS)
