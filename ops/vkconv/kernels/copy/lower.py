"""The ops that move values, where they cannot be views."""

from collections.abc import Mapping

from vkconv.core.view import View
from vkconv.ir.movement import Concat, Movement, Reshape
from vkconv.kernels.builder import ScheduleBuilder


def movement(builder: ScheduleBuilder, op: Movement, views: Mapping[str, View]) -> str:
    x, y = views["x"], views["y"]
    if (moved := op.view(x)) is not None:
        builder.move(moved, y)
        return "copy"
    assert isinstance(op, Reshape)
    with builder.writing(y, direct=y.reshaped(x.shape) is not None) as result:
        as_x = result.reshaped(x.shape)
        assert as_x is not None
        builder.copy(x, as_x)
    return "copy"


def concat(builder: ScheduleBuilder, op: Concat, views: Mapping[str, View]) -> str:
    parts = {role: view for role, view in views.items() if role != "y"}
    places = op.parts(views["y"], [part.shape for part in parts.values()])
    for (role, part), place in zip(parts.items(), places, strict=True):
        if role not in op.in_place:
            builder.move(part, place)
    return "copy"
