"""Elementwise ops as dispatches."""

from collections.abc import Mapping

from vkconv.core.view import View
from vkconv.ir.elementwise import COPY, OPERANDS, Elementwise, Formula, steps_of
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.elementwise import chain


def lower(builder: ScheduleBuilder, op: Elementwise, views: Mapping[str, View]) -> str:
    y = views["y"]
    if op.steps == COPY.steps:
        builder.copy(views["a"], y)
        return "copy"
    if chain.fits(op, walk := chain.walk_of(views)):
        builder.launch(chain.dispatches(op, walk, builder.target))
        return "chain"
    # Dense operands take no room for their strides.
    operands = {role: builder.dense(view) for role, view in views.items() if role != "y"}
    with builder.writing(y) as dense:
        builder.launch(chain.dispatches(op, chain.walk_of(operands | {"y": dense}), builder.target))
    return "chain"


def evaluate(builder: ScheduleBuilder, formula: Formula, y: View, *operands: View) -> View:
    """Computes a formula into y, and returns y. Kernels that are made of several passes use it."""
    views = dict(zip(OPERANDS, operands, strict=False)) | {"y": y}
    lower(builder, Elementwise(steps_of(formula)), views)
    return y
