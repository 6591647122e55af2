"""Register tiles with no shared memory, for CPU drivers, Mali and thin layers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from vkconv.kernels.matmul import panel, phases
from vkconv.kernels.matmul.base import Direct, ranked, variant
from vkconv.kernels.matmul.integers import STEP_TERMS
from vkconv.kernels.matmul.packing import WeightLayout
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.register_tile import RegisterTiled
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div
from vkrt import Dispatch

# Channels × pixels of an invocation.
_TILES = ((16, 4), (8, 7), (8, 4), (16, 1), (8, 2), (4, 4), (4, 2), (3, 4), (2, 4), (1, 4), (1, 1))

_MOST_STEP_CHANNELS = 8  # A longer step's weights spill, and its code outgrows a CPU's cache.


@dataclass(frozen=True, kw_only=True)
class Register(RegisterTiled):
    step: int
    """The multiply-adds that an invocation should do in one step of its loop."""

    algorithm = "register"

    def __str__(self) -> str:
        return f"{super().__str__()} step {self.step}"

    @property
    def has_prologue(self) -> bool:
        return True

    def layout(self, problem: Problem) -> WeightLayout:
        in_bytes = problem.streams_bytes and not self.on_lanes
        return WeightLayout(self.block_k, itemsize=1 if in_bytes else 4)

    def steps(self, subproblem: Subproblem) -> tuple[int, int]:
        """The channels and filter rows of a step."""
        c, rows = len(subproblem.c), subproblem.axes[1].taps
        room = max(1, self.step // (self.thread_k * self.thread_p * self.step_s(subproblem)))
        if subproblem.integers:
            room = min(room, STEP_TERMS // self.step_s(subproblem))
        if c * rows <= room and self.fits_one_step(subproblem):
            return c, rows
        room = min(room, _MOST_STEP_CHANNELS)
        # Take the size near the wanted one that wastes least. A step costs about a channel.
        sizes = range(min(c, room), min(c, room) // 2, -1)
        return min(sizes, key=lambda size: ceil_div(c, size) * (size + 0.25)), 1

    def grid(self, subproblem: Subproblem) -> Triple:
        return (
            self.workgroups(subproblem),
            ceil_div(len(subproblem.k), self.block_k),
            len(subproblem.groups),
        )

    def work(self, subproblem: Subproblem) -> float:
        outputs = (
            math.prod(self.grid(subproblem))
            * self.invocations
            * self.thread_k
            * self.width(subproblem)
        )
        return 2 * outputs * subproblem.reduction_length + subproblem.traffic

    def cost(self, problem: Problem, target: Target) -> float:
        return sum(self._cost(subproblem, target) for subproblem in phases.subproblems(problem))

    def _cost(self, subproblem: Subproblem, target: Target) -> float:
        costs = target.policy.register_costs
        per_input = costs.input if subproblem.x.channels_last else costs.planar_input
        (step_c, step_r), taps = self.steps(subproblem), self.step_s(subproblem)
        accumulators = self.thread_k * self.width(subproblem)
        row = taps * (accumulators + costs.weight * self.thread_k) + per_input * self.columns(
            subproblem
        )
        steps = ceil_div(len(subproblem.c), step_c) * self.row_steps(subproblem) / step_r
        tile = (
            steps * (step_c * step_r * row + costs.carry * accumulators + costs.step)
            + costs.store * accumulators
            + 460
        )
        per_core = ceil_div(math.prod(self.grid(subproblem)), target.cores) * self.invocations
        return tile * (per_core if target.policy.serial else max(per_core, 256))

    def dispatch(self, subproblem: Subproblem, layout: WeightLayout) -> Dispatch:
        step_c, step_r = self.steps(subproblem)
        steps = {"STEP_C": step_c, "STEP_R": step_r, "RAGGED": len(subproblem.c) % step_c != 0}
        return self._dispatch(
            subproblem,
            layout,
            variant("register", subproblem),
            self._constants(subproblem, len(subproblem.k)) | steps,
            invocations=self.invocations,
            subgroup_size=self.subgroup_size,
            w_stride=subproblem.filter_length * layout.block,
            y_vector_width=self._y_vector_width(subproblem, len(subproblem.k)),
        )


def refusal(problem: Problem, target: Target) -> str | None:
    return None


def configs(problem: Problem, target: Target) -> list[Direct]:
    return [*panel.configs(problem, target), *ranked(_all(problem, target), problem, target)]


def _all(problem: Problem, target: Target) -> Iterator[Register]:
    policy, lanes = target.policy, target.lanes
    lane_tiles = policy.exact_lane_tiles if problem.is_exact else policy.lane_tiles
    for k, p in lane_tiles if lanes > 1 else _TILES:
        if lanes > 1 or k * p * problem.sums_per_output <= policy.accumulators:
            yield Register(lanes=lanes, thread_k=k, thread_p=p, step=policy.step)
