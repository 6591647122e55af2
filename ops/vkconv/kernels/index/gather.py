"""The host's side of gather.comp."""

from collections.abc import Mapping

from vkconv.core.view import View
from vkconv.ir.index import Gather
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.lines import Lines
from vkconv.kernels.schedule import BYTE_COST, SPAN_LIMIT, shader_storing


def lower(builder: ScheduleBuilder, op: Gather, views: Mapping[str, View]) -> str:
    x, y = builder.forward(views["x"], op.axis), views["y"]
    if x.shape[op.axis] * x.strides[op.axis] * x.itemsize > SPAN_LIMIT >= x.size * x.itemsize:
        x = builder.dense(x)  # It is a small part of a large buffer.
    lines, stride = Lines({**views, "x": x}, y.shape, op.axis, "x"), x.strides[op.axis]
    in_vectors = x.dtype.kind == "f" and stride % 4 == 0 and not lines.walk.strides["indices"][0]
    builder.launch(
        lines.dispatches(
            builder.info,
            shader_storing("gather", builder.info, y),
            constants={},
            arguments={"size": x.shape[op.axis], "stride": stride},
            work=24 * BYTE_COST,
            vector_width=lines.walk.vector_width if in_vectors else 1,
            lanes=builder.target.lanes if x.dtype.kind == "f" else 1,
        )
    )
    return "gather"
