"""A convolution on strided operands as a `Problem`, and that as dispatches."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from vkconv.core.dtypes import Shape
from vkconv.core.view import Order, View, c_order, innermost
from vkconv.ir.conv import Conv
from vkconv.ir.matmul import Matmul
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.conv.select import select
from vkconv.kernels.matmul import finish, matvec
from vkconv.kernels.matmul.base import Config
from vkconv.kernels.matmul.epilogue import KernelEpilogue
from vkconv.kernels.matmul.problem import ChannelSlice, Problem, Triple
from vkconv.kernels.schedule import Schedule
from vkrt import DeviceInfo, UnsupportedError

_IMAGES = ("x", "y", "residual")


class Choice(NamedTuple):
    problem: Problem
    config: Config


class ImageLayout(NamedTuple):
    """A dense tensor, with its channels first or last, of which an operand is some channels."""

    channels_last: bool
    slice: ChannelSlice = ChannelSlice()

    def order(self, rank: int) -> Order:
        return innermost(1, rank) if self.channels_last else c_order(rank)


def layout_of(view: View, *channels_last: bool) -> ImageLayout | None:
    """The first of these layouts in which a view of (N, C, ...) can be read without a copy."""
    (n, c, *image), (n_stride, c_stride, *strides) = view.shape, view.strides
    if not n * c:
        return ImageLayout(channels_last[0])
    for last in channels_last:
        steps = [stride for stride in strides if stride]
        plane = math.prod(image)
        pitch = steps[-1] if last and steps else n_stride // plane if n > 1 else c
        expected, stride = [], pitch if last else 1
        for size in reversed(image):
            expected.append(stride if size > 1 else 0)
            stride *= size
        per_channel = 1 if last else plane
        outer = pitch * plane if n > 1 else 0, per_channel if c > 1 else 0
        if pitch >= c and (n_stride, c_stride) == outer and strides == expected[::-1]:
            return ImageLayout(
                last, ChannelSlice(pitch if pitch > c else 0, math.gcd(view.offset, 8))
            )
    return None


def lower(builder: ScheduleBuilder, op: Conv, views: Mapping[str, View]) -> Choice | str:
    assert not op.overpadded_axes(views["x"].shape, views["w"].shape)
    if op.quantization or _is_matvec(op, views):
        return _as_matvec(builder, op, views)
    images = {role: channels_first(op, views[role]) for role in _IMAGES if role in views}
    return convolve(builder, op, {**views, **images, "w": builder.dense(views["w"])})


def convolve(
    builder: ScheduleBuilder, op: Conv, views: Mapping[str, View], w_strides: Triple | None = None
) -> Choice:
    """x, y and the residual are (N, C, ...), whatever `op.channels_last` says."""
    given, either = dict(views), (op.channels_last, not op.channels_last)
    given |= {role: builder.dense(given[role]) for role in ("bias", "scale") if role in given}
    layouts = {"x": readable(builder, given, "x", *either)}
    y = given["y"]
    own = layout_of(y, *either)
    layouts["y"] = own or ImageLayout(y.strides[1] == 1)
    if "residual" in given:
        layouts["residual"] = readable(builder, given, "residual", layouts["y"].channels_last)
    with builder.writing(y, layouts["y"].order(len(y.shape)), direct=own is not None) as result:
        given["y"] = result
        problem = problem_of(op, given, layouts, w_strides)._replace(
            repacks=not given["w"].constant
        )
        config, work = chosen(builder, problem, op.algorithm)
        packing = config.packing(problem)
        assert packing is not None
        (given["w"],) = builder.pack(packing, given["w"], scale=given.get("scale"))
        builder.add(work.on(**given))
    return Choice(problem, config)


def problem_of(
    op: Conv,
    views: Mapping[str, View],
    layouts: Mapping[str, ImageLayout],
    w_strides: Triple | None = None,
) -> Problem:
    x, w, y = views["x"], views["w"], views["y"]
    as_given = (*x.shape[2:], 0) if op.channels_last else x.shape
    before, after = zip(*op.pads(as_given, w.shape), strict=True)
    return Problem(
        batch=x.shape[0],
        groups=op.groups,
        c=x.shape[1] // op.groups,
        k=y.shape[1] // op.groups,
        image=_triple(x.shape[2:], 1),
        output=_triple(y.shape[2:], 1),
        filter=_triple(w.shape[2:], 1),
        stride=_triple(op.stride, 1),
        dilation=_triple(op.dilation, 1),
        before=_triple(before, 0),
        after=_triple(after, 0),
        padding_mode=op.padding_mode if any(before + after) else "zeros",
        transposed=op.transposed,
        x_channels_last=layouts["x"].channels_last,
        y_channels_last=layouts["y"].channels_last,
        x_size=x.itemsize,
        w_size=w.itemsize,
        y_size=y.itemsize,
        precision=op.precision,
        epilogue=KernelEpilogue.of(op, views),
        x_slice=layouts["x"].slice,
        y_slice=layouts["y"].slice,
        residual_slice=layouts["residual"].slice if "residual" in layouts else ChannelSlice(),
        w_strides=w_strides,
        scaled="scale" in views,
    )


def schedule(problem: Problem, config: Config, info: DeviceInfo) -> Schedule:
    """A reduction that is cut accumulates in y. If y is float16, it does so in a workspace."""
    work = config.schedule(problem, info)
    if not any(d.constants.get("ACCUMULATES") and d.constants["Y_HALF"] for d in work.dispatches):
        return work
    summing = config.schedule(problem.accumulating, info).renamed(y="accumulators")
    finishing = Schedule(
        [*finish.dispatches(problem, 1, info)], {"accumulators": 4 * problem.y_count}
    )
    return summing + finishing.renamed(**{finish.SUMS: "accumulators"})


def chosen(builder: ScheduleBuilder, problem: Problem, algorithm: str) -> tuple[Config, Schedule]:
    """The best config that can be scheduled, and that the driver has not refused."""
    refusal, refused = "no config fits this device", builder.attempt
    for config in select(problem, builder.target, algorithm, builder.loaded):
        try:
            work = schedule(problem, config, builder.info)
        except UnsupportedError as error:
            refusal = str(error)
            continue
        if not refused:
            return config, work
        refused -= 1
    raise UnsupportedError(refusal)


def readable(
    builder: ScheduleBuilder, views: dict[str, View], role: str, *channels_last: bool
) -> ImageLayout:
    """An operand's layout. If it has none of these, a copy that does takes its place."""
    view = views[role]
    if layout := layout_of(view, *channels_last):
        return layout
    nearest = view.strides[1] == 1
    layout = ImageLayout(nearest if nearest in channels_last else channels_last[0])
    views[role] = builder.copied(view, layout.order(len(view.shape)))
    return layout


