"""A graph that runs in stages and tiles."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeAlias

from vkconv.compiler.explain import Explanation, ceilings_of, explain, summary
from vkconv.compiler.replay import Arena
from vkconv.compiler.roofline import Totals
from vkconv.compiler.tiling.sweep import Arrays, Sweep, on_host
from vkconv.core.context import Device
from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor
from vkconv.ir.graph import Graph, Node, values_of

ProgressReport: TypeAlias = Callable[[int, int], None]
"""Called after each tile, with the number of those that are done and of all."""

progress: ContextVar[ProgressReport | None] = ContextVar("progress", default=None)


@contextlib.contextmanager
def reporting(report: ProgressReport | None) -> Iterator[None]:
    token = progress.set(report)
    try:
        yield
    finally:
        progress.reset(token)


class Tiled:
    def __init__(self, device: Device, graph: Graph, sweeps: list[Sweep], arena: Arena) -> None:
        self._device, self._graph, self._sweeps, self._arena = device, graph, sweeps, arena
        weakref.finalize(self, graph.clear).atexit = False
        for sweep in sweeps:
            sweep.load(arena)
        self.nbytes = max([sweep.nbytes for sweep in sweeps], default=0)
        """What a run takes beside the constants."""
        ports = [kind.ports for sweep in sweeps for kind in sweep.kinds.values()]
        read = [node.inputs[role] for each in ports for node, role in each.arguments]
        self._constants = {
            v: values_of(v) for v in {*read, *graph.results} if v.constant is not None
        }

    def run(self, given: Sequence[Tensor], room: int | None) -> list[Tensor]:
        graph, report = self._graph, progress.get()
        arrays: Arrays = self._constants | dict(
            zip(graph.arguments, map(_array, given), strict=True)
        )
        arrays |= {value: on_host(value) for value in graph.results if value.producer}
        done, count = 0, sum([len(sweep.tiles) for sweep in self._sweeps])
        with self._arena.lock:  # The budget is for one run at a time.
            for sweep in self._sweeps:
                self._arena.reserve(sweep.arena_bytes, (room or self.nbytes) - sweep.port_bytes)
                for _ in sweep.run(self._device, arrays):
                    done += 1
                    if report:
                        report(done, count)
                last_use, end = sweep.stage.chain.last_use, sweep.stage.end
                arrays = {v: array for v, array in arrays.items() if last_use.get(v, 0) >= end}
        results: list[Tensor] = []
        for at, value in enumerate(graph.results):
            shared = value.producer is None or value in graph.results[:at]
            results.append(
                Tensor.on_host(
                    arrays[value].astype(value.dtype, "C", copy=shared), None, self._device
                )
            )
        return results

    def explain(self, given: Sequence[Tensor], room: int | None, timed: bool) -> Explanation:
        """Each stage with the plan of its most common tile, which `timed` runs on zeros."""
        nodes, parts, lines = self._graph.nodes(), [], []
        limits, of_tiles = ceilings_of(self._device, timed, room), []
        for number, sweep in enumerate(self._sweeps, 1):
            replay, stage = next(iter(sweep.replays.values())), sweep.stage
            if timed:
                self._arena.reserve(sweep.arena_bytes, (room or self.nbytes) - sweep.port_bytes)
            parts.append(explain(replay, limits, replay.time(replay.zeros()) if timed else None))
            of_kinds = {key: limits.totals(each) for key, each in sweep.replays.items()}
            of_tiles += [of_kinds[key] for key, _ in sweep.tiles]
            ends = " to ".join(dict.fromkeys(_name(stage.nodes[at]) for at in (0, -1)))
            grid, steps = ("×".join(map(str, each)) for each in (sweep.grid, sweep.steps))
            tiles = f"{grid} tiles of {steps}" if len(sweep.tiles) > 1 else "1 tile"
            lines += [
                f"Tiled stage {number}, {ends}: {tiles}, {sweep.nbytes / 2**20:.2f} MiB, "
                f"{_extra(sweep.flops, stage.nodes)}.",
                parts[-1],
            ]
        totals, flops = Totals.of(of_tiles), sum([sweep.flops for sweep in self._sweeps])
        lines += [
            f"All tiles: {summary(totals)}, without the copies to and from the host.",
            f"Tiled: {len(self._sweeps)} stages, {len(of_tiles)} tiles, {_extra(flops, nodes)}. "
            f"At most {self.nbytes / 2**20:.2f} MiB beside the weights.",
        ]
        return Explanation.joined(lines, parts, totals)


def _array(x: Tensor) -> Array:
    """A float64 array is converted tile by tile."""
    if x.is_whole and x.storage.array is not None:
        return x.storage.array.reshape(x.shape)
    return x.numpy() if (array := x.host) is None else array


def _extra(flops: int, nodes: Sequence[Node]) -> str:
    whole = sum([node.op.flops(node.shapes()) for node in nodes])
    return f"{flops / whole - 1 if whole else 0:.1%} more arithmetic"


def _name(node: Node) -> str:
    return repr(node.label) if node.label else node.names[0]
