"""Subproblems: what one dispatch of a direct kernel computes.

A subproblem is a forward convolution over a box of the output and a range of the reduction. A
forward problem is one subproblem, a transposed one has one for each phase of its stride, and
`divide` cuts them further. subproblem.glsl is the shaders' side of this.
"""

import math
from typing import Any, NamedTuple

from vkconv.core import varying
from vkconv.core.dtypes import FLOAT16, FLOAT32
from vkconv.core.parsing import AXIS_LIMIT
from vkconv.core.view import View
from vkconv.kernels import enums, split
from vkconv.kernels.matmul.fused import Fused
from vkconv.kernels.matmul.integers import Integers
from vkconv.kernels.matmul.problem import Triple
from vkconv.kernels.schedule import BYTE_COST
from vkrt import Span

_OF_AXES = [
    (taps, *[f"{name}_{letter}" for name in ("STRIDE", "DILATION", "Y_STEP", "PADDED")])
    for letter, taps in zip("DHW", "TRS", strict=True)
]


class Image(NamedTuple):
    """How an operand lies in memory."""

    operand: str
    channels: int
    size: Triple
    channels_last: bool
    itemsize: int
    alignment: int = 8
    """The alignment of its first element, in elements."""
    first_image: int = 0
    first_channel: int = 0
    """Where the memory starts. It is not 0 in a workspace that holds only a part of a tensor."""

    def across(self, channels: int) -> int:
        """How many neighbouring invocations should have neighbouring channels of one place, so that
        they touch neighbouring addresses.
        """
        return min(32, 1 << (channels - 1).bit_length()) if self.channels_last else 1

    def view(self, images: int, channels: int) -> View:
        """Its first images and channels, as (N, C, D, H, W). The offset gives the alignment."""
        (_, height, width), plane = self.size, math.prod(self.size)
        pixel, channel = (self.channels, 1) if self.channels_last else (1, plane)
        shape = (images, channels, *self.size)
        strides = self.channels * plane, channel, height * width * pixel, width * pixel, pixel
        kept = tuple([stride * (size > 1) for stride, size in zip(strides, shape, strict=True)])
        dtype = FLOAT16 if self.itemsize == 2 else FLOAT32
        return View(shape, kept, dtype, self.alignment % 8, self.operand)

    def offset(self, place: tuple[int, ...]) -> int:
        at = (place[0] * self.size[1] + place[1]) * self.size[2] + place[2]
        return at * self.channels if self.channels_last else at

    def span(self, images: range, channels: range, box: tuple[range, ...]) -> Span:
        """The bytes from the first element of a box to its last."""
        (depth, height, width), plane = box, math.prod(self.size)
        per_image, per_channel = self.channels * plane, 1 if self.channels_last else plane
        start = self.first_image * per_image + self.first_channel * per_channel
        first, last = [
            images[end] * per_image
            + channels[end] * per_channel
            + self.offset((depth[end], height[end], width[end]))
            for end in (0, -1)
        ]
        size, count = (
            self.itemsize,
            varying.len(images) * len(channels) * math.prod(map(varying.len, box)),
        )
        reach = last + 1 - first
        return Span(self.operand, (first - start) * size, reach * size, (reach - count) * size)


class Axis(NamedTuple):
    outputs: range
    """Places in y."""
    taps: int = 1
    origin: int = 0
    """Where in x the first tap of the first output lies."""
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    """No tap lies further outside x than this."""

    @property
    def padded(self) -> bool:
        return bool(self.before or self.after)

    def inputs(self, size: int, mode: str) -> range:
        """The places of x that may be read. For a padding zero, that is the nearest one."""
        last = (
            self.origin
            + (varying.len(self.outputs) - 1) * self.stride
            + (self.taps - 1) * self.dilation
        )
        low, high = self.origin, last
        if low >= 0 and high < size:
            return varying.range(low, high + 1)
        if mode == "circular":
            return range(size)
        if mode == "reflect":
            low, high = min(low, 2 * (size - 1) - high), max(high, -low)
        if mode == "symmetric":
            low, high = min(low, 2 * size - 1 - high), max(high, -1 - low)
        return varying.range(min(max(low, 0), size - 1), min(max(high, 0), size - 1) + 1)

    def touched(self, inputs: range) -> int:
        """How many of its `inputs` are read. A stride or a dilation can leave some out."""
        step = math.gcd(self.stride, self.dilation) if self.taps > 1 else self.stride
        return min(varying.len(inputs[::step]), varying.len(self.outputs) * self.taps)

    def is_plain(self, x_size: int, y_size: int) -> bool:
        """Whether it maps all of x one to one onto all of y."""
        return x_size == y_size and self == Axis(varying.range(y_size))


