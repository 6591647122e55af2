"""The spectra of a convolution's tiles and of its filters, and their products."""

import math
from dataclasses import dataclass

from vkconv.core import varying
from vkconv.core.dtypes import FLOAT16, FLOAT32
from vkconv.core.view import View
from vkconv.ir.op import with_size
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.fourier import lengths
from vkconv.kernels.fourier.passes import Transform
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import BYTE_COST, Schedule, ceil_div, even_part, shader
from vkrt import DeviceInfo, Dispatch, Span

MOST_POINTS = 1 << 22
"""The complex numbers in each of the two workspaces."""

INVOCATIONS = 128
_FIRST, _SECOND = "first spectra", "second spectra"


class Turns:
    """Work on (planes, D, H, W, parts). Each step writes the workspace that it does not read."""

    def __init__(self, info: DeviceInfo) -> None:
        self._info, self.schedule = info, Schedule([])

    def after(self, x: View | None, shape: tuple[int, ...]) -> View:
        """The place for complex numbers that are made from x."""
        name = _SECOND if x and x.operand == _FIRST else _FIRST
        y, sizes = View.dense((*shape, 2), FLOAT32)._replace(operand=name), self.schedule.workspaces
        sizes[name] = max(sizes.get(name, 0), 4 * y.size)
        return y

    def transform(self, x: View, transform: Transform, places: int, y: View | None = None) -> View:
        """The first places of a transform."""
        views, shape = [x], x.shape[:-1]
        for _ in lengths.passes(transform.length, self._info)[1:]:
            views.append(self.after(views[-1], with_size(shape, transform.axis, transform.length)))
        views.append(y or self.after(views[-1], with_size(shape, transform.axis, places)))
        self.schedule.dispatches.extend(transform.dispatches(views, self._info))
        return views[-1]

    def multiply(self, x: View, problem: Problem, groups: range, blocks: int) -> View:
        """The products with the filters in "w", summed over each group's input channels."""
        c, k, points = problem.c, problem.k, math.prod(x.shape[1:-1])
        y = self.after(x, (blocks * len(groups) * k, *x.shape[1:-1]))
        (thread_b, thread_k), group_bytes = register_tile(problem), 8 * c * k * points
        tiles = ceil_div(blocks, thread_b) * len(groups) * ceil_div(k, thread_k)
        strides = (1, k) if problem.transposed else (c, 1)
        dispatch = Dispatch(
            shader=shader("spectra"),
            constants={"POINTS": points, "THREAD_B": thread_b, "THREAD_K": thread_k},
            invocations=INVOCATIONS,
            arguments={"blocks": blocks, "groups": len(groups), "C": c, "K": k}
            | dict(zip(("k_stride", "c_stride"), strides, strict=True)),
            reads={
                "x": whole_span(x),
                "w": Span("w", groups.start * group_bytes, len(groups) * group_bytes),
            },
            writes={"y": whole_span(y)},
            grid=(ceil_div(tiles * points, INVOCATIONS), 1, 1),
            work=product_work(problem) * y.size // 2,
        )
        self.schedule.dispatches.append(dispatch)
        return y


def register_tile(problem: Problem) -> tuple[int, int]:
    """The blocks and the output channels of an invocation of spectra.comp."""
    return 4 if problem.c > 1 else 1, even_part(problem.k, 4)


def product_work(problem: Problem) -> int:
    """The work for one point of an output channel."""
    return 8 * BYTE_COST * (problem.c + 2)


def whole_span(view: View) -> Span:
    return Span(view.operand, 0, 4 * view.size)


@dataclass(frozen=True)
class FilterSpectra:
    """The packing: each filter's spectrum, in the order of the plain weights.

    A convolution here is a correlation, so it takes the inverse transform. Its factor is then the
    one that the tiles' way back needs.
    """

    tile: Triple
    count: int
    filter: Triple
    dilation: Triple
    flipped: bool
    plain_size: int

    def __str__(self) -> str:
        return f"spectra of {'x'.join(map(str, self.tile))}"

    @property
    def nbytes(self) -> int:
        return 8 * self.count * math.prod(self.tile)

    def schedule(self, info: DeviceInfo) -> Schedule:
        builder, turns = ScheduleBuilder(Target(info), workspaces="flipped"), Turns(info)
        dtype = FLOAT16 if self.plain_size == 2 else FLOAT32
        plain = View.dense((self.count, *self.filter, 1), dtype)._replace(operand="plain")
        packed = View.dense((self.count, *self.tile, 2), FLOAT32)._replace(operand="w")
        if self.flipped:
            taps = [range(size)[::-1] for size in self.filter]
            plain = builder.copied(plain.sliced([range(self.count), *taps, range(1)]))
        axes = [axis for axis in (3, 2, 1) if self.tile[axis - 1] > 1] or [3]
        step = MOST_POINTS // math.prod(self.tile)
        for first in varying.range(0, self.count, step):
            filters = range(first, min(first + step, self.count))
            x = plain.along(0, filters)
            for axis in axes:
                length, spacing = self.tile[axis - 1], self.dilation[axis - 1]
                y = packed.along(0, filters) if axis == axes[-1] else None
                transform = Transform(axis, length, True, 1 / length, spacing=spacing)
                x = turns.transform(x, transform, length, y)
        return builder.schedule + turns.schedule
