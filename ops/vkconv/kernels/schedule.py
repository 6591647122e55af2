"""Schedules: the dispatches and workspaces that carry out an op, and running them."""

import functools
import itertools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray

import vkrt
from vkconv.core.dtypes import FLOAT16, Dtype
from vkconv.core.settings import SPIRV
from vkconv.core.view import View

SPAN_LIMIT = 1 << 31
"""Bytes of one operand that a dispatch may reach. Drivers keep offsets in 32 bits."""

BYTE_COST = 8
"""FLOPs that moving a byte counts as in a dispatch's estimated work."""


@functools.cache
def shader(stem: str, **macros: bool) -> Path:
    """The variant of a shader with these macros, given in the order that the shader lists them."""
    return SPIRV / ("-".join([stem, *(name for name, on in macros.items() if on)]) + ".spv")


def can_store(dtype: Dtype, info: vkrt.DeviceInfo) -> bool:
    """Whether every kernel can write this type. Without 16-bit stores, few can write float16."""
    return dtype != FLOAT16 or info.float16


def shader_storing(stem: str, info: vkrt.DeviceInfo, *results: View) -> Path:
    """The variant with the narrow stores that the results' types take, if the device has them."""
    sizes = {view.itemsize for view in results}
    half = 2 in sizes and info.float16
    return shader(stem, half=half, bytes=1 in sizes and info.byte_stores and not half)


def span_of(view: View) -> vkrt.Span:
    """The bytes of a whole view with no negative stride, for a kernel that may reach any of it."""
    if (size := view.extent * view.itemsize) > SPAN_LIMIT:
        raise vkrt.UnsupportedError(f"an operand can have {SPAN_LIMIT:,} bytes, and has {size:,}")
    span = vkrt.Span(view.operand, view.offset * view.itemsize, size)
    return span.touching(math.prod(itertools.compress(view.shape, view.strides)) * view.itemsize)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_part(count: int, most: int) -> int:
    """The size of a part, when `count` is cut evenly into the fewest parts of up to `most`."""
    return ceil_div(count, ceil_div(count, most))


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


@dataclass(frozen=True)
class Schedule:
    dispatches: list[vkrt.Dispatch]
    workspaces: dict[str, int] = field(default_factory=dict)
    """Operands that live only while the schedule runs, and their bytes."""
    tables: dict[str, NDArray[np.uint8]] = field(default_factory=dict)
    """Operands whose values the host has computed."""
    transfers: list[vkrt.Transfer] = field(default_factory=list)
    """Plain copies, which come before the dispatches."""

    def __add__(self, later: "Schedule") -> "Schedule":
        sizes = dict(self.workspaces)
        for name, size in later.workspaces.items():
            sizes[name] = max(size, sizes.get(name, 0))
        tables, transfers = self.tables | later.tables, self.transfers + later.transfers
        return Schedule(self.dispatches + later.dispatches, sizes, tables, transfers)

    def prepared(self, runtime: vkrt.Runtime) -> "PreparedSchedule":
        steps: list[vkrt.Runnable] = [*self.transfers, *map(runtime.prepare, self.dispatches)]
        return PreparedSchedule(runtime, steps, self.workspaces, self.tables)

    def renamed(self, **names: str) -> "Schedule":
        """The same work on other operands."""
        return self._moved({old: (new, 0) for old, new in names.items()})

    def on(self, **views: View) -> "Schedule":
        """The same work, with some operands starting where these views do."""
        places = {
            name: (view.operand, view.offset * view.itemsize)
            for name, view in views.items()
            if view.offset or view.operand != name
        }
        return self._moved(places) if places else self

    def _moved(self, places: Mapping[str, tuple[str, int]]) -> "Schedule":
        def moved(span: vkrt.Span) -> vkrt.Span:
            operand, offset = places.get(span.operand, (span.operand, 0))
            return vkrt.Span(operand, offset + span.offset, span.size, span.gaps)

        dispatches = [
            dispatch._replace(
                reads={name: moved(span) for name, span in dispatch.reads.items()},
                writes={name: moved(span) for name, span in dispatch.writes.items()},
            )
            for dispatch in self.dispatches
        ]
        return replace(self, dispatches=dispatches)


class Packing(Hashable, Protocol):
    """A recipe that makes the operand "w" from "plain". Equal recipes give equal results."""

    @property
    def nbytes(self) -> int: ...

    def schedule(self, info: vkrt.DeviceInfo) -> Schedule: ...


def layout_name(packing: Packing) -> str:
    """It is the same in every process."""
    return f"{packing} ({xxhash.xxh3_64_hexdigest(repr(packing).encode())})"


class PreparedSchedule(NamedTuple):
    """A schedule with its pipelines built."""

    runtime: vkrt.Runtime
    steps: list[vkrt.Runnable]
    workspaces: Mapping[str, int]
    tables: Mapping[str, NDArray[np.uint8]]

    def run(self, buffers: dict[str, vkrt.Buffer], starts: Mapping[str, int] | None = None) -> None:
        """`starts` has the byte at which an operand begins in its buffer, where that is not 0."""
        runtime, steps = self.runtime, self.steps
        if self.workspaces or self.tables:
            buffers = buffers | {name: runtime.allocate(n) for name, n in self.workspaces.items()}
            buffers |= {name: runtime.upload(data, np.uint8) for name, data in self.tables.items()}
        if starts:
            places = {name: (name, starts.get(name, 0)) for name in buffers}
            steps = [step.moved(places) for step in steps]
        runtime.run(steps, buffers)
