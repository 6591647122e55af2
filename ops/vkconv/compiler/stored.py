"""Plans in the store: their keys, and the way from a description to plain data and back."""

import contextlib
import functools
import logging
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

import vkrt
from vkconv.compiler import building
from vkconv.compiler.budget import Budget
from vkconv.compiler.calls import BoundCall, Recorded
from vkconv.compiler.captures import Captures
from vkconv.compiler.checks import Checks, Guard
from vkconv.compiler.description import Constant, Description, Packer, stay_inside
from vkconv.compiler.replay import Arena
from vkconv.core import settings, store
from vkconv.core.coding import AsItIs
from vkconv.core.context import Device
from vkconv.core.storage import Snapshot
from vkconv.core.view import View
from vkconv.kernels.schedule import PreparedSchedule

log = logging.getLogger(__name__)


class Draft(NamedTuple):
    """A plan in one piece, before it is loaded on its device."""

    recorded: Recorded
    description: Description
    probes: Sequence[str]


class _StoredPacker(NamedTuple):
    layout: str
    nbytes: int
    steps: Any
    workspaces: Mapping[str, int]
    tables: Mapping[str, Any]


class _StoredPlan(NamedTuple):
    recorded: tuple[Any, ...] | None
    """The first fields of `Recorded`, unless the function is traced in any case."""
    probes: Sequence[str]
    pipelines: Any
    steps: Any
    arguments: Sequence[int]
    results: Sequence[View]
    snapshots: Sequence[Snapshot]
    packers: Sequence[_StoredPacker]
    constants: Any
    """For each, the numbers of its snapshot and of its packer."""
    arena_bytes: int


_CLASSES = _StoredPlan, _StoredPacker, View, Checks, Guard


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
            precision, _, kept = own.call.settings[1:]
            signature = own.outline if known is None else None, own.arguments, own.rounding
            self._key = store.key_of(_about(device), function, signature, precision, kept)

    def __bool__(self) -> bool:
        return self._key is not None

    def save(self, draft: Draft) -> None:
        if self._key is not None:
            recorded = tuple(draft.recorded[:-1]) if self._known is None else None
            self._store.put(self._key, _as_data(draft, recorded), self._known or {})

    def load(self, arena: Arena, budget: Budget, recorded: Recorded | None = None) -> Draft | None:
        """It builds the pipelines and loads the constants. None if it is missing or too large."""
        plan: _StoredPlan | None = self._store.get(self._key, _CLASSES, self._known or {})
        if plan is None:
            return None
        try:
            description = _Loader(self._device, plan).description(arena, budget)
        except (vkrt.PipelineError, ValueError, TypeError, LookupError) as error:
            log.debug("the stored plan %s is made again: %s", self._key, error)
            return None
        log.debug("loaded the stored plan %s", self._key)
        recorded = recorded or Recorded(*plan.recorded or (), captures=Captures(()))  # type: ignore[misc]
        return description and Draft(recorded, description, plan.probes)


def is_on(device: Device) -> bool:
    return "plans" not in device.switches.disabled


def _about(device: Device) -> str | None:
    """All that decides a device's kernels. Tuning clears the device's cache, and so this."""
    about: str | None = device.plans.get(_about)
    if about is None:
        records = b""
        with contextlib.suppress(OSError):
            records = (device.cache_dir / settings.TUNING_FILE).read_bytes()
        properties = device.runtime.physical.properties
        driver = properties.driverVersion, bytes(properties.pipelineCacheUUID)
        tuning = xxhash.xxh3_128_hexdigest(records)
        about = device.plans.put(_about, store.key_of(device.info, driver, device.switches, tuning))
    return about


