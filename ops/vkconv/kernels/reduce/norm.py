"""The norms and softmax: the host's side of norm.comp."""

import math
from collections.abc import Mapping

from vkconv.core import varying
from vkconv.core.dtypes import Shape
from vkconv.core.view import View
from vkconv.ir.chain import kept_types
from vkconv.ir.reduce import Norm, Softmax
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.reduce.rows import RowAxes, RowPass
from vkconv.kernels.reduce.statistics import RowStatistic, in_groups
from vkconv.kernels.reduce.teams import power_of_2
from vkconv.kernels.schedule import ceil_div

_MOST_LOADS = 16  # Of partials, for an invocation of the pass that applies them.


def lower(builder: ScheduleBuilder, op: Norm, views: Mapping[str, View]) -> str:
    given, axes = in_groups(views, op.axes, op.groups)
    kind = "moments" if op.centred else "squares"
    statistic = RowStatistic(kind, _length(given, axes), op.prologue, op.epilogue, op.eps)
    _normalize(builder, statistic, given, axes)
    return "norm"


def softmax(builder: ScheduleBuilder, op: Softmax, views: Mapping[str, View]) -> str:
    statistic = RowStatistic("log_softmax" if op.logarithm else "softmax", 1)
    _normalize(builder, statistic, views, (op.axis,))
    return "softmax"


def _length(views: Mapping[str, View], axes: Shape) -> int:
    return math.prod([views["x"].shape[axis] for axis in axes])


def _normalize(
    builder: ScheduleBuilder, statistic: RowStatistic, views: Mapping[str, View], reduced: Shape
) -> None:
    """One dispatch if a team has a whole row. Otherwise one gathers partials and one applies them,
    with a third between them if they are too many for each workgroup to merge.
    """
    target, axes = builder.target, RowAxes.of(views["x"], reduced)
    group_rows, partials = axes.group_rows(views["x"].shape), None
    groups, merges = 0, False
    rows = RowPass.over_elements(target, views, axes, holds=True)
    if axes.shared or rows.segments > 1:
        partials = statistic.gather(builder, views, axes)
        stored = kept_types(statistic.prologue, ())
        views = {role: view for role, view in views.items() if role not in stored}
        prologue = tuple([step._replace(kept=None) for step in statistic.prologue])
        statistic = statistic._replace(prologue=prologue)
        rows = RowPass.over_elements(target, views, axes, in_segments=True)
        if not target.policy.serial:
            groups = _groups_of_a_workgroup(rows, group_rows)
            merges = partials.each <= _MOST_LOADS * (rows.teams.invocations // groups)
        if not merges:
            partials = statistic.scalings(builder, partials)

    constants = statistic.constants(rows, not partials)
    constants |= {"HAS_PARTIALS": bool(partials), "MERGES": merges, "GROUPS": groups}
    numbers = {"row_length": statistic.length, "eps": statistic.eps, "group_rows": group_rows}
    for part in rows.boxes():
        first, place = divmod(part.rows.start, group_rows)
        arguments, spans = numbers | {"first_row": place}, {}
        if partials:
            arguments["partial_count"] = partials.each
            spans["partials"] = partials.span(
                varying.range(first, ceil_div(part.rows.stop, group_rows))
            )
        program = statistic.prologue, statistic.epilogue
        builder.launch([rows.dispatch("norm", part, program, constants, arguments, **spans)])


def _groups_of_a_workgroup(rows: RowPass, group_rows: int) -> int:
    """A power of 2 that covers them, wherever in a group its first row is."""
    side = rows.vector_width if rows.across else 1
    latest_start = group_rows - math.gcd(group_rows, side)
    return power_of_2(ceil_div(latest_start + rows.teams.teams * side, group_rows))