def channels_first(op: Conv, view: View) -> View:
    if len(view.shape) == op.rank + 1:
        view = view.expanded((1, *view.shape))
    return view.transposed((0, op.rank + 1, *range(1, op.rank + 1))) if op.channels_last else view


def _is_matvec(op: Conv, views: Mapping[str, View]) -> bool:
    """Whether it is a linear layer on a few single pixels, as in squeeze-and-excite."""
    x, w, y = views["x"], views["w"], views["y"]
    sizes = (*op.image(x.shape), *w.shape[2:], *op.image(y.shape))
    plain = op.algorithm == "auto" and op.groups == 1 and not op.transposed and "scale" not in views
    if not plain or set(sizes) != {1} or any(map(any, op.pads(x.shape, w.shape))):
        return False
    return y.size > 0 and Matmul().is_thin((y.size // w.shape[0], w.shape[1]), w.shape[:2])


def _as_matvec(builder: ScheduleBuilder, op: Conv, views: Mapping[str, View]) -> str:
    w, y = views["w"], views["y"]
    matrix = w._replace(shape=w.shape[:2], strides=w.strides[:2])
    pixels = 1 if op.channels_last else math.prod(op.image(y.shape))
    rows = matvec.Rows(y.size // (w.shape[0] * pixels), pixels)
    return matvec.lower(builder, op, {**views, "w": matrix}, rows, transposed=False)


def _triple(values: Shape, filler: int) -> Triple:
    depth, height, width = (filler, filler, *values)[-3:]
    return depth, height, width
