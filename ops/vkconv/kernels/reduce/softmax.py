"""Softmax: the host's side of softmax.comp."""

import math
from collections.abc import Iterator, Mapping

from vkconv.core.view import View
from vkconv.ir.chain import call
from vkconv.ir.reduce import Softmax
from vkconv.kernels import split
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.elementwise.lower import evaluate
from vkconv.kernels.policy import Target
from vkconv.kernels.reduce.reduce import reduced
from vkconv.kernels.reduce.teams import MAX_LENGTH, Teams, vector_widths
from vkconv.kernels.schedule import BYTE_COST, SPAN_LIMIT, shader
from vkrt import Dispatch


def lower(builder: ScheduleBuilder, op: Softmax, views: Mapping[str, View]) -> str:
    x, y = views["x"], views["y"]
    order = x.order if x.is_dense(x.order) else y.order
    length = x.shape[op.axis]
    inner = math.prod([x.shape[axis] for axis in order[order.index(op.axis) + 1 :]])
    if length > MAX_LENGTH or 4 * length * inner > SPAN_LIMIT:
        _by_definition(builder, op, x, y)
        return "reduce + chain"
    x = builder.dense(x, order)
    with builder.writing(y, order) as result:
        builder.launch(_dispatches(op, x, result, inner, builder.target))
    return "softmax"


def _dispatches(op: Softmax, x: View, y: View, inner: int, target: Target) -> Iterator[Dispatch]:
    """The softmax along the middle axis of x[outer][length][inner]."""
    length = x.shape[op.axis]
    outer, across_rows = x.size // (length * inner), inner > 1
    along, across = vector_widths(length, inner, x.offset, y.offset)
    vector_width, length, inner = along * across, length // along, inner // across
    teams = Teams.of(target, outer * inner, length, across_rows)
    constants = teams.constants | {"LOGARITHM": op.logarithm, "VECTOR_WIDTH": vector_width}
    constants |= {"X_HALF": x.itemsize == 2, "Y_HALF": y.itemsize == 2}
    strides, work = split.strides((inner, length, outer)), 16 * BYTE_COST
    for box in split.boxes(
        (inner, outer), teams.most_rows(target.info, length * vector_width, work)
    ):
        whole, rows = (box[0], range(length), box[1]), split.count(box)
        read, written = (
            split.span(
                view.operand,
                whole,
                strides,
                vector_width * view.itemsize,
                view.offset // vector_width,
            )
            for view in (x, y)
        )
        yield Dispatch(
            shader=shader("softmax", half=y.itemsize == 2, shuffle=teams.lanes > 0),
            constants=constants,
            invocations=teams.invocations,
            subgroup_size=teams.lanes,
            arguments={"rows": rows, "width": len(box[0]), "row_length": length, "inner": inner},
            reads={"x": read},
            writes={"y": written},
            grid=teams.grid(rows),
            work=teams.work(target.info, rows, work * length * vector_width),
        )


def _by_definition(builder: ScheduleBuilder, op: Softmax, x: View, y: View) -> None:
    """The softmax in several passes, for rows that are too long for one team."""
    top, below = reduced(builder, "max", x, (op.axis,)), call("sub", "a", "b")
    weights = evaluate(builder, call("exp", below), builder.workspace(x.shape), x, top)
    total = reduced(builder, "sum", weights, (op.axis,))
    if op.logarithm:
        evaluate(builder, call("sub", below, call("log", "c")), y, x, top, total)
    else:
        evaluate(builder, call("div", "a", "b"), y, weights, total)
