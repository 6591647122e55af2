"""The host's side of merge.comp."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from vkconv.core.dtypes import INT64
from vkconv.core.view import View, innermost
from vkconv.ir.index import TopK
from vkconv.kernels import split, strided
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.schedule import BYTE_COST, SPAN_LIMIT, ceil_div, shader
from vkrt import DeviceInfo, Dispatch, Span, UnsupportedError

_INVOCATIONS = 128
_ENTRY_BYTES = 16


class _SortedRows(NamedTuple):
    operand: str
    itemsize: int
    entries: int
    offset: int = 0

    def span(self, rows: range) -> Span:
        box = (range(self.entries), rows)
        return split.span(self.operand, box, (1, self.entries), self.itemsize, self.offset)


def lower(builder: ScheduleBuilder, op: TopK, views: Mapping[str, View]) -> str:
    _sort(builder, op, views["x"], views["y"])
    return "merge"


def by_place(builder: ScheduleBuilder, indices: View, axis: int, size: int) -> View:
    """The indices into an axis of this size, sorted by the places that they name. Equal ones keep
    their order. A result has the index's position in its low word, and the place in its high one.
    """
    entries = builder.workspace(indices.shape, INT64, innermost(axis, len(indices.shape)))
    _sort(builder, TopK(axis, indices.shape[axis], largest=False), indices, entries, size)
    return entries


def _sort(builder: ScheduleBuilder, op: TopK, x: View, result: View, size: int = 0) -> None:
    order = innermost(op.axis, len(x.shape))
    x = builder.dense(x, order)
    length = x.shape[op.axis]
    if length * _ENTRY_BYTES > SPAN_LIMIT:
        raise UnsupportedError(f"the axis can have {SPAN_LIMIT // _ENTRY_BYTES:,} places")
    rows, passes = x.size // length, max(1, (length - 1).bit_length())
    entries = [_entries(length, 2 << index, op.k) for index in range(passes - 1)]
    between = [builder.reserve(rows * count * _ENTRY_BYTES) for count in entries[:2]]
    with builder.writing(result, order) as y:
        states = [_SortedRows(x.operand, x.itemsize, length, x.offset)]
        states += [
            _SortedRows(between[at % 2], _ENTRY_BYTES, count) for at, count in enumerate(entries)
        ]
        states.append(_SortedRows(y.operand, y.itemsize, op.k, y.offset))
        for at in range(passes):
            constants = {"X_ELEMENT": strided.ELEMENTS[x.dtype], "LARGEST": op.largest}
            constants |= {"FIRST_PASS": at == 0, "LAST_PASS": at == passes - 1}
            constants["OF_INDICES"] = size > 0
            sizes = {"length": length, "run": 1 << at, "k": op.k, "size": size}
            builder.launch(_pass(builder.info, constants, sizes, rows, states[at], states[at + 1]))


def _entries(length: int, run: int, k: int) -> int:
    """The number of entries left in a row, once each run has kept its best k."""
    whole, rest = divmod(length, run)
    return whole * min(run, k) + min(rest, k)


def _pass(
    info: DeviceInfo,
    constants: Mapping[str, int],
    sizes: dict[str, int],
    rows: int,
    x: _SortedRows,
    y: _SortedRows,
) -> Iterator[Dispatch]:
    work = BYTE_COST * _ENTRY_BYTES * (2 + min(sizes["run"], sizes["k"]).bit_length())
    for box in split.boxes((x.entries, rows), split.most(info, _INVOCATIONS, work)):
        count = split.count(box)
        arguments = {"count": count, "width": len(box[0]), "first": box[0].start}
        yield Dispatch(
            shader=shader("merge"),
            constants=constants,
            invocations=_INVOCATIONS,
            arguments=sizes | arguments | {"x_stride": x.entries, "y_stride": y.entries},
            reads={"x": x.span(box[1])},
            writes={"y": y.span(box[1])},
            grid=(ceil_div(count, _INVOCATIONS), 1, 1),
            work=work * count,
        )
