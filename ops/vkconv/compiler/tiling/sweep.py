"""A stage with its tiles planned, and the itinerary of such stages."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from vkconv.compiler.placement import Placement
from vkconv.compiler.replay import Arena
from vkconv.compiler.tiling.itinerary import (
    Gathered,
    HostValue,
    Itinerary,
    StageRun,
    TileRead,
    TileRun,
    TileWrite,
)
from vkconv.compiler.tiling.stage import TileStage
from vkconv.compiler.tiling.tile import Ports, Tile, is_whole, relative
from vkconv.compiler.tiling.tiled import Tiled
from vkconv.core.view import Order, c_order
from vkconv.ir.graph import Graph, Node, Value, values_of
from vkconv.ir.memo import Memo
from vkconv.ir.reduce import Reduce


class TilePlan(NamedTuple):
    """The plan of all the tiles that differ only in where they are."""

    placement: Placement
    ports: Ports
    flops: int
    varying_bytes: int
    fixed_bytes: int
    """The bytes of the arguments that are the same for all tiles."""


class Sweep:
    def __init__(
        self, stage: TileStage, counts: Mapping[int, int], orders: Mapping[Value, Order]
    ) -> None:
        self.stage, self.orders = stage, orders
        self._directions = [stage.directions[at] for at in counts]
        self.steps = [d.step(n) for d, n in zip(self._directions, counts.values(), strict=True)]
        numbered = []
        for direction, step in zip(self._directions, self.steps, strict=True):
            numbers: dict[Hashable, int] = {}
            bands = direction.bands(step)
            kinds = [numbers.setdefault(direction.signature(b), len(numbers)) for b in bands]
            numbered.append(list(zip(kinds, bands, strict=True)))
        self.grid = [*map(len, numbered)]
        self.tiles: list[tuple[Hashable, Tile]] = []
        for combination in itertools.product(*numbered):
            tile = Tile(self._directions, [band for _, band in combination])
            if any(map(tile.keeps, stage.results)):
                self.tiles.append((tuple([number for number, _ in combination]), tile))
        self.kinds: dict[Hashable, TilePlan] = {}

    def plan(self, memo: Memo, place: Callable[[Graph], Placement], room: float) -> None:
        """The most common kinds of tiles come first. It stops once one takes more than `room`."""
        examples = dict(self.tiles)
        for key, _ in Counter(key for key, _ in self.tiles).most_common():
            if key not in self.kinds and self.nbytes <= room:
                self.kinds[key] = self._kind(examples[key], Graph(memo), place)

    @property
    def arena_bytes(self) -> int:
        return max([kind.placement.footprint.arena for kind in self.kinds.values()], default=0)

    @property
    def port_bytes(self) -> int:
        """The bytes of the arguments and results. Two tiles are on the device at a time."""
        varying = max([kind.varying_bytes for kind in self.kinds.values()], default=0)
        fixed = max([kind.fixed_bytes for kind in self.kinds.values()], default=0)
        return fixed + varying * min(len(self.tiles), 2)

    @property
    def nbytes(self) -> int:
        return self.arena_bytes + self.port_bytes

    @property
    def flops(self) -> int:
        return sum([self.kinds[key].flops for key, _ in self.tiles])

    def as_data(self, number: Callable[[Value], int], first_kind: int) -> StageRun:
        """Its kinds of tiles have the descriptions from `first_kind` on."""
        nodes = self.stage.nodes
        gathered = [node for node in nodes if any(node in d.gathered for d in self._directions)]
        kinds = {key: at for at, key in enumerate(self.kinds, first_kind)}
        tiles = []
        for key, tile in self.tiles:
            arguments, results = self.kinds[key].ports
            reads = [TileRead(number(n.inputs[role]), tile.read(n, role)) for n, role in arguments]
            writes = [_write(tile, value, number(value)) for value in results]
            tiles.append(TileRun(kinds[key], reads, writes))
        ends = " to ".join(dict.fromkeys(_name(nodes[at]) for at in (0, -1)))
        grid, steps = ("×".join(map(str, each)) for each in (self.grid, self.steps))
        return StageRun(
            tiles,
            results=[number(y) for y in self.stage.results if y.producer not in gathered],
            gathered=[_gathered(node, number) for node in gathered],
            arena_bytes=self.arena_bytes,
            port_bytes=self.port_bytes,
            title=f"{ends}: " + (f"{grid} tiles of {steps}" if len(tiles) > 1 else "1 tile"),
            flops=self.flops,
            untiled_flops=sum([node.op.flops(node.shapes()) for node in nodes]),
        )

    def _kind(self, tile: Tile, graph: Graph, place: Callable[[Graph], Placement]) -> TilePlan:
        ports = tile.graph(self.stage, self.orders, graph)
        flops = sum([node.op.flops(node.shapes()) for node in graph.nodes()])
        varying, fixed = sum([value.type.nbytes for value in graph.results]), 0
        for (node, role), argument in zip(ports.arguments, graph.arguments, strict=True):
            if is_whole(tile.read(node, role), node.inputs[role]):
                fixed += argument.type.nbytes
            else:
                varying += argument.type.nbytes
        placement = place(graph)
        return TilePlan(placement, ports, flops, varying + placement.table_bytes, fixed)


def tiled(graph: Graph, sweeps: Sequence[Sweep], arena: Arena) -> Tiled:
    """With its pipelines built."""
    numbers = {value: at for at, value in enumerate(graph.arguments)}

    def number(value: Value) -> int:
        return numbers.setdefault(value, len(numbers))

    stages, kinds = [], list[TilePlan]()
    for sweep in sweeps:
        stages.append(sweep.as_data(number, len(kinds)))
        kinds += sweep.kinds.values()
    results, orders = [*map(number, graph.results)], sweeps[0].orders if sweeps else {}
    values = [HostValue(v.shape, v.dtype, orders.get(v, c_order(len(v.shape)))) for v in numbers]
    constants = {
        at: values_of(value) for value, at in numbers.items() if value.constant is not None
    }
    descriptions = [kind.placement.described() for kind in kinds]
    return Tiled(Itinerary(values, constants, stages, results), descriptions, arena)


def _write(tile: Tile, value: Value, number: int) -> TileWrite:
    node, kept = value.producer, tile.kept(value)
    assert node is not None
    made, elements = tile.made(node), 1
    if tile.gathers(node):
        elements = math.prod(map(len, tile.read(node, "x"))) // math.prod(map(len, made))
    return TileWrite(number, relative(kept, made), kept, elements)


def _gathered(node: Node, number: Callable[[Value], int]) -> Gathered:
    kind = node.op.kind if isinstance(node.op, Reduce) else "mean"
    elements = math.prod(node.inputs["x"].shape) // max(math.prod(node.y.shape), 1)
    return Gathered(kind, elements, {role: number(value) for role, value in node.outputs.items()})


def _name(node: Node) -> str:
    return repr(node.label) if node.label else node.names[0]
