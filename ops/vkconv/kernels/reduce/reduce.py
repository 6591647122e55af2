"""Reductions: the host's side of reduce.comp and search.comp."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from vkconv.core.dtypes import FLOAT32
from vkconv.core.view import View
from vkconv.ir.reduce import Reduce
from vkconv.kernels import enums, serial, split, strided
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.reduce.teams import Teams, vector_widths
from vkconv.kernels.schedule import BYTE_COST, SPAN_LIMIT, ceil_div, shader
from vkrt import Dispatch, Span, UnsupportedError

_WHOLE, _SEGMENT = 32768, 4096  # Longer rows are reduced in segments, and then those.
_EXACT_SEGMENT = 128
_STATE_BYTES = 16  # What search.comp hands from one stage to the next.
_WORK = 4 * BYTE_COST


class _Flat(NamedTuple):
    """Memory that a stage reads or writes."""

    operand: str
    itemsize: int
    offset: int = 0
    """The offset counts elements."""
    element: int | None = None
    """The type's number in `enums.ELEMENT`, or None for search.comp's state."""

    @classmethod
    def of(cls, view: View) -> "_Flat":
        return cls(view.operand, view.itemsize, view.offset, strided.ELEMENTS[view.dtype])

    def span(self, box: split.Box, strides: list[int], vector_width: int) -> Span:
        return split.span(
            self.operand, box, strides, vector_width * self.itemsize, self.offset // vector_width
        )


class _ReductionStage(NamedTuple):
    """One pass, which reduces x[outer][length][inner] to y[outer][segments][inner]."""

    outer: int
    length: int
    inner: int
    segment: int
    x: _Flat
    y: _Flat

    def rows(self, across: int = 1) -> tuple[int, int, int]:
        return self.inner // across, ceil_div(self.length, self.segment) or 1, self.outer

    def launch(self, box: split.Box, along: int = 1, across: int = 1) -> dict[str, Any]:
        """The fields of a dispatch of either shader for a box of rows. `along` and `across` are the
        neighbours that one access takes on each axis.
        """
        length, inner, steps = self.length // along, self.inner // across, self.segment // along
        places = range(length)[box[1].start * steps : box[1].stop * steps]
        strides, read = split.strides((inner, length, self.outer)), Span(self.x.operand, 0, 0)
        if places:
            read = self.x.span((box[0], places, box[2]), strides, along * across)
        return {
            "arguments": {
                "rows": split.count(box),
                "width": len(box[0]),
                "segments": len(box[1]),
                "length_left": len(places),
                "segment_length": steps,
                "inner": inner,
                "outer_stride": strides[2] % (1 << 32),
            },
            "reads": {"x": read},
            "writes": {"y": self.y.span(box, split.strides(self.rows(across)), across)},
        }


def lower(builder: ScheduleBuilder, op: Reduce, views: Mapping[str, View]) -> str:
    """Each run of axes that are neighbours in memory is one pass."""
    x, y = views["x"], views["y"]
    exact = y.dtype.kind != "f"
    if x.dtype.kind != "f" and not exact:
        builder.copy(x, x := builder.workspace(x.shape, FLOAT32, x.order))
    order = x.order
    x, sizes = builder.dense(x, order), [x.shape[axis] for axis in order]
    long = [at for at, size in enumerate(sizes) if size != 1]
    marked = itertools.groupby(long, lambda at: order[at] in op.axes)
    passes = [[*axes] for reduced, axes in marked if reduced] or [[len(sizes)]]
    with builder.writing(y, order) as result:
        for left, axes in reversed(list(enumerate(passes))):
            start, stop = axes[0], axes[-1] + 1
            outer, length, inner = map(math.prod, (sizes[:start], sizes[start:stop], sizes[stop:]))
            sizes[start:stop] = [1] * len(sizes[start:stop])
            reduced = (
                builder.workspace((outer, inner), y.dtype if exact else FLOAT32) if left else result
            )
            stage = _ReductionStage(
                outer, length, inner, length or 1, _Flat.of(x), _Flat.of(reduced)
            )
            _reduce(builder, op.kind, stage, exact)
            x = reduced
    return "search" if exact else "reduce"


def _reduce(builder: ScheduleBuilder, kind: str, stage: _ReductionStage, exact: bool) -> None:
    size = _STATE_BYTES if exact else 4
    reach = SPAN_LIMIT // (2 * size) // stage.inner
    if reach < 2:
        raise UnsupportedError(f"the axes after it can hold {SPAN_LIMIT // (4 * size):,} elements")
    number = enums.reduction(kind)
    whole, segment = (min(_EXACT_SEGMENT if exact else n, reach) for n in (_WHOLE, _SEGMENT))
    divisor = stage.length if kind == "mean" else 1
    while stage.length > whole:
        segments = ceil_div(stage.length, segment)
        partial = _Flat(builder.reserve(size * stage.outer * segments * stage.inner), size)
        early = stage._replace(segment=segment, y=partial)
        builder.launch(_exact(builder, number, early) if exact else _floats(builder, number, early))
        stage = stage._replace(length=segments, segment=segments, x=partial)
    builder.launch(
        _exact(builder, number, stage) if exact else _floats(builder, number, stage, divisor)
    )


def _floats(
    builder: ScheduleBuilder, kind: int, stage: _ReductionStage, divisor: int = 1
) -> Iterator[Dispatch]:
    x, y = stage.x, stage.y
    offsets = (x.offset, y.offset if stage.inner > 1 else 0)
    along, across = vector_widths(math.gcd(stage.length, stage.segment), stage.inner, *offsets)
    rows = stage.rows(across)
    teams = Teams.of(builder.target, math.prod(rows), stage.segment // along, stage.inner > 1)
    constants = {"KIND": kind, "VECTOR_WIDTH": along * across, "DIVIDES": divisor != 1}
    constants |= {"X_HALF": x.itemsize == 2, "Y_HALF": y.itemsize == 2}
    for box in split.boxes(rows, teams.most_rows(builder.info, stage.segment * across, _WORK)):
        launch = stage.launch(box, along, across)
        launch["arguments"]["divisor"] = divisor
        yield Dispatch(
            shader=shader("reduce", half=y.itemsize == 2, shuffle=teams.lanes > 0),
            constants=teams.constants | constants,
            invocations=teams.invocations,
            subgroup_size=teams.lanes,
            grid=teams.grid(split.count(box)),
            work=teams.work(builder.info, split.count(box), _WORK * stage.segment * across),
            **launch,
        )


def _exact(builder: ScheduleBuilder, kind: int, stage: _ReductionStage) -> Iterator[Dispatch]:
    x, y, invocations = stage.x, stage.y, 64
    constants = {"KIND": kind, "X_ELEMENT": x.element or 0, "Y_ELEMENT": y.element or 0}
    constants |= {"FIRST_STAGE": x.element is not None, "LAST_STAGE": y.element is not None}
    work = _WORK * stage.segment
    most = min(split.most(builder.info, invocations, work), 1 << 19)
    for box in split.boxes(stage.rows(), most):
        launch = stage.launch(box)
        launch["arguments"]["first_place"] = box[1].start * stage.segment
        yield Dispatch(
            shader=shader("search", bytes=y.itemsize == 1 and builder.info.byte_stores),
            constants=constants,
            invocations=invocations,
            grid=(ceil_div(split.count(box), invocations), 1, 1),
            work=serial.work(builder.info, work * split.count(box), work),
            **launch,
        )


def reduced(builder: ScheduleBuilder, kind: str, x: View, axes: tuple[int, ...]) -> View:
    """Reduces x into a new float32 workspace. Kernels that are made of several passes use it."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    y = builder.workspace(shape, FLOAT32, x.order)
    lower(builder, Reduce(kind, axes), {"x": x, "y": y})
    return y
