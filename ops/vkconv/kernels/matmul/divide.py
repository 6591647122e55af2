"""Cutting a subproblem until each part respects the device's limits.

Cuts of the outputs leave every sum as it is, so they never change a result's bits.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from vkconv.core import varying
from vkconv.kernels.matmul.problem import Triple
from vkconv.kernels.matmul.subproblem import Axis, Subproblem
from vkconv.kernels.schedule import SPAN_LIMIT, ceil_div
from vkconv.kernels.split import cuts, split
from vkrt import DeviceInfo, UnsupportedError

MAX_REDUCTION = 16384
"""Longer reductions are taken in blocks, which bounds their rounding error."""

_LOOPS_PER_INDEX = 16  # No kernel takes as many loop iterations as this for one index.


class Shape(NamedTuple):
    """The shape of a kernel's dispatches. A grid has pixels on x, channels on y and groups on z."""

    grid: Callable[[Subproblem], Triple]
    work: Callable[[Subproblem], float]
    k_block: int = 1
    chunk: int = 1
    tile: tuple[int, int] = (1, 1)
    """Output channels, input channels, and rows and columns are cut at multiples of these."""
    budget: float | None = None
    """The most work in a part, if not the device's own budget."""
    cuts_reductions: bool = True
    """False if a later stage takes care of long reductions."""


