"""Running an itinerary: stages and tiles, between arrays on the host."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

import vkrt
from vkconv.compiler.description import Description
from vkconv.compiler.replay import Arena, Replay
from vkconv.compiler.tiling.itinerary import Itinerary, StageRun, TileRead, TileRun, box_of
from vkconv.compiler.tiling.statistics import Statistic
from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor
from vkconv.core.view import inverse

if TYPE_CHECKING:
    from vkconv.compiler.explain import Explanation

ProgressReport: TypeAlias = Callable[[int, int], None]
"""Called after each tile, with the number of those that are done and of all."""

_Arrays: TypeAlias = dict[int, Array]

progress: ContextVar[ProgressReport | None] = ContextVar("progress", default=None)


@contextlib.contextmanager
def reporting(report: ProgressReport | None) -> Iterator[None]:
    token = progress.set(report)
    try:
        yield
    finally:
        progress.reset(token)


class Tiled:
    def __init__(
        self, itinerary: Itinerary, descriptions: Sequence[Description], arena: Arena
    ) -> None:
        self.itinerary, self.descriptions = itinerary, descriptions
        self._device, self._arena, self.nbytes = arena.device, arena, itinerary.nbytes
        self.replays = [Replay(each, arena) for each in descriptions]
        tiles = [(at, tile) for at, stage in enumerate(itinerary.stages) for tile in stage.tiles]
        self._last_use = {read.value: at for at, tile in tiles for read in tile.reads}
        self._last_use |= dict.fromkeys(itinerary.results, len(itinerary.stages))

    def run(self, given: Sequence[Tensor], room: int | None) -> list[Tensor]:
        values, constants, stages, results = self.itinerary
        arrays: _Arrays = {**constants, **dict(enumerate(map(_array, given)))}
        fresh = {at: values[at].empty() for at in results if at not in arrays}
        arrays |= fresh
        done, count, report = 0, sum([len(stage.tiles) for stage in stages]), progress.get()
        with self._arena.lock:  # The budget is for one run at a time.
            for number, stage in enumerate(stages):
                self.reserve(stage, room)
                for _ in self._sweep(stage, arrays):
                    done += 1
                    if report:
                        report(done, count)
                arrays = {at: x for at, x in arrays.items() if self._last_use.get(at, 0) > number}
        owned = [
            arrays[at].astype(values[at].dtype, "C", copy=fresh.pop(at, None) is None)
            for at in results
        ]
        return [Tensor.on_host(array, None, self._device) for array in owned]

    def explain(self, given: Sequence[Tensor], room: int | None, timed: bool) -> "Explanation":
        from vkconv.compiler.tiling.explain import explain_tiles  # A stored plan runs without it.

        return explain_tiles(self, self._device, room, timed)

    def reserve(self, stage: StageRun, room: int | None) -> None:
        self._arena.reserve(stage.arena_bytes, (room or self.nbytes) - stage.port_bytes)

    def _sweep(self, stage: StageRun, arrays: _Arrays) -> Iterator[None]:
        """Add the stage's results to `arrays`, which may have room for some. Yields per tile."""
        values = self.itinerary.values
        statistics = [Statistic(each, values) for each in stage.gathered]
        arrays |= {at: values[at].empty() for at in stage.results if at not in arrays}
        fixed: dict[int, vkrt.Buffer] = {}
        running: list[tuple[TileRun, list[vkrt.Download]]] = []
        for tile in stage.tiles:
            results = self.replays[tile.description].run(self._arguments(tile, arrays, fixed))
            running.append((tile, self._device.runtime.fetch(results)))
            del results
            if len(running) > 1:  # The device works on this tile while the host stores the last.
                self._store(*running.pop(0), arrays, statistics)
                yield
        self._store(*running.pop(), arrays, statistics)
        for statistic in statistics:
            arrays |= statistic.results()
        yield

    def _arguments(
        self, tile: TileRun, arrays: _Arrays, fixed: dict[int, vkrt.Buffer]
    ) -> list[vkrt.Buffer]:
        """`fixed` keeps the values that tile after tile reads whole."""
        values = self.itinerary.values

        def upload(read: TileRead) -> vkrt.Buffer:
            _, dtype, order = values[read.value]
            array = arrays[read.value][box_of(read.places)].transpose(order)
            return Tensor.on_host(array, dtype).on(self._device)

        whole = [own for own in tile.reads if (*map(len, own.places),) == values[own.value].shape]
        for at in fixed.keys() - {own.value for own in whole}:
            del fixed[at]
        fixed |= {own.value: upload(own) for own in whole if own.value not in fixed}
        return [fixed[own.value] if own in whole else upload(own) for own in tile.reads]

    def _store(
        self,
        tile: TileRun,
        downloads: list[vkrt.Download],
        arrays: _Arrays,
        statistics: Sequence[Statistic],
    ) -> None:
        views, parts = self.descriptions[tile.description].results, _Arrays()
        for write, view, download in zip(tile.writes, views, downloads, strict=True):
            made = download.view().view(view.dtype).reshape(view.shape)
            made = made.transpose(inverse(self.itinerary.values[write.value].order))
            parts[write.value] = made[box_of(write.within)]
        for statistic in statistics:
            statistic.take(tile.writes, parts)
        for write in tile.writes:
            if write.value in parts:
                np.copyto(arrays[write.value][box_of(write.places)], parts[write.value], "unsafe")


def _array(x: Tensor) -> Array:
    """A float64 array is converted tile by tile."""
    if x.is_whole and x.storage.array is not None:
        return x.storage.array.reshape(x.shape)
    return x.numpy() if (array := x.host) is None else array
