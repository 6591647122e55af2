"""How a device shares out the rows of a reduction or a norm: the host's side of segment.glsl.

A team takes a whole row, or one *segment* of it where rows are few or long.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from vkconv.core import varying
from vkconv.core.dtypes import FLOAT16, Shape
from vkconv.core.view import View
from vkconv.ir.chain import Chain, kept_types
from vkconv.kernels import chains, split
from vkconv.kernels.policy import Target
from vkconv.kernels.reduce.teams import Teams, power_of_2, shuffle_lanes
from vkconv.kernels.schedule import BYTE_COST, ceil_div, shader
from vkconv.kernels.strided import Walk
from vkrt import Dispatch, Span

PARTIAL_BYTES = 16
MOST_STEPS = 512
"""The most steps that a member takes. A longer sum of like terms would be biased."""

_LINE_BYTES = 128
_COLUMNS = 16  # Of a step of lanes.
_MOST_PIECE, _MOST_QUOTIENT = 1 << 30, 1 << 20  # See `quotient` in memory.glsl.

# A second dispatch pays from so many bytes for a workgroup, or for each core.
_LONG_WORKGROUP, _LARGE_FOR_A_CORE = 128 << 10, 8 << 10
_LONG_FOR_A_CPU = 1 << 20  # One core reads so many bytes in the time that waking the others takes.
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
    segments: range
    """They count from the start of the box."""
    earlier_segments: int
    """The segments of a row that come before the box."""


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
        in_any_order: bool = False,
    ) -> "RowPass":
        """The views all have the shape of x. With `holds`, a team keeps its row in registers if it
        can. `in_segments` says that segments would take no further dispatch. `in_any_order` says
        that nothing is rounded, as in a maximum.
        """
        x, across = views["x"], axes.across
        groups = (axes.among, axes.within) if across else (axes.within, axes.among)
        walk = Walk.over(views, *groups)
        inner_axes = split.strides([*walk.sizes, 1]).index(_count(x.shape, groups[0]))
        lanes = target.lanes if _suits_lanes(target, walk) else 1
        width = walk.vector_width if lanes == 1 else _COLUMNS // lanes
        is_free = in_any_order and lanes > 1 and not across and walk.sizes[0] >= 4 * lanes
        width = 4 if is_free else width
        sizes = [ceil_div(walk.sizes[0], width * lanes), *walk.sizes[1:]]
        inner, outer = math.prod(sizes[:inner_axes]), math.prod(sizes[inner_axes:])
        rows, steps = (inner, outer) if across else (outer, inner)

        batch = target.policy.team_batch
        # Across, each element has a statistic in registers too.
        held = batch if across else target.policy.held_vectors
        if lanes > 1:
            subgroups = 8 if rows >= 64 else 1
            teams = Teams(subgroups * lanes, 1, across, lanes, min(batch, power_of_2(steps)))
        else:
            side = min(power_of_2(sizes[0]), _LINE_BYTES // (width * x.itemsize), 64)
            each = held if holds and not target.policy.serial else MOST_STEPS
            teams = Teams.of(target, rows, steps, across, side, each)._replace(long=False)
        if holds and batch < ceil_div(steps, teams.members) <= held:
            teams = teams._replace(batch=held)
        segment, workgroups = steps, ceil_div(rows * lanes, teams.teams)
        work = 2 * BYTE_COST * width * lanes * sum([view.itemsize for view in views.values()])
        is_short = is_free and not in_segments and _bytes(x) <= _LONG_FOR_A_CPU
        is_short = is_short and work * steps <= target.info.work_budget
        if not is_short and (not holds or steps > teams.members * teams.batch):
            segments = _segments(target, workgroups, _bytes(x), in_segments)
            teams, segment = _in_segments(target, teams, steps, segments)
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
        """The rows of a box are neighbours. No cut moves a segment's ends, or changes a result."""
        info, teams, earlier = self.target.info, self.teams.teams // self.lanes, 0
        pitches = split.strides(self.walk.sizes[self._of_rows])
        most = min(
            math.trunc(info.work_budget / (self.work * self.segment * teams)),
            info.max_workgroups[1],
        )
        for piece in self._pieces:
            count = ceil_div(self._steps(piece), self.segment)
            too_wide = functools.partial(self._too_wide_in_rows, piece)
            for (segments,) in split.boxes([count], max(most, 1)):
                limit = split.most(info, teams, self.work * self.segment * varying.len(segments))
                for own in split.boxes(self._sizes[self._of_rows], limit, 1, too_wide):
                    box = self._box(own, piece)
                    rows = box[self._of_rows]
                    first = sum([at.start * pitch for at, pitch in zip(rows, pitches, strict=True)])
                    yield RowBox(
                        box, varying.range(first, first + split.count(rows)), segments, earlier
                    )
            earlier += count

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
        teams, views, segments = self.teams, self.walk.views, varying.len(part.segments)
        rows = self._count(part.box[self._of_rows], self.across) * self.lanes
        whole = ceil_div(self._count(part.box, True) * self.lanes // rows, self.segment)
        spans = self.walk.spans(part.box)
        reads = {role: span.share(segments, whole) for role, span in spans.items()} | partials
        encoding = self.walk.encode(part.box)
        results = ["y", *(role for chain in program for role in kept_types(chain, ()))]
        writes = {role: reads.pop(role) for role in results if role in reads}
        own, words = chains.encoded(encoding.words, encoding.forms, *program)
        own |= encoding.constants("xy")
        own |= {"AXES": len(part.box), "INNER_AXES": self.inner_axes, "LANES": self.lanes}
        own |= {"VECTOR_WIDTH": self.vector_width, **teams.constants, **constants}
        half = any(view.dtype == FLOAT16 for role, view in views.items() if role in writes)
        place = {"segment_steps": self.segment, "first_segment": part.segments.start}
        return Dispatch(
            shader=shader(stem, half=half, shuffle=teams.lanes > 0),
            constants=own,
            invocations=teams.invocations,
            arguments={**arguments, **place, "words": words},
            reads=reads,
            writes=writes,
            grid=(ceil_div(rows, teams.teams), segments, 1),
            work=teams.work(
                self.target.info, rows * segments, self.work * self.segment / self.lanes
            ),
            subgroup_size=teams.lanes,
        )

    @property
    def _of_rows(self) -> slice:
        """The axes that count the rows."""
        return slice(self.inner_axes) if self.across else slice(self.inner_axes, None)

    # Boxes are cut in whole steps. The last one on axis 0 also takes what is left of that axis.

    @property
    def _sizes(self) -> list[int]:
        return [self.walk.sizes[0] // (self.vector_width * self.lanes), *self.walk.sizes[1:]]

    def _places(self, steps: range) -> range:
        width, is_last = self.vector_width * self.lanes, steps.stop == self._sizes[0]
        return varying.range(
            steps.start * width, self.walk.sizes[0] if is_last else steps.stop * width
        )

    def _box(self, rows: split.Box, piece: split.Box) -> split.Box:
        first, *others = rows + piece if self.across else piece + rows
        return self._places(first), *others

    def _count(self, box: split.Box, has_axis_0: bool) -> int:
        """The steps in some axes of a box of elements."""
        if not has_axis_0 or not box:
            return split.count(box)
        return ceil_div(varying.len(box[0]), self.vector_width * self.lanes) * split.count(box[1:])

    def _steps(self, piece: split.Box) -> int:
        if self.across or not piece:
            return split.count(piece)
        return self._count((self._places(piece[0]), *piece[1:]), True)

    @functools.cached_property
    def _pieces(self) -> list[split.Box]:
        """The parts of a row that a dispatch can reach across. Nearly every row is one piece."""
        inner, outer = self._sizes[: self.inner_axes], self._sizes[self.inner_axes :]
        rows, sizes = (inner, outer) if self.across else (outer, inner)
        last_row = tuple([varying.range(size - 1, size) for size in rows])

        def too_wide(piece: split.Box) -> int | None:
            fits = self.walk.too_wide(self._box(last_row, piece)) is None
            fits &= split.count(piece[1:]) <= _MOST_QUOTIENT
            return None if fits else split.outermost(piece)

        return [*split.boxes(sizes, _MOST_PIECE, 1, too_wide)]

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
    batch = target.policy.team_batch
    segment, members = max(steps // segments, min(steps, batch)), teams.members
    while members > 1 and members * batch > segment and teams.teams * members > 128:
        members //= 2
    if members < teams.members:
        lanes = shuffle_lanes(target, teams.teams * members) if members > 1 else 0
        teams = teams._replace(members=members, lanes=lanes)
    if segment < steps:
        segment = max(segment // members, 1) * members
    return teams, min(segment, MOST_STEPS * members, steps)
