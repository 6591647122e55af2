"""The reductions whose results are exact, which are argmax and those of integers: the host's side
of search.comp.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from vkconv.core import varying
from vkconv.core.view import View
from vkconv.ir.reduce import Reduce
from vkconv.kernels import enums, serial, split, strided
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.schedule import BYTE_COST, SPAN_LIMIT, ceil_div, shader
from vkrt import Dispatch, Span, UnsupportedError

_SEGMENT = 128  # Longer rows are reduced in segments, and then those.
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

    def span(self, box: split.Box, strides: list[int]) -> Span:
        return split.span(self.operand, box, strides, self.itemsize, self.offset)


class _ReductionStage(NamedTuple):
    """One pass, which reduces x[outer][length][inner] to y[outer][segments][inner]."""

    outer: int
    length: int
    inner: int
    segment: int
    x: _Flat
    y: _Flat

    def rows(self) -> tuple[int, int, int]:
        return self.inner, ceil_div(self.length, self.segment) or 1, self.outer

    def launch(self, box: split.Box) -> dict[str, Any]:
        """The fields of the dispatch for a box of rows."""
        length, inner, steps = self.length, self.inner, self.segment
        places = varying.range(length)[box[1].start * steps : box[1].stop * steps]
        strides, read = split.strides((inner, length, self.outer)), Span(self.x.operand, 0, 0)
        if places:
            read = self.x.span((box[0], places, box[2]), strides)
        return {
            "arguments": {
                "rows": split.count(box),
                "width": len(box[0]),
                "segments": len(box[1]),
                "length_left": varying.len(places),
                "segment_length": steps,
                "inner": inner,
                "outer_stride": strides[2] % (1 << 32),
                "first_place": box[1].start * steps,
            },
            "reads": {"x": read},
            "writes": {"y": self.y.span(box, split.strides(self.rows()))},
        }


def lower(builder: ScheduleBuilder, op: Reduce, views: Mapping[str, View]) -> str:
    """Each run of axes that are neighbours in memory is one pass."""
    x, y = views["x"], views["y"]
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
            reduced = builder.workspace((outer, inner), y.dtype) if left else result
            stage = _ReductionStage(
                outer, length, inner, length or 1, _Flat.of(x), _Flat.of(reduced)
            )
            _reduce(builder, enums.reduction(op.kind), stage)
            x = reduced
    return "search"


def _reduce(builder: ScheduleBuilder, kind: int, stage: _ReductionStage) -> None:
    segment = min(_SEGMENT, SPAN_LIMIT // (2 * _STATE_BYTES) // stage.inner)
    if segment < 2:
        most = SPAN_LIMIT // (4 * _STATE_BYTES)
        raise UnsupportedError(f"the axes after it can hold {most:,} elements")
    while stage.length > segment:
        segments = ceil_div(stage.length, segment)
        nbytes = _STATE_BYTES * stage.outer * segments * stage.inner
        partial = _Flat(builder.reserve(nbytes), _STATE_BYTES)
        builder.launch(_dispatches(builder, kind, stage._replace(segment=segment, y=partial)))
        stage = stage._replace(length=segments, segment=segments, x=partial)
    builder.launch(_dispatches(builder, kind, stage))


def _dispatches(builder: ScheduleBuilder, kind: int, stage: _ReductionStage) -> Iterator[Dispatch]:
    x, y, invocations = stage.x, stage.y, 64
    constants = {"KIND": kind, "X_ELEMENT": x.element or 0, "Y_ELEMENT": y.element or 0}
    constants |= {"FIRST_STAGE": x.element is not None, "LAST_STAGE": y.element is not None}
    work = _WORK * stage.segment
    most = min(split.most(builder.info, invocations, work), 1 << 19)
    for box in split.boxes(stage.rows(), most):
        yield Dispatch(
            shader=shader("search", bytes=y.itemsize == 1 and builder.info.byte_stores),
            constants=constants,
            invocations=invocations,
            grid=(ceil_div(split.count(box), invocations), 1, 1),
            work=serial.work(builder.info, work * split.count(box), work),
            **stage.launch(box),
        )
