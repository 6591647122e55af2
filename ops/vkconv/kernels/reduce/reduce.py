"""Reductions as dispatches."""

import math
from collections.abc import Mapping

import numpy as np

from vkconv.core.dtypes import FLOAT32
from vkconv.core.view import View
from vkconv.ir.chain import Chain, ChainInstruction, kept_types, operands_of
from vkconv.ir.reduce import Extremes, Moments, Reduce, RowReduction, Sums
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.reduce import search
from vkconv.kernels.reduce.rows import RowAxes
from vkconv.kernels.reduce.statistics import RowStatistic, in_groups

_KINDS = {Moments: "moments", Sums: "two_sums", Extremes: "extremes"}
_OF_NOTHING = {"prod": 1, "max": -math.inf, "min": math.inf}


def lower(builder: ScheduleBuilder, op: RowReduction, views: Mapping[str, View]) -> str:
    if isinstance(op, Reduce) and views["y"].dtype.kind != "f":
        return search.lower(builder, op, views)
    kind = op.kind if isinstance(op, Reduce) else _KINDS[type(op)]
    length, prologue = views["x"].size // views["y"].size, op.prologue
    if length:
        given, axes = in_groups(views, op.axes, op.groups)
    else:
        given, axes, prologue = _of_nothing(builder, op, kind, views), (), ()
    if isinstance(op, Sums):
        prologue = _with_the_factor(prologue)
    statistic = RowStatistic(kind, length, prologue, op.epilogue)
    statistic.reduce(builder, given, RowAxes.of(given["x"], axes))
    return "reduce"


def _of_nothing(
    builder: ScheduleBuilder, op: RowReduction, kind: str, views: Mapping[str, View]
) -> dict[str, View]:
    """Rows of one neutral element stand for empty ones."""
    table = builder.table(np.array([_OF_NOTHING.get(kind, 0)], FLOAT32).view(np.uint8))
    stored = ("y", *operands_of(op.epilogue), *kept_types(op.epilogue, ()))
    found = dict.fromkeys(
        ("x", "other", "centre") if isinstance(op, Sums) else ("x",),
        View((), (), FLOAT32, operand=table.operand),
    )
    found |= {role: view for role, view in views.items() if role in stored}
    return {role: view.expanded(views["y"].shape) for role, view in found.items()}


def _with_the_factor(prologue: Chain) -> Chain:
    """The same value, from a chain that also loads "other" and "centre"."""
    value = f"t{len(prologue) - 1}" if prologue else "x"
    return (*prologue, ChainInstruction("identity", (value, "other", "centre")))
