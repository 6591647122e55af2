"""A graph that runs in one piece."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vkconv.compiler.description import Description
from vkconv.compiler.replay import Arena, Replay
from vkconv.core.context import Device
from vkconv.core.storage import Storage
from vkconv.core.tensor import Tensor

if TYPE_CHECKING:
    from vkconv.compiler.explain import Explanation

_MOST_IDLE = 1 / 8
"""The share of the device's memory that an arena may keep for plans that are not running."""


class Whole:
    def __init__(self, description: Description, arena: Arena) -> None:
        self._device, self._arena, self.replay = arena.device, arena, Replay(description, arena)
        self.descriptions = [description]
        self._results = [(y, y.is_dense()) for y in description.results]
        self._port_bytes = description.port_bytes
        idle = int(_MOST_IDLE * arena.device.info.memory)
        self._most_idle = max(idle, 2 * description.arena_bytes)
        self.nbytes = description.arena_bytes + self._port_bytes
        """What a run takes beside the constants."""

    def run(self, given: Sequence[Tensor], room: int | None) -> list[Tensor]:
        device = self._reserved(room)
        buffers = self.replay.run([value.on(device) for value in given])
        return [
            Tensor(Storage(y.size, y.dtype, device, buffer), y, is_whole=in_c_order)
            for buffer, (y, in_c_order) in zip(buffers, self._results, strict=True)
        ]

    def explain(self, given: Sequence[Tensor], room: int | None, timed: bool) -> "Explanation":
        from vkconv.compiler.explain import ceilings_of, explain  # A stored plan runs without it.

        replay, limits = self.replay, ceilings_of(self._device, timed, room)
        if not timed:
            return explain(replay, limits, None)
        device = self._reserved(room)
        return explain(replay, limits, replay.time([value.on(device) for value in given]))

    def _reserved(self, room: int | None) -> Device:
        most = self._most_idle if room is None else room - self._port_bytes
        self._arena.reserve(self.replay.description.arena_bytes, most)
        return self._device
