"""Few output channels or a large filter, with a tile's inputs in shared memory (stencil.comp)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from vkconv.kernels.matmul import phases
from vkconv.kernels.matmul.base import (
    BUSY_INVOCATIONS,
    L2_BYTE_COST,
    LINE_BYTES,
    Direct,
    ranked,
    variant,
)
from vkconv.kernels.matmul.divide import Shape
from vkconv.kernels.matmul.packing import WeightLayout
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div, even_part, round_up
from vkrt import Dispatch

# Invocations in a row of the tile, the pixels of each, and the rows.
_TILES = (
    *((8, 7, 16), (4, 7, 16), (2, 7, 16), (8, 5, 16), (4, 5, 16), (4, 15, 32)),
    *((64, 5, 1), (64, 15, 1)),
)
_SHARED_FLOATS = 4096  # Every device has this much shared memory.
_MOST_LOADS = 64  # An invocation's loads in one stage. It keeps the loops within divide.py's bound.
_MOST_K = 4
_MOST_C = 8  # The channels in one stage, whose loads are in flight together.
_ACCUMULATORS = 20
_STEP_WEIGHTS = 32  # As many weights as AMD's scalar registers hold.
_UNROLLED_WEIGHTS = 50  # A filter with no more than these takes one step.

# Costs in multiply-adds.
_MOVE_COST = 6  # Moving an input or an output through shared memory.
_PLACE_COST = 18  # Finding an element's address, which a stage's channels share.
_READ_COST = 3  # Reading a weight, or a float in shared memory.
_STAGE_COST = 60
_TILE_COST = 150


class _StencilStage(NamedTuple):
    """The part of the reduction whose inputs are in shared memory at once."""

    c: int
    r: int
    s: int
    pitch: int
    """The floats from one row of the inputs to the next."""
    floats: int


@dataclass(frozen=True)
class Stencil(Direct):
    across: int
    thread_p: int
    tile_h: int
    one_address: bool
    short_steps: bool
    """Whether a step has half as many weights, since they take vector registers."""

    algorithm = "stencil"

    def __str__(self) -> str:
        return f"stencil {self.tile_h}x{self._tile_w}"

    def takes(self, problem: Problem) -> bool:
        in_registers = _thread_k(problem.k) * self.thread_p <= _ACCUMULATORS
        return in_registers and all(self._most_s(part) > 0 for part in phases.subproblems(problem))

    def layout(self, problem: Problem) -> WeightLayout:
        return WeightLayout(_thread_k(problem.k))

    def shape(self, layout: WeightLayout) -> Shape:
        return super().shape(layout)._replace(tile=(self.tile_h, self._tile_w))

    def grid(self, subproblem: Subproblem) -> Triple:
        depth, height, width = subproblem.extent
        tiles = depth * ceil_div(height, self.tile_h) * ceil_div(width, self._tile_w)
        blocks = ceil_div(len(subproblem.k), _thread_k(subproblem.shape[2]))
        return len(subproblem.images) * tiles, blocks, len(subproblem.groups)

    def work(self, subproblem: Subproblem) -> float:
        invocations = math.prod(self.grid(subproblem)) * self._invocations
        return 2 * invocations * self._invocation_cost(subproblem) + subproblem.traffic

    def cost(self, problem: Problem, target: Target) -> float:
        fetched = 0.0
        for part in phases.subproblems(problem):
            stage, stages = self._stage(part), self._stages(part) * math.prod(self.grid(part))
            # With the unused parts of its end lines.
            row = stage.pitch * part.x.itemsize + LINE_BYTES
            fetched += stages * stage.floats / stage.pitch * row
        return self.instruction_cost(problem, target) + L2_BYTE_COST * fetched / target.cores

    def instruction_cost(self, problem: Problem, target: Target) -> float:
        """The cost without the cache lines that it reads, which compares with a register tile's
        cost.
        """
        total = 0.0
        for part in phases.subproblems(problem):
            per_core = ceil_div(math.prod(self.grid(part)), target.cores) * self._invocations
            total += max(per_core, BUSY_INVOCATIONS) * self._invocation_cost(part)
        return total

    def dispatch(self, subproblem: Subproblem, layout: WeightLayout) -> Dispatch:
        stage, (_, rows, columns) = self._stage(subproblem), subproblem.axes
        weights = layout.block * rows.taps * columns.taps
        one_step = stage.r == rows.taps and stage.s == self._step_s(subproblem) == columns.taps
        constants = {
            "THREAD_K": layout.block,
            "THREAD_P": self.thread_p,
            "ACROSS": self.across,
            "TILE_H": self.tile_h,
            "STAGE_C": stage.c,
            "STAGE_R": stage.r,
            "STAGE_S": stage.s,
            "STEP_R": rows.taps if one_step and weights <= self._most(_UNROLLED_WEIGHTS) else 1,
            "STEP_S": self._step_s(subproblem),
            "PITCH": stage.pitch,
            "X_VECTOR_WIDTH": self._x_vector_width(subproblem),
            "OPTIONAL_ONE_ADDRESS": self.one_address,
            "LEAD": columns.origin % self._x_vector_width(subproblem),
        }
        return self._dispatch(
            subproblem,
            layout,
            variant("stencil", subproblem),
            constants,
            invocations=self._invocations,
            subgroup_size=0,
            w_stride=subproblem.filter_length * layout.block,
            y_vector_width=1,
        )

    @property
    def _tile_w(self) -> int:
        return self.across * self.thread_p

    @property
    def _invocations(self) -> int:
        return self.across * self.tile_h

    def _most(self, weights: int) -> int:
        return weights // 2 if self.short_steps else weights

    @property
    def _floats(self) -> int:
        return min(_SHARED_FLOATS, _MOST_LOADS * self._invocations)

    def _height(self, subproblem: Subproblem) -> int:
        """The rows of x that the tile reads for one row of the filter."""
        return (self.tile_h - 1) * subproblem.axes[1].stride + 1

    def _width(self, subproblem: Subproblem) -> int:
        """The columns that it reads for one tap, and up to 3 more that align its vectors."""
        return (self._tile_w - 1) * subproblem.axes[2].stride + 1 + 3

    def _most_s(self, subproblem: Subproblem) -> int:
        """The taps of a row whose inputs fit at once. Cutting a subproblem doesn't change that."""
        widest = self._floats // self._height(subproblem) - 2 * self.across  # Less a row's gap.
        return (widest - self._width(subproblem)) // subproblem.axes[2].dilation + 1

    def _step_s(self, subproblem: Subproblem) -> int:
        taps, fitting = subproblem.axes[2].taps, self._most_s(subproblem)
        most = self._most(_STEP_WEIGHTS) // _thread_k(subproblem.shape[2])
        # A row's last stage holds a whole step and the remaining taps, which are fewer.
        return even_part(taps, most if taps <= fitting else min(most, ceil_div(fitting, 2)))

    def _x_vector_width(self, subproblem: Subproblem) -> int:
        """4 if every stage of every tile starts at the same place in an aligned vector."""
        x, columns, step = subproblem.x, subproblem.axes[2], self._step_s(subproblem)
        in_planes = not x.channels_last or x.channels == 1
        whole_rows = len(subproblem.x_box()[2]) == x.size[2]
        zeros = subproblem.padding_mode == "zeros" or not columns.padded
        aligned = math.gcd(x.size[2], x.alignment, self.across) % 4 == 0
        stays_aligned = columns.taps < 2 * step or step % 4 == 0
        return 4 if in_planes and whole_rows and zeros and aligned and stays_aligned else 1

    def _stage(self, subproblem: Subproblem) -> _StencilStage:
        """The largest stage that fits in shared memory."""
        (_, rows, columns), step = subproblem.axes, self._step_s(subproblem)
        steps, rest = divmod(columns.taps, step)
        s = step * even_part(steps, (self._most_s(subproblem) - rest) // step)
        width = self._width(subproblem) + (s + rest - 1) * columns.dilation
        # An odd multiple of `across` puts the rows of a subgroup on different banks.
        pitch = round_up(width - self.across, 2 * self.across) + self.across
        height = self._height(subproblem)
        r = even_part(rows.taps, (self._floats // pitch - height) // rows.dilation + 1)
        plane = (height + (r - 1) * rows.dilation) * pitch
        c = even_part(len(subproblem.c), min(self._floats // plane, _MOST_C))
        return _StencilStage(c, r, s, pitch, c * plane)

    def _stages(self, subproblem: Subproblem) -> int:
        (depth, rows, columns), stage = subproblem.axes, self._stage(subproblem)
        stepped = columns.taps - columns.taps % self._step_s(subproblem)
        counts = map(ceil_div, (len(subproblem.c), rows.taps, stepped), stage[:3])
        return depth.taps * math.prod(counts)

    def _invocation_cost(self, subproblem: Subproblem) -> float:
        columns, stage = subproblem.axes[2], self._stage(subproblem)
        k, step = _thread_k(subproblem.shape[2]), self._step_s(subproblem)
        loads = stage.floats / self._invocations / self._x_vector_width(subproblem)
        reach = (self.thread_p - 1) * columns.stride + (step - 1) * columns.dilation + 1
        reads = min(reach / step, self.thread_p) + k
        return (
            self._stages(subproblem) * (loads * (_MOVE_COST + _PLACE_COST / stage.c) + _STAGE_COST)
            + subproblem.reduction_length * (k * self.thread_p + reads * _READ_COST)
            + k * self.thread_p * (_MOVE_COST + _PLACE_COST)
            + _TILE_COST
        )


def _thread_k(k: int) -> int:
    return even_part(k, _MOST_K)


def refusal(problem: Problem, target: Target) -> str | None:
    if problem.is_exact:
        return "it takes only floats"
    if not any(_fitting(problem, target)):
        return "its stride spreads a tile's inputs too far for shared memory"
    return None


def configs(problem: Problem, target: Target) -> list[Stencil]:
    return ranked(_fitting(problem, target), problem, target)


def _fitting(problem: Problem, target: Target) -> Iterator[Stencil]:
    found = (
        Stencil(*tile, target.one_address, target.policy.copies_accumulators) for tile in _TILES
    )
    return (config for config in found if config.takes(problem))
