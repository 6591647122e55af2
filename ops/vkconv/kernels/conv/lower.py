"""A convolution on strided operands as a `Problem`, and that as dispatches."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from vkconv.core.dtypes import FLOAT32, INT8, Shape
from vkconv.core.view import Order, View, c_order, innermost
from vkconv.ir.chain import Chain, call, operands_of
from vkconv.ir.conv import Conv
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.matmul import Matmul
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.conv.select import select
from vkconv.kernels.elementwise import lower as elementwise
from vkconv.kernels.matmul import dequantizing, finish, matvec, operands
from vkconv.kernels.matmul.base import Config
from vkconv.kernels.matmul.fused import Fused
from vkconv.kernels.matmul.integers import Integers
from vkconv.kernels.matmul.packing import Rearrangement
from vkconv.kernels.matmul.problem import ChannelSlice, Problem, Triple
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import SPAN_LIMIT, Packing, Schedule
from vkrt import DeviceInfo, UnsupportedError

_SHORT = 8
_MOST_CHANNELS = 1 << 22  # What `quotient` in memory.glsl can divide.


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
                last, ChannelSlice(pitch if pitch > c else 0, math.gcd(view.offset, 16))
            )
    return None


def lower(builder: ScheduleBuilder, op: Conv, views: Mapping[str, View]) -> Choice | str:
    assert not op.overpadded_axes(views["x"].shape, views["w"].shape)
    if _is_matvec(op, views, builder.target):
        return _as_matvec(builder, op, views)
    images = {"x": views["x"]} | operands.of_prologue(builder, op, views)
    inputs = {role: channels_first(op, view) for role, view in images.items()}
    images = operands.of_epilogue(builder, op, views)
    outputs = {role: channels_first(op, view, op.channel_axes) for role, view in images.items()}
    whole = replace(op, epilogue=op.whole_epilogue(views))
    w = builder.dense(views["w"])
    return convolve(builder, whole, inputs, w, outputs, x_zero=views.get("x_zero"))


def convolve(
    builder: ScheduleBuilder,
    op: Conv,
    inputs: Mapping[str, View],
    w: View,
    outputs: Mapping[str, View],
    w_strides: Triple | None = None,
    x_zero: View | None = None,
) -> Choice:
    """`inputs` has x and the prologue's operands as (N, C, ...), whatever `op.channels_last` says.
    `outputs` has y and the epilogue's alike, and there the channels may be on several axes.
    """
    given, either = {**inputs, "w": w}, (op.channels_last, not op.channels_last)
    layouts = {"x": readable(builder, given, "x", *either)}
    last, rank = _has_channels_last(outputs["y"], op.rank, either), len(outputs["y"].shape)
    order = (0, *range(rank - op.rank, rank), *range(1, rank - op.rank)) if last else None
    with builder.writing(outputs["y"], order, _is_in_reach(outputs["y"], op.rank, last)) as y:
        given |= {
            role: view if _is_in_reach(view, op.rank, last) else builder.copied(view, order)
            for role, view in {**outputs, "y": y}.items()
        }
        if op.exact:
            given |= _as_bits(op, given) | ({"x_zero": x_zero} if x_zero else {})
            y = given["y"]
        own = _plain_layout(y, op.rank, last) if y.dtype.kind == "f" else None
        layouts["y"] = own or ImageLayout(last)
        placed = {role: given[role] for role in outputs if role != "y" or not own}
        factors = {role: view for role, view in inputs.items() if role != "x"}
        fused = Fused.of(op, factors, placed)
        has_bytes = y.itemsize == 1 or (op.exact and y.itemsize != 2)
        fused = fused._replace(stores_bytes=has_bytes and builder.info.byte_stores)
        problem = problem_of(op, given, layouts, w_strides)
        problem = problem._replace(repacks=not w.constant, fused=fused)
        config, work = chosen(builder, problem, op.algorithm, op.quantization)
        if op.prologue and not config.has_prologue:
            given["x"] = _prepared(builder, op.prologue, {"x": given["x"], **factors}, layouts["x"])
            fused = fused._replace(prologue=(), of_inputs=())
            problem = problem._replace(x_slice=ChannelSlice(), fused=fused)
            problem = problem._replace(x_size=given["x"].itemsize)
            config, work = chosen(builder, problem, op.algorithm, op.quantization)
        packing = config.packing(problem)
        assert packing is not None
        given["w"] = _packed(builder, op, packing, w)
        builder.add(work.on(**given))
    return Choice(problem, config)


def _as_bits(op: Conv, views: Mapping[str, View]) -> dict[str, View]:
    """The operands that an exact op's whole epilogue takes or gives as bits, posing as float32."""
    first = op.epilogue[0]
    roles = [*operands_of((first,)), *(["y"] if first.function == "add_int32" else [])]
    return {role: views[role]._replace(dtype=FLOAT32) for role in roles}


def _packed(builder: ScheduleBuilder, op: Conv, packing: Packing, w: View) -> View:
    if op.w_rounding and isinstance(packing, Rearrangement):
        packing = packing._replace(plain_size=w.itemsize, rounding=op.w_rounding)
    elif op.w_rounding:  # A transform has to see the rounded weights.
        rounded = View.dense(w.shape, op.w_dtype(w.dtype))
        rounded = rounded._replace(operand=builder.reserve(w.size * rounded.itemsize))
        w = elementwise.evaluate(builder, call(op.w_rounding, "a"), rounded, w)
    return builder.pack(packing, w)[0]