class Subproblem(NamedTuple):
    """`c` and `k` count within a group. A subproblem with several groups has all of each."""

    x: Image
    y: Image
    images: range
    groups: range
    c: range
    k: range
    axes: tuple[Axis, ...]
    shape: Triple
    """Groups, and input and output channels of a group, in the whole problem."""
    filter_length: int
    padding_mode: str = "zeros"
    fused: Fused = Fused()
    integers: Integers | None = None
    """None unless it is exact."""
    phase: int = 0
    length_before: int = 0
    """Reduction indices of the filters that are packed ahead of this subproblem's filter."""
    first_index: int = 0
    """Where in its filter this subproblem's part of the reduction starts."""
    opens: bool = True
    closes: bool = True
    """Whether its part of the reduction is the first, and whether it is the last."""

    @property
    def taps(self) -> int:
        depth, height, width = self.axes
        return depth.taps * height.taps * width.taps

    @property
    def reduction_length(self) -> int:
        return len(self.c) * self.taps

    @property
    def extent(self) -> tuple[int, ...]:
        depth, height, width = self.axes
        return len(depth.outputs), varying.len(height.outputs), varying.len(width.outputs)

    @property
    def pixels(self) -> int:
        return varying.len(self.images) * math.prod(self.extent)

    @property
    def x_channels(self) -> range:
        return _channels(self.groups, self.c, self.shape[1])

    @property
    def y_channels(self) -> range:
        return _channels(self.groups, self.k, self.shape[2])

    @property
    def traffic(self) -> int:
        """The work of moving its inputs and outputs once."""
        return 4 * BYTE_COST * self.pixels * (len(self.x_channels) + len(self.y_channels))

    def x_box(self) -> tuple[range, ...]:
        sized = zip(self.axes, self.x.size, strict=True)
        return tuple([axis.inputs(size, self.padding_mode) for axis, size in sized])

    def x_span(self) -> Span:
        channels, box = self.x_channels, self.x_box()
        count = (
            varying.len(self.images) * len(channels) * math.prod(map(Axis.touched, self.axes, box))
        )
        return self.x.span(self.images, channels, box).touching(count * self.x.itemsize)

    def y_span(self) -> Span:
        if y := self.fused.y:
            return self.output_span(y)
        return self.y.span(self.images, self.y_channels, self.y_box)

    def output_span(self, view: View) -> Span:
        """The span of one of `fused.of_outputs`. Channels that lie unevenly count as a whole."""
        sizes, own = view.shape[1:-3], self.y_channels
        channels = [*map(range, sizes)] if len(sizes) > 1 else [own]
        box = (self.images, *channels, *self.y_box)
        span = split.span(view.operand, box, view.strides, view.itemsize)
        return span.share(len(own), math.prod(sizes)) if len(sizes) > 1 else span

    @property
    def y_box(self) -> tuple[range, ...]:
        return tuple([axis.outputs for axis in self.axes])

    @property
    def y_reach(self) -> int:
        """The bytes that its outputs reach across, in y or an operand, and at least in float32."""
        spans = [(self.y_span(), self.y.itemsize)]
        spans += [(self.output_span(view), view.itemsize) for view in self.fused.of_outputs]
        return max([span.size * max(4, itemsize) // itemsize for span, itemsize in spans])

    @property
    def flat_row(self) -> int:
        """For a 1×1 filter at stride 1, how many pixels follow each other evenly in both x and y.

        That is all of them with channels last, and else one image's. It is 0 for other subproblems.
        """
        plain = all(map(Axis.is_plain, self.axes, self.x.size, self.y.size))
        if plain and self.x.channels_last and self.y.channels_last and self.fused.has_one_row:
            return self.pixels
        single = all(axis == Axis(axis.outputs, origin=axis.origin) for axis in self.axes)
        return self.extent[2] if single and self.extent[:2] == (1, 1) else 0

    def flattened(self) -> "Subproblem":
        """The same subproblem with its rows joined, as far as windows are single places."""
        axes, x, y, fused = self.axes, self.x.size, self.y.size, self.fused
        for _ in range(2):
            depth, height, width = axes
            single = height == Axis(height.outputs, origin=height.origin)
            joins = single and height.outputs.step == 1 and width.is_plain(x[2], y[2])
            if not joins or max(x[1], y[1]) * x[2] > AXIS_LIMIT:
                break
            if (joined := fused.with_image((1, y[0], y[1] * y[2]))) is None:
                break
            outputs = varying.range(height.outputs.start * y[2], height.outputs.stop * y[2])
            axes = (Axis(range(1)), depth, Axis(outputs, origin=height.origin * x[2]))
            x, y = (1, x[0], x[1] * x[2]), (1, y[0], y[1] * y[2])
            fused = joined
        if axes is self.axes:
            return self
        x_image, y_image = self.x._replace(size=x), self.y._replace(size=y)
        return self._replace(axes=axes, x=x_image, y=y_image, fused=fused)

    def x_vector_width(self, most: int) -> int:
        """How many neighbours in x, a divisor of `most`, can be loaded as one aligned vector."""
        width = self.axes[2]
        if self.x.channels_last:
            sizes = [self.x.channels, self.x_channels.start, len(self.c)]
        elif width.taps == width.stride == 1 and not width.padded:
            sizes = [self.x.size[2], width.origin, len(width.outputs)]
        else:
            return 1
        return math.gcd(most, self.x.alignment, *sizes)

    def y_run(self, most: int, across_rows: bool = False) -> int:
        """How many neighbours in y, a divisor of `most`, can be stored as one aligned vector.

        With `across_rows`, a vector may go on from the end of one row to the start of the next.
        """
        (_, rows, columns), (depth, height, width) = self.y_box, self.y.size
        across_rows &= width > 1 and bool(self.fused.with_image((depth, 1, height * width)))
        if self.y.channels_last:
            sizes = [self.y.channels, self.y_channels.start, len(self.k)]
        elif across_rows and varying.len(columns) == width and rows.step == 1:
            sizes = [height * width, rows.start * width, len(rows) * width]
        elif columns.step == 1:
            sizes = [width, columns.start, varying.len(columns)]
        else:
            return 1
        own = self.aligned_run(y, most) if (y := self.fused.y) else self.y.alignment
        return varying.gcd(most, own, *sizes)

    def aligned_run(self, view: View, most: int = 4) -> int:
        """How many of the outputs in an aligned run of y are such a run in another view too."""
        strides = [*view.strides]
        if self.y.channels_last:
            along, strides[-4] = strides[-4], view.shape[-4]
        else:
            along = strides.pop()
            if strides[-1] == view.shape[-1]:  # A run may go on into the next row.
                strides.pop()
        return varying.gcd(most, view.offset, *strides) if along == 1 else 1

    def is_in_words(self, view: View | None) -> bool:
        """Whether one of `fused.of_outputs` has bytes, of which four channels fill a word."""
        if view is None or view.itemsize > 1 or not self.y.channels_last:
            return False
        return math.gcd(self.aligned_run(view), self.y_channels.start, len(self.k)) == 4

    def y_vector_width(self, across_rows: bool = False) -> int:
        """The vector width of epilogue.glsl, which is 4 or 1."""
        return 4 if self.y_run(4, across_rows) == 4 else 1

    def constants(self) -> dict[str, float]:
        """The specialization constants of subproblem.glsl."""
        values: dict[str, float] = {
            "PADDING_MODE": enums.PADDING[self.padding_mode],
            "VOLUME": self.extent[0] > 1,
            "X_CHANNELS_LAST": self.x.channels_last,
            "Y_CHANNELS_LAST": self.y.channels_last,
            "X_HALF": self.x.itemsize == 2,
            "Y_HALF": self.y.itemsize == 2,
        }
        for axis, names in zip(self.axes, _OF_AXES, strict=True):
            own = axis.taps, axis.stride, axis.dilation, axis.outputs.step, axis.padded
            values.update(zip(names, own, strict=True))
        return values

    def arguments(self) -> dict[str, Any]:
        """The push constants of subproblem.glsl, except `w_stride` and the words."""
        skip = self.x.offset(tuple(axis.start for axis in self.x_box()))
        return {
            "x_size": self.x.size[::-1],
            "x_channels": self.x.channels,
            "y_size": self.y.size[::-1],
            "y_channels": self.y.channels,
            "extent": self.extent[::-1],
            "N": varying.len(self.images),
            "origin": tuple(axis.origin for axis in self.axes)[::-1],
            "x_skip": skip % (1 << 32),
            "C": len(self.c),
            "K": len(self.k),
        }


def _channels(groups: range, within: range, per_group: int) -> range:
    return range(groups[0] * per_group + within.start, groups[-1] * per_group + within.stop)
