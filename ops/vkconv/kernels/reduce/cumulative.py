"""Running sums and products: the host's side of cumulative.comp."""

from collections.abc import Mapping

from vkconv.core.dtypes import FLOAT32
from vkconv.core.view import View
from vkconv.ir.op import with_size
from vkconv.ir.reduce import Cumulative, Reduce
from vkconv.kernels import enums, strided
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.lines import Lines
from vkconv.kernels.reduce import reduce
from vkconv.kernels.schedule import BYTE_COST, shader_storing

_WHOLE, _SEGMENT = 4096, 256
"""A longer line goes in segments, each of which starts from the total of those before it."""


def lower(builder: ScheduleBuilder, op: Cumulative, views: Mapping[str, View]) -> str:
    x, y, axis = builder.forward(views["x"], op.axis), views["y"], op.axis
    if (length := x.shape[axis]) <= _WHOLE:
        _in_order(builder, op.kind, axis, x=x, y=y)
        return "cumulative"
    count = (length - 1) // _SEGMENT

    def segments(view: View, first: int) -> View:
        whole = view.along(axis, range(first * _SEGMENT, count * _SEGMENT))
        shape = (*view.shape[:axis], count - first, _SEGMENT, *view.shape[axis + 1 :])
        divided = whole.reshaped(shape)
        assert divided is not None
        return divided

    shape, dtype = with_size(segments(x, 0).shape, axis + 1, 1), y.dtype
    totals, carries = (
        builder.workspace(shape, FLOAT32 if dtype.kind == "f" else dtype) for _ in "xy"
    )
    reduce.lower(builder, Reduce(op.kind, (axis + 1,)), {"x": segments(x, 0), "y": totals})
    lower(builder, op, {"x": totals, "y": carries})

    head, tail = range(_SEGMENT), range(count * _SEGMENT, length)
    _in_order(builder, op.kind, axis, x=x.along(axis, head), y=y.along(axis, head))
    earlier = carries.along(axis, range(count - 1))
    _in_order(builder, op.kind, axis + 1, x=segments(x, 1), y=segments(y, 1), carry=earlier)
    last = carries.along(axis, range(count - 1, count)).reshaped(with_size(x.shape, axis, 1))
    assert last is not None
    _in_order(builder, op.kind, axis, x=x.along(axis, tail), y=y.along(axis, tail), carry=last)
    return "cumulative"


def _in_order(builder: ScheduleBuilder, kind: str, axis: int, **views: View) -> None:
    x, y = views["x"], views["y"]
    steps = x.shape[axis]
    builder.launch(
        Lines(views, with_size(x.shape, axis, 1), axis, "x", "y").dispatches(
            builder.info,
            shader_storing("cumulative", builder.info, y),
            constants={"KIND": enums.reduction(kind), "FORM_CARRY": strided.UNUSED},
            arguments={"steps": steps, "x_stride": x.strides[axis], "y_stride": y.strides[axis]},
            work=16 * BYTE_COST * steps,
            steps=steps,
        )
    )
