"""One tile of a stage: its graph, and where its arguments and results lie in the whole values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from vkconv.compiler.tiling.direction import Band, Direction
from vkconv.compiler.tiling.itinerary import Places
from vkconv.compiler.tiling.stage import TileStage
from vkconv.core.dtypes import FLOAT32, Type
from vkconv.core.view import Order, c_order, inverse
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.movement import Slice, Transpose
from vkconv.ir.op import Op


class Tile:
    def __init__(self, directions: Sequence[Direction], bands: Sequence[Band]) -> None:
        self._pairs = list(zip(directions, bands, strict=True))

    def runs(self, node: Node) -> bool:
        return all(node in band.regions for _, band in self._pairs)

    def keeps(self, result: Value) -> bool:
        return all(result in band.kept for _, band in self._pairs)

    def gathers(self, node: Node) -> bool:
        return any(node in direction.gathered for direction, _ in self._pairs)

    def made(self, node: Node) -> Places:
        return _places(node.y, [(d.axis(node), band.regions[node].made) for d, band in self._pairs])

    def kept(self, result: Value) -> Places:
        node = result.producer
        assert node is not None
        return _places(result, [(d.axis(node), band.kept[result]) for d, band in self._pairs])

    def read(self, node: Node, role: str) -> Places:
        reads = [d.read(node, role, band.regions[node]) for d, band in self._pairs]
        return _places(node.inputs[role], reads)

    def graph(self, stage: TileStage, orders: Mapping[Value, Order], graph: Graph) -> "Ports":
        """Fill an empty graph. `orders` says how the values between stages lie on the host."""
        values: dict[Value, Value] = {}
        windows: dict[tuple[Value, Places], Value] = {}
        sources: dict[Value, tuple[Node, str]] = {}

        def operand(node: Node, role: str) -> Value:
            value, places = node.inputs[role], self.read(node, role)
            if (value, places) not in windows:
                windows[value, places] = window(value, places, (node, role))
            return windows[value, places]

        def window(value: Value, places: Places, source: tuple[Node, str]) -> Value:
            if value in stage.made:
                assert value.producer is not None
                own, within = values[value], relative(places, self.made(value.producer))
                return own if is_whole(within, own) else graph.emit(Slice(within), "crop", x=own)
            if value.constant is not None and is_whole(places, value):
                return graph.constant(value.constant)
            order = orders.get(value, c_order(len(places)))
            argument = graph.argument(tuple([len(places[axis]) for axis in order]), value.dtype)
            sources[argument] = source
            return _transposed(graph, argument, inverse(order))

        for node in filter(self.runs, stage.nodes):
            op = _unrounded(node) if self.gathers(node) else node.op
            for direction, band in self._pairs:
                op = direction.narrowed(node, op, band.regions[node])
            roles = [role for role in node.inputs if self._reads(node, role)]
            inputs = {role: operand(node, role) for role in roles}
            shape = tuple(map(len, self.made(node)))
            assert op.infer({role: v.type for role, v in inputs.items()})["y"].shape == shape
            dtype = op.dtype if self.gathers(node) else None
            types = {role: Type(shape, dtype or v.dtype) for role, v in node.outputs.items()}
            added = graph.append(op, inputs, types, "", node.label)
            added.names = node.names
            values |= zip(node.outputs.values(), added.outputs.values(), strict=True)

        results = [*filter(self.keeps, stage.results)]
        graph.set_results([_transposed(graph, values[each], orders.get(each)) for each in results])
        graph.prune([node.y for node in graph.nodes()])
        graph.arguments = [each for each in graph.arguments if each.readers]
        return Ports([sources[each] for each in graph.arguments], results)

    def _reads(self, node: Node, role: str) -> bool:
        return all(d.read(node, role, band.regions[node])[1] for d, band in self._pairs)


class Ports(NamedTuple):
    """What a tile's graph stands for in the whole one."""

    arguments: list[tuple[Node, str]]
    results: list[Value]


def relative(places: Places, outer: Places) -> Places:
    pairs = zip(places, outer, strict=True)
    return tuple([range(own.start - o.start, own.stop - o.start) for own, o in pairs])


def is_whole(places: Places, value: Value) -> bool:
    return tuple(map(len, places)) == value.shape


def _unrounded(node: Node) -> Op:
    """A tile's part of a statistic is not rounded to float16 before the end."""
    return replace(node.op, dtype=FLOAT32) if node.y.dtype.kind == "f" else node.op


def _places(value: Value, divided: Sequence[tuple[int | None, range]]) -> Places:
    by_axis = dict(divided)
    return tuple([by_axis.get(axis, range(size)) for axis, size in enumerate(value.shape)])


def _transposed(graph: Graph, value: Value, axes: Order | None) -> Value:
    if axes is None or axes == c_order(len(axes)):
        return value
    return graph.emit(Transpose(axes), "transpose", x=value)