def max_reduction(info: DeviceInfo) -> int:
    return (
        min(MAX_REDUCTION, info.loop_limit // _LOOPS_PER_INDEX)
        if info.loop_limit
        else MAX_REDUCTION
    )


def divide(subproblem: Subproblem, shape: Shape, info: DeviceInfo) -> Iterator[Subproblem]:
    """The parts, with those of one sum in order."""
    rules = (_for_reduction, _for_spans, _for_grid, _for_work)
    return split(subproblem, *[functools.partial(rule, shape=shape, info=info) for rule in rules])


def _for_reduction(subproblem: Subproblem, shape: Shape, info: DeviceInfo) -> list[Subproblem]:
    count = ceil_div(subproblem.reduction_length, max_reduction(info))
    if count == 1 or not shape.cuts_reductions:
        return []
    parts = _groups(subproblem, len(subproblem.groups)) or _c(subproblem, count, shape)
    return parts or _taps(subproblem, count, shape)


def _for_spans(subproblem: Subproblem, shape: Shape, info: DeviceInfo) -> list[Subproblem]:
    channels = max(subproblem.x.channels, subproblem.y.channels)
    plane = max(math.prod(subproblem.x.size), math.prod(subproblem.y.size))
    reaches = [view.extent * max(4, view.itemsize) for view in subproblem.fused.of_outputs]
    if max(4 * varying.len(subproblem.images) * channels * plane, *reaches, 0) <= SPAN_LIMIT:
        return []
    x_count = ceil_div(subproblem.x_span().size, SPAN_LIMIT)
    y_count = ceil_div(subproblem.y_reach, SPAN_LIMIT)
    count = max(x_count, y_count)
    if count == 1:
        return []
    parts = _images(subproblem, count)
    if x_count > 1 and not subproblem.x.channels_last:
        parts = parts or _groups(subproblem, count) or _c(subproblem, count, shape)
    if y_count > 1 and not subproblem.y.channels_last:
        parts = parts or _groups(subproblem, count) or _k(subproblem, count, shape)
    if not parts:
        # Cutting pixels helps only if the window and channels of a single one leave room.
        corner = subproblem._replace(
            axes=tuple(_outputs_of(axis, slice(0, 1)) for axis in subproblem.axes)
        )
        if max(corner.x_span().size, corner.y_reach) < SPAN_LIMIT * 7 // 8:
            parts = cut_pixels(subproblem, count, shape.tile)
        elif x_count > 1 and not subproblem.x.channels_last:
            parts = _taps(subproblem, 2, shape)
    if not parts:
        raise UnsupportedError(
            f"one output's window or channels reach across more than {SPAN_LIMIT:,} bytes"
        )
    return parts


def _for_grid(subproblem: Subproblem, shape: Shape, info: DeviceInfo) -> list[Subproblem]:
    x, y, z = map(ceil_div, shape.grid(subproblem), info.max_workgroups)
    if x > 1:
        return cut_pixels(subproblem, x, shape.tile)
    if y > 1:
        return _groups(subproblem, y) or _k(subproblem, y, shape)
    return _groups(subproblem, z) if z > 1 else []


def _for_work(subproblem: Subproblem, shape: Shape, info: DeviceInfo) -> list[Subproblem]:
    count = ceil_div(math.trunc(shape.work(subproblem)), int(shape.budget or info.work_budget))
    if count <= 1:
        return []
    x, y, z = shape.grid(subproblem)
    if x > 1:
        return cut_pixels(subproblem, min(count, x), shape.tile)
    if z > 1:
        return _groups(subproblem, count)
    return _k(subproblem, count, shape) if y > 1 and len(subproblem.groups) == 1 else []


# Each function below cuts one dimension into about `count` parts, or gives none if it cannot.


def _images(subproblem: Subproblem, count: int) -> list[Subproblem]:
    return [
        subproblem._replace(images=subproblem.images[cut])
        for cut in cuts(len(subproblem.images), count)
    ]


def _groups(subproblem: Subproblem, count: int) -> list[Subproblem]:
    return [
        subproblem._replace(groups=subproblem.groups[cut])
        for cut in cuts(len(subproblem.groups), count)
    ]


def _k(subproblem: Subproblem, count: int, shape: Shape) -> list[Subproblem]:
    return [
        subproblem._replace(k=subproblem.k[cut])
        for cut in cuts(len(subproblem.k), count, shape.k_block)
    ]


def cut_pixels(
    subproblem: Subproblem, count: int, tile: tuple[int, int] = (1, 1)
) -> list[Subproblem]:
    if parts := _images(subproblem, count):
        return parts
    for index, (axis, side) in enumerate(zip(subproblem.axes, (1, *tile), strict=True)):
        # Cuts of a long row keep it aligned for vector accesses.
        multiple = math.lcm(4, side) if index == 2 and len(axis.outputs) > 8 else side
        if found := cuts(len(axis.outputs), count, multiple):
            return [_with_axis(subproblem, index, _outputs_of(axis, cut)) for cut in found]
    return []


def _c(subproblem: Subproblem, count: int, shape: Shape) -> list[Subproblem]:
    found = cuts(len(subproblem.c), count, shape.chunk)
    parts = [
        (subproblem._replace(c=subproblem.c[cut]), cut.start * subproblem.taps) for cut in found
    ]
    return _one_reduction(subproblem, parts)


def _taps(subproblem: Subproblem, count: int, shape: Shape) -> list[Subproblem]:
    """Cuts the filter. The subproblem must have one chunk of channels, so that its reduction goes
    in the order of its taps.
    """
    for index, axis in enumerate(subproblem.axes):
        parts = []
        for cut in cuts(axis.taps, count):
            origin = axis.origin + cut.start * axis.dilation
            part = axis._replace(taps=cut.stop - cut.start, origin=origin)
            ahead = cut.start * subproblem.taps // axis.taps * shape.chunk
            parts.append((_with_axis(subproblem, index, part), ahead))
        if parts:
            return _one_reduction(subproblem, parts)
    return []


def _one_reduction(
    subproblem: Subproblem, parts: Sequence[tuple[Subproblem, int]]
) -> list[Subproblem]:
    """Chain parts, each given with the indices ahead of it, into the subproblem's reduction."""
    return [
        part._replace(
            first_index=subproblem.first_index + ahead,
            opens=subproblem.opens and index == 0,
            closes=subproblem.closes and index == len(parts) - 1,
        )
        for index, (part, ahead) in enumerate(parts)
    ]


def _outputs_of(axis: Axis, cut: slice) -> Axis:
    return axis._replace(outputs=axis.outputs[cut], origin=axis.origin + cut.start * axis.stride)


def _with_axis(subproblem: Subproblem, index: int, axis: Axis) -> Subproblem:
    return subproblem._replace(axes=(*subproblem.axes[:index], axis, *subproblem.axes[index + 1 :]))