def _as_data(draft: Draft, recorded: tuple[Any, ...] | None) -> _StoredPlan:
    description = draft.description
    pipelines: dict[Hashable, tuple[int, vkrt.Dispatch]] = {}

    def plain(steps: Sequence[vkrt.Runnable]) -> AsItIs:
        rows: list[tuple[Any, ...]] = []
        for step in steps:
            if isinstance(step, vkrt.Transfer):
                rows.append(step)
                continue
            number, _ = pipelines.setdefault(step.pipeline, (len(pipelines), step.dispatch))
            rows.append(
                (step.bindings, step.work, number, step.arguments.hex(), step.dispatch.grid)
            )
        return AsItIs(rows)

    snapshots = _numbers([each.snapshot for each in description.constants])
    packers = _numbers([each.packer for each in description.constants if each.packer])
    of_packers = [
        _StoredPacker(own.layout, own.nbytes, plain(own.program.steps), *own.program[2:])
        for own in packers
    ]
    steps = plain(description.steps)
    shaders = [
        (
            each.shader.name,
            [*each.constants],
            [*each.constants.values()],
            each.invocations,
            each.subgroup_size,
        )
        for _, each in pipelines.values()
    ]
    constants = [(snapshots[x], packers.get(packer)) for x, packer in description.constants]
    return _StoredPlan(
        recorded,
        draft.probes,
        AsItIs(shaders),
        steps,
        description.arguments,
        description.results,
        [*snapshots],
        of_packers,
        AsItIs(constants),
        description.arena_bytes,
    )


def _numbers(items: Sequence[Any]) -> dict[Any, int]:
    return {item: at for at, item in enumerate(dict.fromkeys(items))}


class _Loader:
    def __init__(self, device: Device, plan: _StoredPlan) -> None:
        self._device, self._plan = device, plan
        self._built: dict[int, vkrt.PreparedDispatch] = {}

    def description(self, arena: Arena, budget: Budget) -> Description | None:
        plan = self._plan
        packers = [Packer(*own[:2], functools.partial(self._program, own)) for own in plan.packers]
        constants = []
        for number, packer in plan.constants:
            snapshot = plan.snapshots[number]
            constants.append(Constant(snapshot, None if packer is None else packers[packer]))
            if packer is not None:
                _check_packer(plan.packers[packer], snapshot)
        whole = Description([], plan.arguments, plan.results, constants, [], plan.arena_bytes)
        if not whole._replace(steps=_unbuilt(plan.steps)).stays_inside(arena.block_bytes):
            raise ValueError("a step leaves its buffers")
        if arena.needs(whole.footprint()) > budget.nbytes:
            return None
        with building.meanwhile(self._device, self._prepared, range(len(plan.pipelines))):
            for constant in constants:
                arena.loaded(constant)
        return whole._replace(steps=self._steps(plan.steps))

    def _program(self, own: _StoredPacker) -> PreparedSchedule:
        return PreparedSchedule(self._device.runtime, self._steps(own.steps), *own[3:])

    def _steps(self, rows: Sequence[list[Any]]) -> list[vkrt.Runnable]:
        steps: list[vkrt.Runnable] = []
        for (bindings, work), (_, _, *rest) in zip(_unbuilt(rows), rows, strict=True):
            if not rest:
                steps.append(vkrt.Transfer(bindings, work))
                continue
            number, arguments, grid = rest
            dispatch, pipeline, *_ = self._prepared(number)
            dispatch = dispatch._replace(grid=tuple(grid), work=work)
            steps.append(
                vkrt.PreparedDispatch(dispatch, pipeline, bytes.fromhex(arguments), bindings, work)
            )
        return steps

    def _prepared(self, number: int) -> vkrt.PreparedDispatch:
        if number not in self._built:
            name, names, values, invocations, subgroup_size = self._plan.pipelines[number]
            constants = dict(zip(names, values, strict=True))
            dispatch = vkrt.Dispatch(
                settings.SPIRV / name,
                constants,
                invocations,
                {},
                {},
                {},
                (1, 1, 1),
                0,
                subgroup_size,
            )
            self._built[number] = self._device.runtime.prepare(dispatch)
        return self._built[number]


def _unbuilt(rows: Sequence[list[Any]]) -> list[vkrt.Transfer]:
    """Only the ranges and the work of each step."""
    return [vkrt.Transfer(tuple(map(tuple, bindings)), work) for bindings, work, *_ in rows]


def _check_packer(own: _StoredPacker, plain: Snapshot) -> None:
    tables = {name: np.asarray(data).nbytes for name, data in own.tables.items()}
    sizes = {**own.workspaces, **tables, "plain": plain.nbytes, "w": own.nbytes}
    if not stay_inside(_unbuilt(own.steps), sizes):
        raise ValueError("a packing leaves its buffers")
