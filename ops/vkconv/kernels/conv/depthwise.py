"""Depthwise convolution with any channel multiplier, and other small groups."""

import math
from dataclasses import dataclass
from typing import ClassVar

from vkconv.kernels.matmul import phases
from vkconv.kernels.matmul.base import BUSY_INVOCATIONS, ranked, variant
from vkconv.kernels.matmul.divide import Shape, max_reduction
from vkconv.kernels.matmul.packing import Rearrangement, WeightLayout
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.register_tile import RegisterTiled
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import SPAN_LIMIT, Packing, ceil_div
from vkrt import Dispatch

_MAX_CHANNELS = 65535
_WIDE_FILTER = 9  # From this many taps in a row on, only a wide tile reuses each input enough.
_MOST_UNROLLED = 16  # Vectors of outputs. With more, a CPU does better a filter row at a time.
_STRIP_CHANNELS, _STRIP_TAPS = 256, 25  # The most of each that a workgroup of strip.comp takes.


@dataclass(frozen=True, kw_only=True)
class Depthwise(RegisterTiled):
    """A config that treats the groups as the channels of one group, and never cuts them."""

    algorithm = "depthwise"
    stem: ClassVar[str] = "depthwise"

    def shape(self, layout: WeightLayout) -> Shape:
        return Shape(self.grid, self.work, k_block=_MAX_CHANNELS)

    def grid(self, subproblem: Subproblem) -> Triple:
        return self.workgroups(subproblem), ceil_div(len(subproblem.y_channels), self.block_k), 1

    def most_step_s(self, subproblem: Subproblem) -> int:
        return super().most_step_s(subproblem) // _step_c(subproblem)

    def work(self, subproblem: Subproblem) -> float:
        outputs = subproblem.pixels * len(subproblem.y_channels)
        return 4 * outputs * subproblem.reduction_length + subproblem.traffic

    def cost(self, problem: Problem, target: Target) -> float:
        total = 0.0
        for subproblem in phases.subproblems(problem):
            width, products = self.width(subproblem), self.step_s(subproblem) * _step_c(subproblem)
            steps = self.row_steps(subproblem) * problem.c / _step_c(subproblem)
            channel = steps * (10 * self.columns(subproblem) + products * (width + 1)) + 20 * width
            per_core = math.prod(self.grid(subproblem)) * self.invocations / target.cores
            if not target.policy.serial:
                per_core = max(per_core, BUSY_INVOCATIONS)
            total += per_core * (self.thread_k * channel + 200)
        return total

    def packing(self, problem: Problem) -> Packing:
        packing = Rearrangement.of(problem, self.layout(problem))
        return packing._replace(shape=(1, problem.c, problem.groups * problem.k))

    def dispatch(self, subproblem: Subproblem, layout: WeightLayout) -> Dispatch:
        channels, joined = len(subproblem.y_channels), _joined(subproblem)
        dispatch = self._dispatch(
            joined,
            layout,
            variant(self.stem, subproblem),
            self._constants(subproblem, channels) | self._own_constants(subproblem),
            invocations=self.invocations,
            subgroup_size=self.subgroup_size,
            w_stride=subproblem.reduction_length * layout.block,
            y_vector_width=self._y_vector_width(joined, channels),
        )
        return dispatch._replace(reads={**dispatch.reads, "x": subproblem.x_span()})

    def _own_constants(self, subproblem: Subproblem) -> dict[str, float]:
        spills = self.lanes > 1 and self.thread_k * self.width(subproblem) > _MOST_UNROLLED
        one_step = self.fits_one_step(subproblem) and len(subproblem.c) == 1 and not spills
        return {
            "MULTIPLIER": len(subproblem.k),
            "STEP_C": _step_c(subproblem),
            "STEP_R": subproblem.axes[1].taps if one_step else 1,
            "OPTIONAL_X_VECTOR_WIDTH": 4 if self._loads_quads(subproblem) else 1,
        }

    def _loads_quads(self, subproblem: Subproblem) -> bool:
        """Whether an invocation's inputs at one place are an aligned vector."""
        x, channels = subproblem.x, len(subproblem.x_channels)
        in_line = x.channels_last and math.gcd(x.channels, x.alignment, channels) % 4 == 0
        own = len(subproblem.c) > 1 or len(subproblem.k) == 1
        return in_line and own and self.thread_k == 4 and self.across > 1


