"""A graph that runs in one piece."""

from collections.abc import Sequence

from vkconv.compiler.explain import Explanation, ceilings_of, explain
from vkconv.compiler.placement import Placement
from vkconv.compiler.replay import Arena, Replay
from vkconv.core.context import Device
from vkconv.core.storage import Storage
from vkconv.core.tensor import Tensor
from vkconv.core.view import View

_MOST_IDLE = 1 / 8
"""The share of the device's memory that an arena may keep for plans that are not running."""


class Whole:
    def __init__(self, placement: Placement, arena: Arena) -> None:
        self._device, self._arena, self._replay = placement.device, arena, Replay(placement, arena)
        self._results = [
            (View.dense(y.shape, y.dtype, y.view.order), y.view.is_dense())
            for y in placement.results
        ]
        self._port_bytes = placement.port_bytes
        idle = int(_MOST_IDLE * placement.device.info.memory)
        self._most_idle = max(idle, 2 * placement.arena_bytes)
        self.nbytes = placement.arena_bytes + placement.port_bytes
        """What a run takes beside the constants."""

    def run(self, given: Sequence[Tensor], room: int | None) -> list[Tensor]:
        device = self._reserved(room)
        buffers = self._replay.run([value.on(device) for value in given])
        return [
            Tensor(Storage(y.size, y.dtype, device, buffer), y, is_whole=in_c_order)
            for buffer, (y, in_c_order) in zip(buffers, self._results, strict=True)
        ]

    def explain(self, given: Sequence[Tensor], room: int | None, timed: bool) -> Explanation:
        replay, limits = self._replay, ceilings_of(self._device, timed)
        if not timed:
            return explain(replay, limits, None)
        device = self._reserved(room)
        return explain(replay, limits, replay.time([value.on(device) for value in given]))

    def _reserved(self, room: int | None) -> Device:
        most = self._most_idle if room is None else room - self._port_bytes
        self._arena.reserve(self._replay.arena_bytes, most)
        return self._device
