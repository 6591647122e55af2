"""Elementwise ops as dispatches."""

from collections.abc import Mapping

from vkconv.core.view import View
from vkconv.ir.chain import Formula, steps_of
from vkconv.ir.elementwise import COPY, OPERANDS, Elementwise
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.elementwise import chain


def lower(builder: ScheduleBuilder, op: Elementwise, views: Mapping[str, View]) -> str:
    if op.steps == COPY.steps:
        builder.copy(views["a"], views["y"])
        return "copy"
    builder.launch(chain.dispatches(op, chain.walk_of(views), builder.target))
    return "chain"


def evaluate(builder: ScheduleBuilder, formula: Formula, y: View, *operands: View) -> View:
    """Computes a formula into y, and returns y. Kernels that are made of several passes use it."""
    views = dict(zip(OPERANDS, operands, strict=False)) | {"y": y}
    lower(builder, Elementwise(steps_of(formula)), views)
    return y
