"""A stage with its tiles planned, and running them between arrays on the host."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import vkrt
from vkconv.compiler.placement import Placement
from vkconv.compiler.replay import Arena, Replay
from vkconv.compiler.tiling.stage import TileStage
from vkconv.compiler.tiling.statistics import Statistic
from vkconv.compiler.tiling.tile import Places, Ports, Tile, box_of, is_whole, relative
from vkconv.core.context import Device
from vkconv.core.tensor import Tensor
from vkconv.core.view import Order, c_order, inverse
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.memo import Memo

Arrays = dict[Value, NDArray[Any]]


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
        self.stage, self._orders = stage, orders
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
        self.replays: dict[Hashable, Replay] = {}

    def plan(self, memo: Memo, place: Callable[[Graph], Placement], room: float) -> None:
        """The most common kinds of tiles come first. It stops once one takes more than `room`."""
        examples = dict(self.tiles)
        for key, _ in Counter(key for key, _ in self.tiles).most_common():
            if key not in self.kinds and self.nbytes <= room:
                self.kinds[key] = self._kind(examples[key], Graph(memo), place)

    def load(self, arena: Arena) -> None:
        self.replays = {
            key: Replay(kind.placement.described(), arena) for key, kind in self.kinds.items()
        }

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

    def run(self, device: Device, arrays: Arrays) -> Iterator[None]:
        """Add the stage's results to `arrays`, which may have room for some. Yields per tile."""
        gathered = {node for direction in self._directions for node in direction.gathered}
        statistics = {node: Statistic(node) for node in gathered}
        for value in self.stage.results:
            if value not in arrays and value.producer not in gathered:
                arrays[value] = on_host(value, self._orders.get(value))
        fixed: dict[Value, vkrt.Buffer] = {}
        running: list[tuple[TilePlan, Tile, list[vkrt.Download]]] = []
        for key, tile in self.tiles:
            kind = self.kinds[key]
            results = self.replays[key].run(self._arguments(device, kind, tile, arrays, fixed))
            running.append((kind, tile, device.runtime.fetch(results)))
            del results
            if len(running) > 1:  # The device works on this tile while the host stores the last.
                self._store(*running.pop(0), arrays, statistics)
                yield
        self._store(*running.pop(), arrays, statistics)
        for statistic in statistics.values():
            arrays |= statistic.results()
        yield

    def _kind(self, tile: Tile, graph: Graph, place: Callable[[Graph], Placement]) -> TilePlan:
        ports = tile.graph(self.stage, self._orders, graph)
        flops = sum([node.op.flops(node.shapes()) for node in graph.nodes()])
        varying, fixed = sum([value.type.nbytes for value in graph.results]), 0
        for (node, role), argument in zip(ports.arguments, graph.arguments, strict=True):
            if is_whole(tile.read(node, role), node.inputs[role]):
                fixed += argument.type.nbytes
            else:
                varying += argument.type.nbytes
        placement = place(graph)
        return TilePlan(placement, ports, flops, varying + placement.table_bytes, fixed)

    def _arguments(
        self,
        device: Device,
        kind: TilePlan,
        tile: Tile,
        arrays: Arrays,
        fixed: dict[Value, vkrt.Buffer],
    ) -> list[vkrt.Buffer]:
        def upload(value: Value, places: Places) -> vkrt.Buffer:
            array = arrays[value][box_of(places)].transpose(
                self._orders.get(value, c_order(len(places)))
            )
            return Tensor.on_host(array, value.dtype).on(device)

        windows = [
            (node.inputs[role], tile.read(node, role)) for node, role in kind.ports.arguments
        ]
        whole = {value: places for value, places in windows if is_whole(places, value)}
        for value in fixed.keys() - whole.keys():
            del fixed[value]
        fixed |= {value: upload(value, whole[value]) for value in whole.keys() - fixed.keys()}
        return [fixed[v] if is_whole(own, v) else upload(v, own) for v, own in windows]

    def _store(
        self,
        kind: TilePlan,
        tile: Tile,
        downloads: list[vkrt.Download],
        arrays: Arrays,
        statistics: Mapping[Node, Statistic],
    ) -> None:
        parts: Arrays = {}
        types = [value.type for value in kind.placement.results]
        for value, (shape, dtype, _), download in zip(
            kind.ports.results, types, downloads, strict=True
        ):
            assert value.producer is not None
            made = download.view().view(dtype).reshape(shape)
            made = made.transpose(inverse(self._orders.get(value, c_order(len(shape)))))
            kept = tile.kept(value)
            parts[value] = made[box_of(relative(kept, tile.made(value.producer)))]
            if value.producer not in statistics:
                arrays[value][box_of(kept)] = parts[value]
        for node, statistic in statistics.items():
            if own := {role: parts[v] for role, v in node.outputs.items() if v in parts}:
                read = math.prod(map(len, tile.read(node, "x")))
                count = read // math.prod(map(len, tile.made(node)))
                statistic.add(box_of(tile.kept(node.y)), own, count)


def on_host(value: Value, order: Order | None = None) -> NDArray[Any]:
    """Room for a value, with its axes in this order in memory."""
    order = order or c_order(len(value.shape))
    try:
        array = np.empty([value.shape[axis] for axis in order], value.dtype)
    except MemoryError:
        nbytes = value.type.size * value.dtype.itemsize
        raise vkrt.OutOfMemoryError(
            f"a value of shape {value.shape} takes {nbytes:,} bytes, which the host cannot hold"
        ) from None
    return array.transpose(inverse(order))
