"""Plans in the store: their keys, and when they may be used."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import vkrt
from vkconv.compiler import portable
from vkconv.compiler.budget import Budget
from vkconv.compiler.calls import BoundCall, Recorded
from vkconv.compiler.captures import Captures
from vkconv.compiler.checks import Checks, Guard
from vkconv.compiler.description import Footprint
from vkconv.compiler.replay import Arena
from vkconv.compiler.tiling import itinerary
from vkconv.compiler.tiling.itinerary import Itinerary
from vkconv.compiler.tiling.tiled import Tiled
from vkconv.compiler.whole import Whole
from vkconv.core import settings, store
from vkconv.core.context import Device
from vkconv.core.storage import Snapshot

log = logging.getLogger(__name__)


Runnable: TypeAlias = Whole | Tiled

_LIKE_BUDGETS = 0.9  # Free memory varies a little, and tiles for nearly as much are as good.


class Draft(NamedTuple):
    """A plan, wherever it has come from."""

    recorded: Recorded
    runnable: Runnable
    probes: Sequence[str]


class _StoredPlan(NamedTuple):
    recorded: tuple[Any, ...] | None
    """The first fields of `Recorded`, unless the function is traced in any case."""
    probes: Sequence[str]
    descriptions: Any
    """From `portable`."""
    itinerary: Itinerary | None
    budget: int


_CLASSES = _StoredPlan, Checks, Guard, *portable.CLASSES, *itinerary.CLASSES


class PlanEntry:
    """The place in the store of the plan for one call."""

    def __init__(
        self, own: BoundCall, function: object, known: Mapping[str, Snapshot] | None = None
    ) -> None:
        """`function` is plain data that decides what the function does, or None.

        If that is its traced graph, `known` has the graph's constants, which are not stored again.
        """
        self._device = device = own.device
        self._store, self._known = store.in_folder(device.cache_dir), known
        self._key = None
        if function is not None and is_on(device):
            signature = own.outline if known is None else None, own.arguments, own.rounding
            self._key = store.key_of(_about(device), function, signature, own.call.settings[1:])

    def __bool__(self) -> bool:
        return self._key is not None

    def save(self, draft: Draft, budget: Budget) -> None:
        if self._key is None:
            return
        recorded, runnable = (
            tuple(draft.recorded[:-1]) if self._known is None else None,
            draft.runnable,
        )
        tiles = runnable.itinerary if isinstance(runnable, Tiled) else None
        descriptions = portable.of(runnable.descriptions, self._device)
        plan = _StoredPlan(recorded, draft.probes, descriptions, tiles, budget.nbytes)
        self._store.put(self._key, plan, self._known or {})

    def load(self, arena: Arena, budget: Budget, recorded: Recorded | None = None) -> Draft | None:
        """None if it is missing, or does not suit the budget."""
        plan: _StoredPlan | None = self._store.get(self._key, _CLASSES, self._known or {})
        if plan is None:
            return None
        try:
            loader = portable.Loader(plan.descriptions, arena)
            if not _suits(plan, loader.footprints, arena, budget):
                return None
            descriptions = loader.loaded()
        except (vkrt.PipelineError, ValueError, TypeError, LookupError) as error:
            log.debug("the stored plan %s is made again: %s", self._key, error)
            return None
        log.debug("loaded the stored plan %s", self._key)
        tiles = plan.itinerary
        runnable = Tiled(tiles, descriptions, arena) if tiles else Whole(descriptions[0], arena)
        recorded = recorded or Recorded(*plan.recorded or (), captures=Captures(()))  # type: ignore[misc]
        return Draft(recorded, runnable, plan.probes)


def _suits(plan: _StoredPlan, parts: Sequence[Footprint], arena: Arena, budget: Budget) -> bool:
    if plan.itinerary is None:
        return arena.needs(parts[0]) <= budget.nbytes
    running = max([plan.itinerary.nbytes, *(each.packing for each in parts)])
    is_alike = min(plan.budget, budget.nbytes) >= _LIKE_BUDGETS * max(plan.budget, budget.nbytes)
    return is_alike and arena.constant_bytes(parts) + running <= budget.nbytes


def is_on(device: Device) -> bool:
    return "plans" not in device.switches.disabled


def _about(device: Device) -> str | None:
    """All that decides a device's kernels. Tuning clears the device's cache, and so this."""
    about: str | None = device.plans.get(_about)
    if about is None:
        properties = device.runtime.physical.properties
        driver = properties.driverVersion, bytes(properties.pipelineCacheUUID), settings.preloaded()
        tuning = _tuning(device.cache_dir)
        about = device.plans.put(_about, store.key_of(device.info, driver, device.switches, tuning))
    return about


def _tuning(cache_dir: Path) -> Mapping[str, str]:
    """The records with which this process plans. Another may have changed the file since."""
    if not os.path.exists(cache_dir / settings.TUNING_FILE):  # noqa: PTH110 (it never raises)
        return {}
    from vkconv.kernels.conv import records  # It is slow to import.

    return records.in_folder(cache_dir).configs
