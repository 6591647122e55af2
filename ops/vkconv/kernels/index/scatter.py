"""The host's side of scatter.comp and scatter_sorted.comp.

Updates that may meet go through one invocation in their order, so that every run gives the same
bits, and no atomic operation is needed. That invocation has a whole line. If the lines are too few
to fill a GPU, the updates are sorted by their places first, and each place gets an invocation.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext

from vkconv.core.dtypes import FLOAT16
from vkconv.core.view import View, innermost
from vkconv.ir.index import MOST_IN_ORDER, Scatter
from vkconv.ir.op import with_size
from vkconv.kernels import enums, serial, strided
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.index import top_k
from vkconv.kernels.lines import Lines
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import BYTE_COST, shader_storing

_MOST_SORTED = 1 << 20  # The most updates of a line in one sort, which takes 40 bytes for each.
_BLOCK = 512
_WORK = 32 * BYTE_COST  # The work of one update.
_WAITING = 8  # Invocations for each lane, with which a GPU hides the wait for memory.


def lower(builder: ScheduleBuilder, op: Scatter, views: Mapping[str, View]) -> str:
    y = views["y"]
    with builder.writing_plain(y) if y.dtype == FLOAT16 else nullcontext(y) as result:
        builder.move(views["x"], result)
        if views["updates"].size:
            _update(builder, op, views, result)
    return "scatter"


def _update(builder: ScheduleBuilder, op: Scatter, views: Mapping[str, View], y: View) -> None:
    axis, shape = op.axis, views["updates"].shape
    given = {r: builder.forward(views[r], axis).expanded(shape) for r in ("indices", "updates")}
    y = y.sliced([*map(range, with_size(shape, axis, y.shape[axis]))])
    if shape[axis] > MOST_IN_ORDER and not op.reduction:
        _launch(builder, op, Lines(given | {"y": y}, shape, axis, "y"), given, y, steps=1)
        return
    for part in _parts(given, axis, _MOST_SORTED):
        if _sorting_pays(builder.target, part["indices"], axis):
            own = ScheduleBuilder(
                builder.target, workspaces="sorting"
            )  # All parts share the memory.
            _sorted(own, op, part["indices"], part["updates"], y)
            builder.add(own.schedule)
            continue
        for steps in _parts(part, axis, MOST_IN_ORDER):
            lines = Lines(steps | {"y": y}, with_size(shape, axis, 1), axis, *steps, "y")
            _launch(builder, op, lines, steps, y, steps["updates"].shape[axis])


def _parts(views: Mapping[str, View], axis: int, most: int) -> Iterator[dict[str, View]]:
    places = range(views["updates"].shape[axis])
    for start in places[::most]:
        yield {role: view.along(axis, places[start : start + most]) for role, view in views.items()}


def _launch(
    builder: ScheduleBuilder,
    op: Scatter,
    lines: Lines,
    given: Mapping[str, View],
    y: View,
    steps: int,
) -> None:
    constants = {"COMBINES": bool(op.reduction), "KIND": enums.reduction(op.reduction or "sum")}
    arguments = {f"{role}_stride": view.strides[op.axis] for role, view in given.items()}
    arguments |= {"size": y.shape[op.axis], "y_stride": y.strides[op.axis], "steps": steps}
    path = shader_storing("scatter", builder.info, y)
    work = _WORK * steps
    builder.launch(lines.dispatches(builder.info, path, constants, arguments, work, steps=steps))


def _distinct(indices: View, axis: int) -> View:
    """The indices without the lines that broadcasting repeats."""
    axes = enumerate(zip(indices.shape, indices.strides, strict=True))
    return indices.sliced([range(n if stride or at == axis else 1) for at, (n, stride) in axes])


def _sorting_pays(target: Target, indices: View, axis: int) -> bool:
    """Whether sorting the updates is faster than applying each line's in order.

    In order, each update waits for the one before. A sort spends about log₂² / 2 accesses on an
    update, and applying it takes two, but all lanes make theirs at once.
    """
    if (length := indices.shape[axis]) <= MOST_IN_ORDER or target.policy.serial:
        return False
    lines, sorted_lines = indices.size // length, _distinct(indices, axis).size // length
    accesses = sorted_lines * math.log2(length) ** 2 / 2 + 2 * lines
    return accesses < _WAITING * serial.lanes(target.info)


def _sorted(builder: ScheduleBuilder, op: Scatter, indices: View, updates: View, y: View) -> None:
    axis, shape, length = op.axis, updates.shape, updates.shape[op.axis]
    entries = top_k.by_place(builder, _distinct(indices, axis), axis, y.shape[axis])
    blocks = with_size(shape, axis, length // _BLOCK)
    totals = builder.workspace(blocks, y.dtype, innermost(axis, len(shape)))
    kind = enums.reduction(op.reduction or "sum")
    constants = {"KIND": kind, "BLOCK": _BLOCK, "FORM_TOTALS": strided.UNUSED}
    strides = {"updates_stride": updates.strides[axis], "y_stride": y.strides[axis]}

    def launch(invocations: int, steps: int, most_steps: int, **more: View) -> None:
        views = {"entries": entries, "updates": updates, **more}
        lines = Lines(views, with_size(shape, axis, invocations), axis, *views)
        path = shader_storing("scatter_sorted", builder.info, y)
        arguments = strides | {"length": length}
        work, longest = _WORK * steps, _WORK * most_steps
        builder.launch(
            lines.dispatches(
                builder.info, path, constants, arguments, work, longest=longest, steps=steps
            )
        )

    launch(blocks[axis], _BLOCK, _BLOCK, y=totals)
    launch(length, 2, 2 * _BLOCK + blocks[axis], totals=totals, y=y)