def _plain_layout(view: View, rank: int, *channels_last: bool) -> ImageLayout | None:
    """As `layout_of`, for a view whose channels may be on several axes."""
    shape = view.shape
    merged = view.reshaped((shape[0], math.prod(shape[1:-rank]), *shape[-rank:]))
    return merged and layout_of(merged, *channels_last)


def _has_channels_last(y: View, rank: int, either: tuple[bool, bool]) -> bool:
    """In a view that is no plain image, the innermost axis that is not short decides."""
    if layout := _plain_layout(y, rank, *either):
        return layout.channels_last
    inner = max(y.order[::-1], key=lambda axis: min(y.shape[axis], _SHORT))
    return 0 < inner < len(y.shape) - rank


def _is_in_reach(view: View, rank: int, channels_last: bool) -> bool:
    """Whether a kernel can address it. Only a plain image can be cut until its parts are."""
    is_near = max(4, view.itemsize) * view.extent <= SPAN_LIMIT
    is_near = is_near and math.prod(view.shape[1:-rank]) <= _MOST_CHANNELS
    return is_near or _plain_layout(view, rank, channels_last) is not None


def _prepared(
    builder: ScheduleBuilder, prologue: Chain, inputs: Mapping[str, View], layout: ImageLayout
) -> View:
    """x after its prologue, by a pass of its own."""
    x = inputs["x"]
    result = builder.workspace(x.shape, x.dtype, layout.order(len(x.shape)))
    views = {"a" if role == "x" else role: view for role, view in inputs.items()}
    steps = tuple([step.renamed({"x": "a"}) for step in prologue])
    elementwise.lower(builder, Elementwise(steps), views | {"y": result})
    return result


def problem_of(
    op: Conv,
    views: Mapping[str, View],
    layouts: Mapping[str, ImageLayout],
    w_strides: Triple | None = None,
) -> Problem:
    x, w, y = views["x"], views["w"], views["y"]
    as_given = (*x.shape[2:], 0) if op.channels_last else x.shape
    before, after = zip(*op.pads(as_given, w.shape), strict=True)
    integers = Integers(x.dtype == INT8, w.dtype == INT8, "x_zero" in views, op.w_zero)
    return Problem(
        batch=x.shape[0],
        groups=op.groups,
        c=x.shape[1] // op.groups,
        k=math.prod(y.shape[1 : -op.rank]) // op.groups,
        image=_triple(x.shape[2:], 1),
        output=_triple(y.shape[-op.rank :], 1),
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
        w_size=op.w_dtype(w.dtype).itemsize,
        y_size=y.itemsize if y.dtype.kind == "f" else 4,
        precision=op.precision,
        x_slice=layouts["x"].slice,
        y_slice=layouts["y"].slice,
        w_strides=w_strides,
        integers=integers if op.exact else Integers(),
    )


def schedule(problem: Problem, config: Config, info: DeviceInfo) -> Schedule:
    """A reduction that is cut accumulates in y if that is float32, and else in a workspace."""
    work = config.schedule(problem, info)
    y = problem.fused.y
    is_float32 = y.dtype == FLOAT32 if y else problem.y_size == 4
    if is_float32 or not any(each.constants.get("ACCUMULATES") for each in work.dispatches):
        return work
    summing = config.schedule(problem.accumulating, info).renamed(y="accumulators")
    finishing = Schedule(
        [*finish.dispatches(problem, 1, info)], {"accumulators": 4 * problem.y_count}
    )
    return summing + finishing.renamed(**{finish.SUMS: "accumulators"})


def chosen(
    builder: ScheduleBuilder, problem: Problem, algorithm: str, quantization: str | None = None
) -> tuple[Config, Schedule]:
    """The best config that can be scheduled, and that the driver has not refused."""
    refusal, refused = "no config fits this device", builder.attempt
    configs = select(problem, builder.target, algorithm, builder.loaded)
    for config in dequantizing.configs(configs, problem, quantization) if quantization else configs:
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


def channels_first(op: Conv, view: View, channel_axes: Shape = ()) -> View:
    """As (N, C, ...). The channels may be on several axes."""
    rank = 1 + max(len(channel_axes), 1) + op.rank
    if len(view.shape) < rank:
        view = view.expanded((1, *view.shape))
    image, channels = range(1, op.rank + 1), range(op.rank + 1, rank)
    return view.transposed((0, *channels, *image)) if op.channels_last else view


def _is_matvec(op: Conv, views: Mapping[str, View], target: Target) -> bool:
    x, w, y = views["x"], views["w"], views["y"]
    if op.prologue or op.w_rounding or not (op.quantization or op.is_linear(x.shape, w.shape)):
        return False
    product = Matmul(quantization=op.quantization, exact=op.exact)
    rows = y.size and y.size // w.shape[0]
    return rows > 0 and matvec.takes(product, (rows, w.shape[1]), w.shape[:2], target)


def _as_matvec(builder: ScheduleBuilder, op: Conv, views: Mapping[str, View]) -> str:
    w, y = views["w"], views["y"]
    matrix = w._replace(shape=w.shape[:2], strides=w.strides[:2])
    pixels = 1 if op.channels_last else math.prod(op.image(y.shape))
    rows = matvec.Rows(y.size // (w.shape[0] * pixels), pixels)
    return matvec.lower(builder, op, {**views, "w": matrix}, rows, transposed=False)


def _triple(values: Shape, filler: int) -> Triple:
    depth, height, width = (filler, filler, *values)[-3:]
    return depth, height, width
