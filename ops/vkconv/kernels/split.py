"""The splitter: it cuts work until each part fits one dispatch, whatever the limit.

Most kernels' work is a box of outputs. Its axes go from the innermost to the outermost here, as
in the shaders.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from vkconv.core import varying
from vkconv.kernels.schedule import SPAN_LIMIT, ceil_div, round_up
from vkrt import DeviceInfo, Span, UnsupportedError

Box: TypeAlias = tuple[range, ...]
_Work = TypeVar("_Work")

_MOST_INVOCATIONS = 1 << 22  # What `quotient` in memory.glsl can divide.


def split(work: _Work, *rules: Callable[[_Work], Sequence[_Work]]) -> Iterator[_Work]:
    """The parts, in order. A rule gives the parts of work that is past its limit, or else none."""
    for rule in rules:
        if parts := rule(work):
            for part in parts:
                yield from split(part, *rules)
            return
    yield work


def cuts(length: int, count: int, multiple: int = 1) -> list[slice]:
    """Cuts a length into about `count` parts that start at multiples. The list is empty if that is
    not possible.
    """
    step = round_up(ceil_div(length, count), multiple)
    if step >= length:
        return []
    return [slice(at, min(at + step, length)) for at in varying.range(0, length, step)]


def boxes(
    sizes: Sequence[int],
    limit: int,
    multiple: int = 1,
    too_wide: Callable[[Box], int | None] = lambda box: None,
) -> Iterator[Box]:
    """Boxes of up to `limit` outputs, with axis 0 cut at multiples of `multiple`.

    The outermost axes are cut first, so the outputs of a box are contiguous. The exception is an
    axis that `too_wide` names, because a box reaches across too much of an operand or of the grid.
    """

    def halves(box: Box) -> list[Box]:
        if (axis := outermost(box) if count(box) > limit else too_wide(box)) is None:
            return []
        if not (found := cuts(varying.len(box[axis]), 2, multiple if axis == 0 else 1)):
            raise UnsupportedError(f"one output reads across more than {SPAN_LIMIT:,} bytes")
        return [(*box[:axis], box[axis][cut], *box[axis + 1 :]) for cut in found]

    return split(tuple(map(varying.range, sizes)), halves) if 0 not in sizes else iter(())


def count(box: Box) -> int:
    return math.prod(map(varying.len, box))


def outermost(box: Box) -> int:
    return max((axis for axis, places in enumerate(box) if varying.len(places) > 1), default=0)


def past_the_grid(info: DeviceInfo) -> Callable[[Box], int | None]:
    """Returns a `too_wide` rule for `boxes`, which keeps a box of workgroups within the grid's
    limits.
    """

    def too_wide(box: Box) -> int | None:
        axes = enumerate(zip(box, info.max_workgroups, strict=False))
        return next((axis for axis, (places, most) in axes if len(places) > most), None)

    return too_wide


def most(info: DeviceInfo, per_workgroup: int, work_each: float) -> int:
    """The most outputs that fit one dispatch's grid and work budget."""
    grid = min(info.max_workgroups[0] * per_workgroup, _MOST_INVOCATIONS)
    return max(per_workgroup, min(grid, math.trunc(info.work_budget / work_each)))


def strides(sizes: Sequence[int]) -> list[int]:
    return [math.prod(sizes[:axis]) for axis in range(len(sizes))]


def span(operand: str, box: Box, steps: Sequence[int], itemsize: int, first: int = 0) -> Span:
    """The bytes from the lowest element of a strided view that the box holds to the highest."""
    low, high, touched = first, first, itemsize
    for places, step in zip(box, steps, strict=True):
        start, end = places[0] * step, places[-1] * step
        low, high = (low + start, high + end) if step > 0 else (low + end, high + start)
        touched *= varying.len(places) if step else 1
    size = (high + 1 - low) * itemsize
    return Span(operand, low * itemsize, size, max(0, size - touched))
