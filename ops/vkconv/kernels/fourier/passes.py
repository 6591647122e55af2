"""A transform of a smooth length as dispatches: the host's side of fft.comp."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vkconv.core.dtypes import FLOAT32
from vkconv.core.view import View
from vkconv.kernels import split, strided
from vkconv.kernels.fourier import lengths
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import (
    BYTE_COST,
    SPAN_LIMIT,
    ceil_div,
    round_up,
    shader_storing,
)
from vkconv.kernels.strided import Walk
from vkrt import DeviceInfo, Dispatch, Span, UnsupportedError

_POINTS = 2048  # What a workgroup takes of short lines.
_LINES_ACROSS = 16  # Neighbouring lines that fill a line of a cache.
_MOST_INVOCATIONS, _SERIAL_INVOCATIONS = 256, 16
_POINT_WORK = 16 * BYTE_COST + 200


class Transform(NamedTuple):
    """It works on views whose last axis has the parts of a number, and no negative stride."""

    axis: int
    length: int
    inverse: bool = False
    scale: float = 1.0
    period: int = 0
    """The length of the signal, if one of the next three is given."""
    x_symmetric: bool = False
    y_symmetric: bool = False
    """Whether that side is the spectrum of a real signal. x then holds only its first half."""
    before: Span | None = None
    after: Span | None = None
    """Complex factors for the places of x and of y."""
    spacing: int = 1
    """The distance between the places that x holds. The others are zeros."""

    def dispatches(self, views: Sequence[View], info: DeviceInfo) -> Iterator[Dispatch]:
        """`views` has x, the complex results of all passes but the last, and y."""
        done, passes = 1, lengths.passes(self.length, info)
        for length, x, y in zip(passes, views[:-1], views[1:], strict=True):
            own = self
            if done > 1:
                own = own._replace(x_symmetric=False, before=None, spacing=1)
            if done * length < self.length:
                own = own._replace(y_symmetric=False, after=None, scale=1.0)
            yield from _FourierPass(own, length, done, x, y).dispatches(info)
            done *= length


class _FourierPass(NamedTuple):
    whole: Transform
    length: int
    done: int
    """The product of the earlier passes' lengths."""
    x: View
    y: View

    @property
    def row_lines(self) -> int:
        return self.whole.length // self.length

    def dispatches(self, info: DeviceInfo) -> Iterator[Dispatch]:
        whole, (walk, lines_axis) = self.whole, self._walk()
        x_across, y_across = self._across(walk, lines_axis)
        wanted = max(_POINTS // self.length, _LINES_ACROSS if x_across or y_across else 1)
        lines = 1 << min(wanted, lengths.most_lines(self.length, info)).bit_length() - 1
        constants = self._constants(lines) | {"X_ACROSS": x_across, "Y_ACROSS": y_across}
        constants["AXIS"] = strided.UNUSED if lines_axis is None else lines_axis
        tables = {"before": whole.before, "after": whole.after}
        work = _POINT_WORK * self.length
        for box in split.boxes(walk.sizes, split.most(info, lines, work), 1, walk.too_wide):
            encoding, count = walk.encode(box), split.count(box)
            x, y = (self._span(walk.spans(box)[role], getattr(self, role), count) for role in "xy")
            first = 0 if lines_axis is None else box[lines_axis].start
            yield Dispatch(
                shader=shader_storing("fft", info, self.y),
                constants=constants | encoding.constants("xy") | {"AXES": len(box)},
                invocations=self._invocations(lines, info),
                arguments={**self._arguments(), "first": first, "words": encoding.words},
                reads={"x": x} | {name: span for name, span in tables.items() if span},
                writes={"y": y},
                grid=(ceil_div(count, lines), 1, 1),
                work=work * count,
            )

    def _walk(self) -> tuple[Walk, int | None]:
        """A walk over the lines, and its axis along which they belong to one row, if any do."""
        axis, parts = self.whole.axis, len(self.x.shape) - 1
        rows = {
            role: view.along(axis, range(1)).along(parts, range(1))
            for role, view in (("x", self.x), ("y", self.y))
        }
        walk = Walk.over(rows, rows["y"].order[::-1])
        if self.row_lines == 1:
            return walk, None
        if len(walk.sizes) == strided.MAX_AXES:
            raise UnsupportedError(f"it can take {strided.MAX_AXES} separate axes")
        at = int(0 < walk.strides["x"][0] < self.x.strides[axis])
        strides = {role: [*own[:at], 0, *own[at:]] for role, own in walk.strides.items()}
        return Walk(rows, [*walk.sizes[:at], self.row_lines, *walk.sizes[at:]], strides), at

    def _across(self, walk: Walk, lines_axis: int | None) -> tuple[bool, bool]:
        """For x and y, whether neighbouring lines lie nearer each other than a line's points."""
        if lines_axis == 0:
            return True, self.done > 1
        x, y = (walk.strides[role][0] for role in "xy")
        return 0 < x < self.x.strides[self.whole.axis], 0 < y < self.y.strides[self.whole.axis]

    def _invocations(self, lines: int, info: DeviceInfo) -> int:
        if Target(info).policy.serial:
            return _SERIAL_INVOCATIONS
        butterflies = lines * self.length // lengths.radices(self.length)[0]
        return min(round_up(butterflies, 64), _MOST_INVOCATIONS, info.max_invocations)

    def _constants(self, lines: int) -> dict[str, float]:
        whole, radices = self.whole, lengths.radices(self.length)
        needed = whole.length // 2 + 1 if whole.x_symmetric else whole.length
        stages = (*radices, 1, 1, 1)[: lengths.MOST_STAGES]
        return {f"RADIX_{stage}": radix for stage, radix in enumerate(stages)} | {
            "VECTOR_WIDTH": 1,
            "LINES": lines,
            "HELD": lines * lengths.line_pitch(self.length) if len(radices) > 1 else 1,
            "CONTINUES": self.done > 1,
            "X_WIDTH": _width(self.x),
            "Y_WIDTH": _width(self.y),
            "X_SYMMETRIC": whole.x_symmetric,
            "Y_SYMMETRIC": whole.y_symmetric,
            "HAS_BEFORE": whole.before is not None,
            "HAS_AFTER": whole.after is not None,
            "X_SPACING": whole.spacing,
            "X_ENDS_EARLY": self.x.shape[whole.axis] < needed,
        }

    def _arguments(self) -> dict[str, float | tuple[int, int]]:
        whole, x, y = self.whole, self.x, self.y
        return {
            "x_strides": (x.strides[whole.axis], x.strides[-1]),
            "y_strides": (y.strides[whole.axis], y.strides[-1]),
            "x_count": x.shape[whole.axis],
            "y_count": y.shape[whole.axis],
            "period": whole.period,
            "lines": self.row_lines,
            "done": self.done,
            "share": 1 / (self.done * self.length),
            "direction": -1.0 if whole.inverse else 1.0,
            "scale": whole.scale,
        }

    def _span(self, starts: Span, view: View, lines: int) -> Span:
        """The span of the rows that start in `starts`."""
        axes = (self.whole.axis, -1)
        reach = view.itemsize * sum([(view.shape[a] - 1) * view.strides[a] for a in axes])
        if reach > SPAN_LIMIT:
            raise UnsupportedError(f"the axis reaches across more than {SPAN_LIMIT:,} bytes")
        row = view.itemsize * math.prod([view.shape[a] for a in axes])
        return starts._replace(size=starts.size + reach).touching(lines * row // self.row_lines)


def _width(view: View) -> int:
    """The floats of a number that one access moves, or 0 for a real one."""
    *outer, parts = view.strides
    if view.shape[-1] == 1:
        return 0
    is_aligned = not any(each % 2 for each in (view.offset, *outer))
    return 2 if parts == 1 and is_aligned and view.dtype == FLOAT32 else 1
