"""The host's side of sample.comp and roi_align.comp."""

import math
from collections.abc import Iterator, Mapping

from vkconv.core.view import View
from vkconv.ir.sample import MOST_SAMPLES, TAPS, RoiAlign, Sample
from vkconv.kernels import enums, serial, split
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.schedule import BYTE_COST, SPAN_LIMIT, ceil_div, shader, span_of
from vkrt import DeviceInfo, Dispatch

_INVOCATIONS = 128
_CHANNELS = 8
_PADDING = {"zeros": "zeros", "edge": "replicate", "reflect": "reflect", "symmetric": "reflect"}


def lower(builder: ScheduleBuilder, op: Sample, views: Mapping[str, View]) -> str:
    x, points = builder.plain(views["x"], views["x"].order), builder.plain(views["points"])
    with builder.writing_plain(views["y"]) as y:
        builder.launch(_dispatches(builder.info, op, x, points, y))
    return "sample"


def _dispatches(info: DeviceInfo, op: Sample, x: View, points: View, y: View) -> Iterator[Dispatch]:
    rank, places, unused = points.shape[-1], math.prod(y.shape[2:]), [0] * (5 - len(x.shape))
    constants = {"RANK": rank, "TAPS": TAPS[op.mode], "CHANNELS": _CHANNELS}
    constants |= {"PADDING": enums.PADDING[_PADDING[op.padding]]}
    constants |= {"REPEATS_EDGE": op.padding == "symmetric"}
    work = 8 * BYTE_COST * min(_CHANNELS, max(x.shape[1], 1)) * TAPS[op.mode] ** rank
    sizes = (places, ceil_div(x.shape[1], _CHANNELS), x.shape[0])
    point_steps, y_steps = (1, rank, rank * places), (1, places, places * y.shape[1])

    def too_wide(box: split.Box) -> int | None:
        images = x.along(0, box[2])
        return 2 if len(box[2]) > 1 and 4 * images.extent > SPAN_LIMIT else None

    for box in split.boxes(sizes, split.most(info, _INVOCATIONS, work), 1, too_wide):
        own, groups, images = box
        channels = range(x.shape[1])[groups.start * _CHANNELS : groups.stop * _CHANNELS]
        read = split.span(points.operand, (range(rank), own, images), point_steps, 4, points.offset)
        yield Dispatch(
            shader=shader("sample"),
            constants=constants,
            invocations=_INVOCATIONS,
            arguments={
                "sizes": [*x.shape[:1:-1], *unused, len(channels)],
                "strides": [*x.strides[:1:-1], *unused, x.strides[1]],
                "count": split.count(box),
                "width": len(own),
                "groups": len(groups),
                "x_image": x.strides[0] if len(images) > 1 else 0,
                "y_image": y_steps[2] if len(images) > 1 else 0,
                "y_stride": places,
            },
            reads={"x": span_of(x.along(0, images).along(1, channels)), "points": read},
            writes={"y": split.span(y.operand, (own, channels, images), y_steps, 4, y.offset)},
            grid=(ceil_div(split.count(box), _INVOCATIONS), 1, 1),
            work=work * split.count(box),
        )


def roi_align(builder: ScheduleBuilder, op: RoiAlign, views: Mapping[str, View]) -> str:
    x = builder.plain(views["x"], views["x"].order)
    reads = {"x": x, "regions": builder.plain(views["regions"])}
    reads["images"] = builder.dense(views["images"])
    pixels = math.prod(map(ceil_div, x.shape[2:], op.bins))
    work = 128 * BYTE_COST * (op.samples**2 or pixels)
    with builder.writing_plain(views["y"]) as y:
        count = y.shape[0] * ceil_div(y.shape[1], 4) * math.prod(op.bins)
        arguments = {"sizes": x.shape[::-1], "strides": x.strides[::-1], "bins": op.bins[::-1]}
        samples = {"samples": op.samples, "most_samples": MOST_SAMPLES}
        builder.launch(
            Dispatch(
                shader=shader("roi_align"),
                constants={"POOLS_MAX": op.maximum},
                invocations=_INVOCATIONS,
                arguments={**arguments, **samples, "count": len(part), "first": part.start},
                reads={role: span_of(view) for role, view in reads.items()},
                writes={"y": span_of(y)},
                grid=(ceil_div(len(part), _INVOCATIONS), 1, 1),
                work=serial.work(builder.info, work * len(part), work),
            )
            for (part,) in split.boxes([count], split.most(builder.info, _INVOCATIONS, work))
        )
    return "roi_align"
