"""Descriptions without their pipelines and buffers, in the form that the store takes."""

import functools
import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import vkrt
from vkconv.compiler import building
from vkconv.compiler.description import Constant, Description, Packer, stay_inside
from vkconv.compiler.replay import Arena
from vkconv.core.coding import AsItIs
from vkconv.core.context import Device
from vkconv.core.dtypes import Array
from vkconv.core.settings import SPIRV
from vkconv.core.storage import Snapshot
from vkconv.core.view import View
from vkconv.kernels.schedule import PreparedSchedule

_Pipeline: TypeAlias = Callable[[int], vkrt.PreparedDispatch]
_Rows: TypeAlias = Any
"""A step's row has its bindings and its work. A dispatch's also has the number of its pipeline,
its arguments and its grid.
"""


class _PortablePacker(NamedTuple):
    layout: str
    nbytes: int
    steps: _Rows
    workspaces: Sequence[tuple[str, int]]
    tables: Sequence[tuple[str, str]]
    """The bytes of each are in hexadecimal."""


class _PortableDescription(NamedTuple):
    steps: _Rows
    arguments: Sequence[int]
    results: Sequence[View]
    constants: Any
    """For each, the numbers of its snapshot and of its packer."""
    tables: Sequence[Array]
    arena_bytes: int


class Portable(NamedTuple):
    descriptions: Sequence[_PortableDescription]
    snapshots: Sequence[Snapshot]
    packers: Any
    """For each, the fields of `_PortablePacker`."""
    pipelines: Any
    """For each, JSON with its shader's file, its constants and the sizes of its workgroup."""


CLASSES = Portable, _PortableDescription, View


def of(descriptions: Sequence[Description], device: Device) -> Portable:
    pipelines: dict[Hashable, tuple[int, vkrt.Dispatch]] = {}

    def row(step: vkrt.Runnable) -> tuple[Any, ...]:
        if isinstance(step, vkrt.Transfer):
            return step
        number, _ = pipelines.setdefault(step.pipeline, (len(pipelines), step.dispatch))
        return step.bindings, step.work, number, step.arguments.hex(), step.dispatch.grid

    def portable(own: Description) -> _PortableDescription:
        steps = AsItIs([*map(row, own.steps)])
        numbers = AsItIs([(snapshots[x], packers.get(packer)) for x, packer in own.constants])
        return _PortableDescription(
            steps, own.arguments, own.results, numbers, own.tables, own.arena_bytes
        )

    def portable_packer(own: Packer) -> tuple[Any, ...]:
        _, steps, workspaces, tables = own.program
        texts = [(name, data.tobytes().hex()) for name, data in tables.items()]
        return own.layout, own.nbytes, [*map(row, steps)], [*workspaces.items()], texts

    constants = [constant for each in descriptions for constant in each.constants]
    snapshots = _numbered(each.snapshot for each in constants)
    packers = _numbered(each.packer for each in constants if each.packer)
    of_packers = [*map(portable_packer, packers)]
    parts = [*map(portable, descriptions)]
    shaders = [_as_text(device, handle, own) for handle, (_, own) in pipelines.items()]
    return Portable(parts, [*snapshots], AsItIs(of_packers), AsItIs(shaders))


def _as_text(device: Device, pipeline: Hashable, own: vkrt.Dispatch) -> str:
    """It is kept, since the constants are most of an entry, and each new size has the same."""
    text: str | None = device.plans.get(pipeline)
    if text is None:
        numbers = {name: np.asarray(value).item() for name, value in own.constants.items()}
        about = own.shader.name, numbers, own.invocations, own.subgroup_size
        text = device.plans.put(pipeline, json.dumps(about, separators=(",", ":")))
    return text


def _numbered(items: Iterable[Any]) -> dict[Any, int]:
    return {item: at for at, item in enumerate(dict.fromkeys(items))}


class Loader:
    def __init__(self, portable: Portable, arena: Arena) -> None:
        """It raises `ValueError` if a step would leave its buffers."""
        self._portable, self._arena = portable, arena
        self._pipeline = pipeline = functools.cache(
            functools.partial(_built, portable, arena.device.runtime)
        )
        self._packers = [
            Packer(*own[:2], functools.partial(_program, own, arena.device.runtime, pipeline))
            for own in map(_PortablePacker._make, portable.packers)
        ]
        self._unbuilt = [*map(self._checked, portable.descriptions)]
        self.footprints = [each.footprint() for each in self._unbuilt]

    def loaded(self) -> list[Description]:
        """Build the pipelines, and meanwhile load the constants."""
        arena, portable = self._arena, self._portable
        with building.meanwhile(arena.device, self._pipeline, range(len(portable.pipelines))):
            for constant in (constant for each in self._unbuilt for constant in each.constants):
                arena.loaded(constant)
        pairs = zip(self._unbuilt, portable.descriptions, strict=True)
        return [own._replace(steps=_steps(stored.steps, self._pipeline)) for own, stored in pairs]

    def _checked(self, own: _PortableDescription) -> Description:
        constants, is_inside = [], True
        for number, at in own.constants:
            snapshot = self._portable.snapshots[number]
            constants.append(Constant(snapshot, None if at is None else self._packers[at]))
            if at is not None:
                _, nbytes, rows, workspaces, tables = self._portable.packers[at]
                sizes = dict(workspaces, plain=snapshot.nbytes, w=nbytes)
                sizes |= {name: len(bytes.fromhex(text)) for name, text in tables}
                is_inside &= stay_inside(_ranges(rows), sizes)
        whole = Description(_ranges(own.steps), own.arguments, own.results, constants, *own[4:])
        if not (is_inside and whole.stays_inside(self._arena.block_bytes)):
            raise ValueError("a step leaves its buffers")
        return whole


def _built(portable: Portable, runtime: vkrt.Runtime, number: int) -> vkrt.PreparedDispatch:
    name, constants, invocations, subgroup_size = json.loads(portable.pipelines[number])
    bare = vkrt.Dispatch(SPIRV / name, constants, invocations, {}, {}, {}, (1, 1, 1), 0)
    return runtime.prepare(bare._replace(subgroup_size=subgroup_size))


def _program(own: _PortablePacker, runtime: vkrt.Runtime, pipeline: _Pipeline) -> PreparedSchedule:
    tables = {name: np.frombuffer(bytes.fromhex(text), np.uint8) for name, text in own.tables}
    return PreparedSchedule(runtime, _steps(own.steps, pipeline), dict(own.workspaces), tables)


def _steps(rows: _Rows, pipeline: _Pipeline) -> list[vkrt.Runnable]:
    steps: list[vkrt.Runnable] = [*_ranges(rows)]
    for at, (_, work, *rest) in enumerate(rows):
        if rest:
            number, arguments, grid = rest
            bare, handle, *_ = pipeline(number)
            dispatch, bindings = bare._replace(grid=tuple(grid)), steps[at].bindings
            steps[at] = vkrt.PreparedDispatch(
                dispatch, handle, bytes.fromhex(arguments), bindings, work
            )
    return steps


def _ranges(rows: _Rows) -> list[vkrt.Transfer]:
    """Only the bindings and the work of each step."""
    return [vkrt.Transfer(tuple(map(tuple, bindings)), work) for bindings, work, *_ in rows]
