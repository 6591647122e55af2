"""Convolution by overlap-save: transform tiles of x, multiply by the filters' spectra, and go back.

The filters are real, so one complex transform serves a *block* of two neighbouring tiles, as its
real and its imaginary part. Blocks go through in bands, so the workspace is bounded whatever the
image's size. All arithmetic is in float32.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from vkconv.core import varying
from vkconv.core.view import View
from vkconv.kernels import enums, split
from vkconv.kernels.conv import spectra
from vkconv.kernels.conv.size_class import size_class, stood_for
from vkconv.kernels.conv.spectra import INVOCATIONS, MOST_POINTS, FilterSpectra, Turns
from vkconv.kernels.fourier import lengths
from vkconv.kernels.fourier.passes import Transform
from vkconv.kernels.matmul import phases
from vkconv.kernels.matmul.base import DISPATCH_COST, L2_BYTE_COST, Config, ranked
from vkconv.kernels.matmul.forms import forms_of
from vkconv.kernels.matmul.fused import Fused
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.subproblem import Axis, Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import BYTE_COST, SPAN_LIMIT, Schedule, ceil_div, round_up, shader
from vkrt import DeviceInfo, Dispatch

_LEAST_TAPS = 16
_MAX_CHANNELS = 2048
_SPECTRA_BYTES = 64 << 20
_SPECTRA_GROWTH = 16  # Larger spectra can take so many times the bytes of float32 weights.
_MOST_OVERSIZE = (1, 64, 8, 4)  # A tile's side over the filter's, by the number of long sides.
_MOST_CONFIGS = 6
_MOST_ACROSS = 8
_CAUTION = 1.25  # No GPU's cost is measured, so a narrow win does not earn the spectra's memory.


@dataclass(frozen=True)
class Fft(Config):
    tile: Triple

    algorithm = "fft"

    def __str__(self) -> str:
        sides = [*itertools.dropwhile(lambda side: side == 1, self.tile)] or [1]
        return f"fft {'x'.join(map(str, sides))}"

    def cost(self, problem: Problem, target: Target) -> float:
        costs, (thread_b, thread_k) = target.policy.fft_costs, spectra.register_tile(problem)
        passes = tuple(
            [n for side in self.tile if side > 1 for n in lengths.passes(side, target.info)]
        )
        blocks, points = self._mean_blocks(problem), math.prod(self.tile)
        filters = problem.groups * problem.c * problem.k * points
        moved = blocks * problem.groups * (problem.c + problem.k) * points
        transformed = moved + problem.repacks * filters
        products = max(blocks + (thread_b - 1) / 2, thread_b) * filters
        loads = products / thread_b + products / thread_k
        arithmetic = transformed * lengths.stages(passes) * costs.stage + moved * costs.end
        arithmetic += 4 * products + costs.load * loads
        if target.policy.serial:
            return arithmetic / target.cores
        # A pass and an end each read and write a point's 8 bytes. The products do one of the two.
        traffic = 16 * (moved * 1.5 + transformed * len(passes)) + 8 * filters
        waiting = traffic * target.byte_cost + 8 * L2_BYTE_COST * loads
        dispatches = (3 + (2 + problem.repacks) * len(passes)) * math.ceil(moved / 2 / MOST_POINTS)
        return _CAUTION * (arithmetic + waiting) / target.cores + dispatches * DISPATCH_COST

    def takes(self, problem: Problem) -> bool:
        return _is_in_reach(problem)

    def packing(self, problem: Problem) -> FilterSpectra:
        count, window = problem.groups * problem.c * problem.k, (problem.filter, problem.dilation)
        return FilterSpectra(self.tile, count, *window, problem.transposed, problem.w_size)

    def schedule(self, problem: Problem, info: DeviceInfo) -> Schedule:
        turns, axes = Turns(info), [axis for axis in (1, 2, 3) if self.tile[axis - 1] > 1]
        for band, blocks in self._bands(problem, info):
            x = turns.after(None, (blocks * len(band.x_channels), *self.tile))
            turns.schedule.dispatches.append(self._end("of_input", problem, band, x))
            for axis in axes:
                x = turns.transform(x, Transform(axis, x.shape[axis]), x.shape[axis])
            x = turns.multiply(x, problem, band.groups, blocks)
            for axis in axes:
                kept = (self._outputs(problem)[axis - 1] - 1) * problem.stride[axis - 1] + 1
                x = turns.transform(x, Transform(axis, x.shape[axis], inverse=True), kept)
            turns.schedule.dispatches.append(self._end("of_output", problem, band, x))
        return turns.schedule

    def _outputs(self, problem: Problem) -> list[int]:
        """The outputs of a tile, on each axis."""
        axes = zip(self.tile, _reach(problem), problem.stride, strict=True)
        return [(side - reach) // stride + 1 for side, reach, stride in axes]

    def _hops(self, problem: Problem) -> list[int]:
        """The outputs of a block, on each axis."""
        hops = self._outputs(problem)
        hops[_paired(problem)] *= 2
        return hops

    def _mean_blocks(self, problem: Problem) -> float:
        """A tile serves a whole class of sizes, so it must not just fit one of them."""
        axes = zip(map(stood_for, problem.output), self._hops(problem), strict=True)
        means = [sum([ceil_div(n, hop) for n in sizes]) / len(sizes) for sizes, hop in axes]
        return problem.batch * math.prod(means)

    def _bands(self, problem: Problem, info: DeviceInfo) -> Iterator[tuple[Subproblem, int]]:
        """The parts that fit the workspaces, each with its number of blocks."""
        whole, hops = phases.whole(problem), self._hops(problem)

        def band(box: split.Box) -> Subproblem:
            groups, width, height, depth, images = box
            blocks = enumerate((depth, height, width))
            axes = [_axis(problem, i, own.start * hops[i], own.stop * hops[i]) for i, own in blocks]
            return whole._replace(images=images, groups=groups, axes=tuple(axes))

        def too_wide(box: split.Box) -> int | None:
            part = band(box)
            return (
                split.outermost(box) if max(part.x_span().size, part.y_reach) > SPAN_LIMIT else None
            )

        points = math.prod(self.tile)
        by_work = info.work_budget / (spectra.product_work(problem) * problem.k * points)
        most = min(MOST_POINTS // (max(problem.c, problem.k) * points), max(1, int(by_work)))
        sizes = [problem.groups, *map(ceil_div, problem.output[::-1], hops[::-1]), problem.batch]
        for box in split.boxes(sizes, most, 1, too_wide):
            yield band(box), split.count(box[1:])

    def _end(self, stage: str, problem: Problem, band: Subproblem, blocks: View) -> Dispatch:
        """The dispatch of overlap.comp that writes or reads a band's blocks."""
        own, is_input = spectra.whole_span(blocks), stage == "of_input"
        image, channels = (band.x, band.x_channels) if is_input else (band.y, band.y_channels)
        constants, words, reads = forms_of(band._replace(fused=Fused()) if is_input else band, 1)
        across = min(image.across(len(channels)), _MOST_ACROSS)
        planes = blocks.shape[0] // len(channels) * round_up(len(channels), across)
        count = planes * math.prod(self.tile if is_input else self._outputs(problem))
        constants |= dict(zip(("TILE_D", "TILE_H", "TILE_W"), self.tile, strict=True))
        constants |= {"STAGE": enums.TRANSFORM[stage], "PAIRED": 2 - _paired(problem)}
        sizes = {"C": len(band.x_channels), "K": len(band.y_channels), "w_stride": 0}
        return Dispatch(
            shader=shader("overlap", half=not is_input and image.itemsize == 2),
            constants=band.constants() | constants | {"ACROSS": across},
            invocations=INVOCATIONS,
            arguments=band.arguments() | sizes | {"words": words},
            reads=reads | {"x": band.x_span() if is_input else own},
            writes={"y": own if is_input else band.y_span()},
            grid=(ceil_div(count, INVOCATIONS), 1, 1),
            work=32 * BYTE_COST * count,
        )


