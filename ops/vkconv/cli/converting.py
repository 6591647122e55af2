"""Running the conversions before and after a model, within the model's budget of memory."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from vkconv.cli.sessions import ModelSession
from vkconv.compiler import running
from vkconv.compiler.calls import FunctionCall, Settings
from vkconv.compiler.plans import Plans
from vkconv.core.context import Device
from vkconv.core.dtypes import Array
from vkconv.core.operands import is_tensor
from vkconv.core.storage import fetch
from vkconv.core.tensor import Tensor

Values: TypeAlias = Array | Tensor
"""An array on the host, or a tensor on the device."""

_FRAMES_AT_ONCE = 4  # The conveyor holds three, and their results' bytes take less than a fourth.
_LARGE = 1 / 256  # A frame whose samples are this share of the device's bytes runs alone.


class Converter:
    def __init__(self, device: Device, memory: int | None) -> None:
        self.device, self.memory = device, memory
        self._plans: dict[Hashable, Plans] = {}
        self._frame_bytes: dict[Hashable, int] = {}

    def __call__(self, session: ModelSession, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function of tensors as a compiled one, in float32.

        Under a budget it shares the session's memory, as a further stage of the model would.
        """
        sharing = None if self.memory is None else session.sharing
        if (key := (function, sharing)) not in self._plans:
            self._plans[key] = Plans("run", sharing)
        call = FunctionCall(function, args, Settings(self.device, memory=self.memory))
        return running.start(self._plans[key], call).finish()

    def has_room(self, kind: Hashable, samples: int) -> bool:
        """Whether several frames of a kind can stay on the device, between their plans.

        No plan's budget counts them. So the first frame of each kind waits on the host, and shows
        how much of the budget is left.
        """
        if samples > _LARGE * self.device.info.memory:
            return False
        if self.memory is None:
            return True
        waiting = _FRAMES_AT_ONCE * self._frame_bytes.get(kind, self.memory)
        return self.device.stats().peak_bytes + waiting <= self.memory

    def note(self, kind: Hashable, nbytes: int) -> None:
        """A frame of this kind has had so many bytes between its plans."""
        if self.memory is not None:
            self._frame_bytes[kind] = nbytes


def fetched(values: Sequence[Values]) -> Callable[[], list[Array]]:
    """Start their downloads. Returns a function that waits for those."""
    fetch([x.storage for x in values if is_tensor(x)])
    return lambda: [*map(on_host, values)]


def on_host(x: Values) -> Array:
    return array if is_tensor(x) and (array := x.host) is not None else np.asarray(x)