@dataclass(frozen=True, kw_only=True)
class Strip(Depthwise):
    """A tile of pixels that goes through many channels: the host's side of strip.comp."""

    stem = "strip"

    def __str__(self) -> str:
        return f"strip of {self.thread_p} on {self.lanes} lanes"

    def layout(self, problem: Problem) -> WeightLayout:
        """The packing fills the block's second half with zeros."""
        return WeightLayout(2 * problem.groups)

    def grid(self, subproblem: Subproblem) -> Triple:
        parts = ceil_div(len(subproblem.y_channels), _STRIP_CHANNELS)
        return self.tile_count(subproblem), parts, 1

    def swaps_grid(self, subproblem: Subproblem) -> bool:
        return True

    def takes(self, problem: Problem) -> bool:
        return _reads_words(problem)

    def most_step_s(self, subproblem: Subproblem) -> int:
        return _STRIP_TAPS

    def _own_constants(self, subproblem: Subproblem) -> dict[str, float]:
        return {
            "CHANNELS": _STRIP_CHANNELS,
            "STEP_R": subproblem.axes[1].taps,
            "RAGGED_K": False,
            "STORES_WORDS": _joined(subproblem).is_in_words(subproblem.fused.y),
        }


def _joined(subproblem: Subproblem) -> Subproblem:
    channels, c = len(subproblem.y_channels), len(subproblem.c)
    return subproblem._replace(groups=range(1), k=range(channels), shape=(1, c, channels))


def _reads_words(problem: Problem) -> bool:
    """Whether x has floats, or bytes of which four channels fill a word."""
    return problem.x_size > 1 or math.gcd(problem.groups, *problem.x_slice) % 4 == 0


def _step_c(subproblem: Subproblem) -> int:
    return min(len(subproblem.c), 4)


def _has_small_groups(problem: Problem, target: Target) -> bool:
    """Whether the groups are small, as in ResNeXt. Neighbouring invocations then read neighbouring
    groups.
    """
    in_quads = problem.c in (4, 8) and problem.k in (4, 8) and problem.x_channels_last
    return in_quads and problem.groups >= 4 and not target.policy.serial


def suits(problem: Problem, target: Target) -> bool:
    few = (problem.groups > 1 and problem.k < 8) or _has_small_groups(problem, target)
    return few and refusal(problem, target) is None


def refusal(problem: Problem, target: Target) -> str | None:
    if problem.c != 1 and not _has_small_groups(problem, target):
        return (
            "it needs one input channel in each group, or on a GPU with channels last four or more "
            f"groups of 4 or 8. These have {problem.c}"
        )
    image_bytes = 4 * max(problem.x_count, problem.y_count) // max(problem.batch, 1)
    if (
        problem.c * problem.taps > max_reduction(target.info)
        or problem.groups * problem.k > _MAX_CHANNELS
        or image_bytes > SPAN_LIMIT
    ):
        return "the filter, the channels or one image are too large for it"
    return None


def configs(problem: Problem, target: Target) -> list[Depthwise]:
    found = (
        Depthwise(lanes=target.lanes, across=across, thread_k=k, thread_p=p)
        for across, k, p in _tiles(problem, target)
    )
    return [*_strips(problem, target), *ranked(found, problem, target)]


def _strips(problem: Problem, target: Target) -> list[Strip]:
    in_vectors = problem.x_channels_last and problem.k == 1 and 1 < target.lanes <= problem.groups
    in_vectors = in_vectors and _reads_words(problem)
    unrolls = problem.filter[0] == 1 and problem.taps <= _STRIP_TAPS
    return [Strip(lanes=target.lanes, thread_k=1, thread_p=7)] if in_vectors and unrolls else []


def _tiles(problem: Problem, target: Target) -> list[Triple]:
    """Invocations across the channels, and each one's channels and pixels. Ties go to the first."""
    if target.lanes > 1:
        return [(1, 1, 7), (1, 1, 14), (1, 2, 7), (1, 2, 14)]
    if target.policy.serial:
        return [(1, 4, 2), (1, 4, 1)] if problem.x_channels_last else [(1, 1, 4), (1, 1, 2)]
    if problem.x_channels_last:
        widths = (target.policy.wide_pixels,) if problem.filter[2] >= _WIDE_FILTER else (4, 2, 1)
        return [(across, 4, pixels) for across in (16, 8, 4) for pixels in widths]
    return [(1, 1, 4), (1, 1, 2), (4, 1, 4), (4, 1, 2)]  # A small plane cannot fill a workgroup.