def refusal(problem: Problem, target: Target) -> str | None:
    if problem.is_exact:
        return "it takes only floats"
    if problem.transposed and problem.stride != (1, 1, 1):
        return "it takes a transposed convolution only at stride 1"
    if not (0 < problem.c <= _MAX_CHANNELS and 0 < problem.k <= _MAX_CHANNELS):
        return f"it takes from 1 to {_MAX_CHANNELS} input and output channels in a group"
    if not _is_in_reach(problem):
        return f"it takes images of up to {SPAN_LIMIT:,} bytes"
    if next(_candidates(problem, target.info), None) is None:
        return "the filter's spectra, or those of one tile's channels, would take too much memory"
    return None


def may_pay(problem: Problem) -> bool:
    """Whether the filter is large enough for `auto` to weigh the FFT."""
    return problem.taps >= _LEAST_TAPS * math.prod(problem.stride)


def configs(problem: Problem, target: Target) -> list[Fft]:
    """A class of sizes gets one tile, since each tile takes its own spectra and pipelines."""
    typical = size_class(problem)
    return ranked(_candidates(typical, target.info), typical, target)[:_MOST_CONFIGS]


def _candidates(problem: Problem, info: DeviceInfo) -> Iterator[Fft]:
    reaches = _reach(problem)
    oversize = _MOST_OVERSIZE[sum([reach > 1 for reach in reaches])]
    room = max(_SPECTRA_BYTES, _SPECTRA_GROWTH * 4 * problem.w_count)
    room = min(room, SPAN_LIMIT, info.max_allocation, info.memory // 4)
    most = min(
        MOST_POINTS // max(problem.c, problem.k),
        room // (8 * problem.groups * problem.c * problem.k),
    )
    sides = [lengths.quick_lengths(n, oversize * n) if n > 1 else [1] for n in reaches]
    for depth, height, width in itertools.product(*sides):
        if depth * height * width <= most:
            yield Fft((depth, height, width))


def _is_in_reach(problem: Problem) -> bool:
    return 4 * max(problem.x_count, problem.y_count) <= SPAN_LIMIT * problem.batch


def _reach(problem: Problem) -> list[int]:
    """The distance on each axis from the filter's first tap to its last, both included."""
    return [(n - 1) * step + 1 for n, step in zip(problem.filter, problem.dilation, strict=True)]


def _paired(problem: Problem) -> int:
    """The axis on which a block's tiles follow each other: the filter's longest."""
    return max((2, 1, 0), key=problem.filter.__getitem__)


def _axis(problem: Problem, i: int, start: int, stop: int) -> Axis:
    """Some outputs of an axis. A transposed convolution is a forward one with flipped filters."""
    stride, reach, size = problem.stride[i], _reach(problem)[i], problem.output[i]
    before, after = problem.before[i], problem.after[i]
    origin = before + 1 - reach if problem.transposed else -before
    if problem.transposed:
        before, after = max(0, -origin), max(0, origin + size + reach - 1 - problem.image[i])
    outputs, window = varying.range(start, min(stop, size)), (stride, problem.dilation[i])
    return Axis(outputs, problem.filter[i], origin + start * stride, *window, before, after)
