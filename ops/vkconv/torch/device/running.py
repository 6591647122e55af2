"""Running a record, with the plan of the first one that had the same steps."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from vkconv.compiler import running
from vkconv.compiler.stages import DeviceStage, StageSetup
from vkconv.core.cache import Cache
from vkconv.core.dtypes import INT64
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.torch.device import steps
from vkconv.torch.device.cells import Cell, Geometry
from vkconv.torch.device.record import Record

_MOST_PLANS = 256


class _RecordPlan:
    def __init__(self, fixed: list[float | None], activations: int) -> None:
        self.fixed = fixed
        """The numbers that have always been the same. The plan has them as constants."""
        self.stage = DeviceStage("the device vk", activations)


class RecordRunner:
    def __init__(self, setup: StageSetup) -> None:
        self.setup = setup
        self._plans: Cache[_RecordPlan] = Cache(_MOST_PLANS)

    def clear(self) -> None:
        self._plans.clear()

    def run(self, record: Record, for_host: Sequence[Cell] = ()) -> None:
        """Give each cell that is still in use its value. If that fails, none has changed."""
        for cell, value in self.outcome(record, for_host):
            cell.hold(value)

    def outcome(self, record: Record, for_host: Sequence[Cell] = ()) -> list[tuple[Cell, Tensor]]:
        changed = [cell for cell in dict.fromkeys(record.cells) if cell.is_written or cell.patches]
        alive = [cell for cell in changed if cell.storage() is not None]
        wanted = {cell.slot: cell.base for cell in alive if cell.is_written}
        wanted |= {slot: view for cell in alive for view, slot in cell.patches}
        # A new image stays in the layout that suits its kernel. All else keeps one layout, so that
        # the next step of a loop has the same signature.
        fresh = {
            cell.slot for cell in alive if cell.value is cell.host is None and not cell.is_weight
        }
        activations = [at for at, own in wanted.items() if at in fresh and len(own.shape) > 3]
        kept = {at: wanted[at] for at in dict.fromkeys([*activations, *wanted])}
        read = [at for at, slot in enumerate(kept) if any(slot == cell.slot for cell in for_host)]
        values = dict(zip(kept, self._computed(record, kept, len(activations), read), strict=True))
        return [(cell, self._after(cell, values)) for cell in alive]

    def _after(self, cell: Cell, values: dict[Any, Tensor]) -> Tensor:
        """Patches are no steps, so a loop that writes to a new place each time keeps its plan."""
        value = values[cell.slot] if cell.is_written else cell.argument(self.setup.device)
        for view, slot in cell.patches:
            value = view.put(values[slot], value, cell.base)
        return value

    def _computed(
        self, record: Record, kept: dict[Any, Geometry], activations: int, for_host: list[int]
    ) -> list[Tensor]:
        if not record.steps:  # Steps whose results have all gone may still find a bad index.
            return []
        device, own = self.setup.device, tuple(record.steps)
        key = own, *kept, activations, len(record.numbers)  # A record that is cut has spare ones.
        planned = self._planned(key, record, activations)
        inputs: list[Any] = [
            each.as_input(device, not (each.is_written or each.patches))
            if type(each) is Cell
            else each
            for each in record.inputs[: own.count(steps.INPUT)]
        ]
        varying = [
            n for n, fixed in zip(record.numbers, planned.fixed, strict=True) if fixed is None
        ]
        with np.errstate(over="ignore"):
            inputs.append(constant(np.array(varying, np.float32)) if varying else None)
        inputs.append(constant(record.keys, INT64) if record.keys else None)
        function = functools.partial(_results, own, planned.fixed, kept)
        plans, call = planned.stage.bind(function, inputs, self.setup)
        started = running.start(plans, call, lambda results: [results[at] for at in for_host])
        results: list[Tensor] = started.finish()
        return results

    def _planned(self, key: Hashable, record: Record, activations: int) -> _RecordPlan:
        """A number becomes an argument once it has changed."""
        planned, numbers = self._plans.get(key), record.numbers
        if planned is None:
            fixed: list[float | None] = [*numbers]
            for at in record.likely_to_vary:
                fixed[at] = None
        else:
            pairs = zip(planned.fixed, numbers, strict=True)
            fixed = [
                old if old is not None and repr(old) == repr(new) else None for old, new in pairs
            ]
            if fixed.count(None) == planned.fixed.count(None):
                return planned
        return self._plans.put(key, _RecordPlan(fixed, activations))


def _results(
    own: Sequence[steps.Step],
    fixed: list[float | None],
    kept: dict[int, Geometry],
    given: list[Any],
) -> list[Tensor]:
    values = steps.traced(own, fixed, [*kept], given)
    return [*map(steps.widened, values, kept.values())]
