"""How a device shares out the rows of a reduction or a norm: the host's side of segment.glsl.

A team takes a whole row, or one *segment* of it where rows are few or long.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from vkconv.core.dtypes import FLOAT16, Shape
from vkconv.core.view import View
from vkconv.ir.chain import Chain, kept_types
from vkconv.kernels import chains, serial, split
from vkconv.kernels.policy import Target
from vkconv.kernels.reduce.teams import BATCH, Teams, power_of_2, shuffle_lanes
from vkconv.kernels.schedule import BYTE_COST, ceil_div, shader
from vkconv.kernels.strided import Walk
from vkrt import Dispatch, Span

PARTIAL_BYTES = 16
MOST_STEPS = 512
"""The most steps that a member takes. A longer sum of like terms would be biased."""

_LINE_BYTES = 128
_COLUMNS = 16  # Of a step of lanes.
_HELD = 8  # The most vectors of a norm's row that a member keeps in registers.
_MOST_QUOTIENT = 1 << 20  # See `quotient` in memory.glsl.

# A second dispatch pays from so many bytes for a workgroup, or for each core.
_LONG_WORKGROUP, _LARGE_FOR_A_CORE = 128 << 10, 8 << 10
_SEGMENT_BYTES, _WORKGROUPS_FOR_A_CORE = 64 << 10, 8
_TINY = 32 << 10  # No order of reading so few bytes is worth a dispatch.


class RowAxes(NamedTuple):
    """Which axes of x lie within a row, and which count the rows. Each has its innermost first."""

    within: Shape
    among: Shape
    across: bool
    """Whether neighbours in memory are in different rows."""
    shared: int = 0
    """How many of the first of `among` are reduced too. Their rows make up one *group*."""

    @classmethod
    def of(cls, x: View, reduced: Shape) -> "RowAxes":
        """With channels last, a group norm's row has a fraction of a line in each pixel. Then each
        channel is a row of its own, so that a workgroup reads whole lines.
        """
        order = [axis for axis in x.order[::-1] if x.shape[axis] > 1]
        within = tuple([axis for axis in order if axis in reduced])
        among = tuple([axis for axis in order if axis not in reduced])
        inner = order.index(among[0]) if among else 0
        run, rest = (_count(x.shape, axes) for axes in (within[:inner], within[inner:]))
        run_bytes = run * x.itemsize
        is_scattered = run_bytes % _LINE_BYTES and run_bytes < 4 * _LINE_BYTES
        if inner and is_scattered and rest > max(run, PARTIAL_BYTES) and _bytes(x) > _TINY:
            return cls(within[inner:], within[:inner] + among, True, inner)
        return cls(within, among, bool(among) and not inner)

    def group_rows(self, shape: Shape) -> int:
        return _count(shape, self.among[: self.shared])


class RowBox(NamedTuple):
    """What one dispatch takes."""

    box: split.Box
    rows: range
    first_segment: int
    grid: tuple[int, int, int]
    work: float


@dataclass(frozen=True)
class RowPass:
    """One pass of reduce.comp or norm.comp over its operands."""

    target: Target
    walk: Walk
    inner_axes: int
    across: bool
    vector_width: int
    lanes: int
    teams: Teams
    segment: int
    """The steps in a segment."""
    work: float
    """The work of one step."""

    @classmethod
    def over_elements(
        cls,
        target: Target,
        views: Mapping[str, View],
        axes: RowAxes,
        holds: bool = False,
        in_segments: bool = False,
    ) -> "RowPass":
        """The views all have the shape of x. With `holds`, a team keeps its row in registers if it
        can. `in_segments` says that segments would take no further dispatch.
        """
        x, across = views["x"], axes.across
        groups = (axes.among, axes.within) if across else (axes.within, axes.among)
        walk = Walk.over(views, *groups)
        inner_axes = split.strides([*walk.sizes, 1]).index(_count(x.shape, groups[0]))
        lanes = target.lanes if _suits_lanes(target, walk) else 1
        width = walk.vector_width if lanes == 1 else _COLUMNS // lanes
        sizes = [ceil_div(walk.sizes[0], width * lanes), *walk.sizes[1:]]
        inner, outer = math.prod(sizes[:inner_axes]), math.prod(sizes[inner_axes:])
        rows, steps = (inner, outer) if across else (outer, inner)

        if lanes > 1:
            subgroups = 8 if rows >= 64 else 1
            teams = Teams(subgroups * lanes, 1, across, lanes, min(BATCH, power_of_2(steps)))
        else:
            side = min(power_of_2(sizes[0]), _LINE_BYTES // (width * x.itemsize), 64)
            each = _HELD if holds and not target.policy.serial else MOST_STEPS
            teams = Teams.of(target, rows, steps, across, side, each)._replace(long=False)
        if holds and BATCH < ceil_div(steps, teams.members) <= _HELD:
            teams = teams._replace(batch=_HELD)
        segment, workgroups = steps, ceil_div(rows * lanes, teams.teams)
        if not holds or steps > teams.members * teams.batch:
            segments = _segments(target, workgroups, _bytes(x), in_segments)
            teams, segment = _in_segments(target, teams, steps, segments)
        work = 2 * BYTE_COST * width * lanes * sum([view.itemsize for view in views.values()])
        return cls(target, walk, inner_axes, across, width, lanes, teams, segment, work)

    @classmethod
    def over_partials(cls, target: Target, walk: Walk, count: int) -> "RowPass":
        """The walk has only the axes that count the rows, each of which has `count` partials."""
        teams = Teams.of(target, math.prod(walk.sizes), count)
        return cls(target, walk, 0, False, 1, 1, teams, 1, 2 * BYTE_COST * PARTIAL_BYTES * count)

    @functools.cached_property
    def segments(self) -> int:
        """The segments of each row."""
        return sum([ceil_div(self._steps(piece), self.segment) for piece in self._pieces])

    @property
    def is_one_batch(self) -> bool:
        return self.segments == 1 and self.segment <= self.teams.members * self.teams.batch

    def boxes(self) -> Iterator[RowBox]:
        """The rows of a box are neighbours."""
        info, teams, first_segment = self.target.info, self.teams, 0
        of_rows = slice(self.inner_axes) if self.across else slice(self.inner_axes, None)
        pitches = split.strides(self.walk.sizes[of_rows])
        for piece in self._pieces:
            steps = self._steps(piece)
            segments = ceil_div(steps, self.segment)
            limit = split.most(info, teams.teams // self.lanes, self.work * steps)
            longest = self.work * min(steps, self.segment) / teams.members / self.lanes
            too_wide = functools.partial(self._too_wide_in_rows, piece)
            for own in split.boxes(self._sizes[of_rows], limit, 1, too_wide):
                box = self._box(own, piece)
                rows = box[of_rows]
                first = sum([at.start * pitch for at, pitch in zip(rows, pitches, strict=True)])
                count = self._count(rows, self.across)
                yield RowBox(
                    box,
                    range(first, first + split.count(rows)),
                    first_segment,
                    (ceil_div(count * self.lanes, teams.teams), segments, 1),
                    serial.work(info, self.work * steps * count, longest),
                )
            first_segment += segments

    def dispatch(
        self,
        stem: str,
        part: RowBox,
        program: tuple[Chain, Chain],
        constants: Mapping[str, float],
        arguments: Mapping[str, float],
        **partials: Span,
    ) -> Dispatch:
        """`program` is the prologue and the epilogue. Partials are written if their name is y."""
        encoding, reads = self.walk.encode(part.box), self.walk.spans(part.box) | partials
        results = ["y", *(role for chain in program for role in kept_types(chain, ()))]
        writes = {role: reads.pop(role) for role in results if role in reads}
        own, words = chains.encoded(encoding.words, encoding.forms, *program)
        own |= encoding.constants("xy")
        own |= {"AXES": len(part.box), "INNER_AXES": self.inner_axes, "LANES": self.lanes}
        own |= {"VECTOR_WIDTH": self.vector_width, **self.teams.constants, **constants}
        views = self.walk.views
        half = any(view.dtype == FLOAT16 for role, view in views.items() if role in writes)
        return Dispatch(
            shader=shader(stem, half=half, shuffle=self.teams.lanes > 0),
            constants=own,
            invocations=self.teams.invocations,
            arguments={"segment_steps": self.segment, **arguments, "words": words},
            reads=reads,
            writes=writes,
            grid=part.grid,
            work=part.work,
            subgroup_size=self.teams.lanes,
        )

    # Boxes are cut in whole steps. The last one on axis 0 also takes what is left of that axis.

    @property
    def _sizes(self) -> list[int]:
        return [self.walk.sizes[0] // (self.vector_width * self.lanes), *self.walk.sizes[1:]]

    def _places(self, steps: range) -> range:
        width, is_last = self.vector_width * self.lanes, steps.stop == self._sizes[0]
        return range(steps.start * width, self.walk.sizes[0] if is_last else steps.stop * width)

    def _box(self, rows: split.Box, piece: split.Box) -> split.Box:
        first, *others = rows + piece if self.across else piece + rows
        return self._places(first), *others

    def _count(self, box: split.Box, has_axis_0: bool) -> int:
        """The steps in some axes of a box of elements."""
        if not has_axis_0 or not box:
            return split.count(box)
        return ceil_div(len(box[0]), self.vector_width * self.lanes) * split.count(box[1:])

    def _steps(self, piece: split.Box) -> int:
        if self.across or not piece:
            return split.count(piece)
        return self._count((self._places(piece[0]), *piece[1:]), True)

    @functools.cached_property
    def _pieces(self) -> list[split.Box]:
        """The parts of a row that take dispatches of their own. Nearly every row is one piece."""
        inner, outer = self._sizes[: self.inner_axes], self._sizes[self.inner_axes :]
        rows, sizes = (inner, outer) if self.across else (outer, inner)
        last_row = tuple([range(size - 1, size) for size in rows])

        def too_wide(piece: split.Box) -> int | None:
            fits = self.walk.too_wide(self._box(last_row, piece)) is None
            fits &= split.count(piece[1:]) <= _MOST_QUOTIENT
            return None if fits else split.outermost(piece)

        info = self.target.info
        steps = int(info.work_budget / (self.work * self.teams.teams / self.lanes))
        limit = min(steps, self.segment * (info.max_workgroups[1] - 1))
        return [*split.boxes(sizes, max(limit, self.segment), 1, too_wide)]

    def _too_wide_in_rows(self, piece: split.Box, rows: split.Box) -> int | None:
        return None if self.walk.too_wide(self._box(rows, piece)) is None else split.outermost(rows)


def _count(shape: Shape, axes: Shape) -> int:
    return math.prod([shape[axis] for axis in axes])


def _bytes(view: View) -> int:
    return view.size * view.itemsize


def _suits_lanes(target: Target, walk: Walk) -> bool:
    floats = all(view.dtype.kind == "f" for view in walk.views.values())
    forward = all(0 <= strides[0] < 1 << 20 for strides in walk.strides.values())
    return floats and forward and target.shuffles and walk.sizes[0] >= _COLUMNS >= target.lanes


def _segments(target: Target, workgroups: int, nbytes: int, are_free: bool) -> int:
    """The segments of a row that fill the device, given the workgroups that whole rows make."""
    cores = target.cores
    is_large = nbytes >= cores * _LARGE_FOR_A_CORE and not target.policy.serial
    pays = workgroups < cores and (is_large or nbytes > workgroups * _LONG_WORKGROUP)
    wanted = min(max(nbytes // _SEGMENT_BYTES, cores), _WORKGROUPS_FOR_A_CORE * cores)
    return ceil_div(wanted, workgroups) if pays or are_free else 1


def _in_segments(target: Target, teams: Teams, steps: int, segments: int) -> tuple[Teams, int]:
    """The teams and the steps of a segment, for so many segments or more if the steps allow."""
    if segments == 1 and steps <= MOST_STEPS * teams.members:
        return teams, steps
    segment, members = max(steps // segments, min(steps, BATCH)), teams.members
    while members > 1 and members * BATCH > segment and teams.teams * members > 64:
        members //= 2
    if members < teams.members:
        lanes = shuffle_lanes(target, teams.teams * members) if members > 1 else 0
        teams = teams._replace(members=members, lanes=lanes)
    if segment < steps:
        segment = max(segment // members, 1) * members
    return teams, min(segment, MOST_STEPS * members, steps)
