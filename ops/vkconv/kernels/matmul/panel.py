"""Register tiles whose sums stay in a CPU's vector registers: the host's side of panel.comp."""

import math
from dataclasses import dataclass

from vkconv.kernels.matmul import phases
from vkconv.kernels.matmul.base import Direct, ranked, variant
from vkconv.kernels.matmul.packing import WeightLayout
from vkconv.kernels.matmul.problem import FEW_PIXELS, Problem, Triple
from vkconv.kernels.matmul.register_tile import has_cached_weights
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div
from vkrt import Dispatch

_STEP_CHANNELS = 32  # A longer step gains little, and takes much longer to compile.
_LEAST_CHANNELS = 12  # With fewer, `Register` is faster, since its steps have several taps.

# In multiply-adds of whole vectors, as timed on an Ice Lake Xeon.
_CARRY_COST, _STEP_COST, _STORE_COST, _TILE_COST = 3, 40, 22, 250


@dataclass(frozen=True, kw_only=True)
class Panel(Direct):
    lanes: int
    thread_k: int
    thread_p: int

    algorithm = "register"

    def __str__(self) -> str:
        return f"panel {self.block_k}x{self.thread_p} on {self.lanes} lanes"

    @property
    def block_k(self) -> int:
        return self.lanes * self.thread_k

    @property
    def has_prologue(self) -> bool:
        return True

    @property
    def on_lanes(self) -> bool:
        return True

    def layout(self, problem: Problem) -> WeightLayout:
        return WeightLayout(
            self.block_k, itemsize=1 if problem.streams_bytes and self.thread_k == 4 else 4
        )

    def width(self, subproblem: Subproblem) -> int:
        """The pixels of a tile."""
        return min(self.thread_p, subproblem.pixels)

    def grid(self, subproblem: Subproblem) -> Triple:
        return (
            ceil_div(subproblem.pixels, self.thread_p),
            ceil_div(len(subproblem.k), self.block_k),
            len(subproblem.groups),
        )

    def swaps_grid(self, subproblem: Subproblem) -> bool:
        return has_cached_weights(subproblem)

    def work(self, subproblem: Subproblem) -> float:
        outputs = math.prod(self.grid(subproblem)) * self.block_k * self.width(subproblem)
        return 2 * outputs * subproblem.reduction_length + subproblem.traffic

    def cost(self, problem: Problem, target: Target) -> float:
        return sum(self._cost(subproblem, target) for subproblem in phases.subproblems(problem))

    def _cost(self, subproblem: Subproblem, target: Target) -> float:
        step_c, width = _step_c(len(subproblem.c)), self.width(subproblem)
        sums, loads = self.thread_k * width, self.thread_k + width
        step = step_c * (sums + loads / 8) + _CARRY_COST * sums + _STEP_COST
        steps = ceil_div(len(subproblem.c), step_c) * subproblem.taps
        tile = steps * step + _STORE_COST * sums + _TILE_COST
        return tile * self.lanes * ceil_div(math.prod(self.grid(subproblem)), target.cores)

    def dispatch(self, subproblem: Subproblem, layout: WeightLayout) -> Dispatch:
        step_c, k = _step_c(len(subproblem.c)), len(subproblem.k)
        constants = {
            "LANES": self.lanes,
            "CHANNELS_FIRST": self.swaps_grid(subproblem),
            "RAGGED_K": k < self.lanes,
            "MOVES_BACK": k >= self.lanes and k % self.block_k != 0,
            "CHANGES_LANES": k >= self.lanes and k % self.lanes != 0,
            "THREAD_K": self.thread_k,
            "THREAD_P": self.width(subproblem),
            "STEP_C": step_c,
            "OVERLAP": -len(subproblem.c) % step_c,
            "ONE_ROW": subproblem.flat_row == subproblem.pixels,
            "STORES_WORDS": subproblem.is_in_words(subproblem.fused.y),
        }
        return self._dispatch(
            subproblem,
            layout,
            variant("panel", subproblem),
            constants,
            invocations=self.lanes,
            subgroup_size=self.lanes,
            w_stride=subproblem.filter_length * layout.block,
            y_vector_width=1,
        )


def _step_c(channels: int) -> int:
    """The length of the fewest steps that cover the channels."""
    return ceil_div(channels, ceil_div(channels, _STEP_CHANNELS))


def configs(problem: Problem, target: Target) -> list[Panel]:
    """There are none for a single vector of channels, where each load would serve one product."""
    if not 1 < target.lanes < problem.k or problem.c < _LEAST_CHANNELS:
        return []
    tiles = [(4, FEW_PIXELS)] if problem.streams_bytes else target.policy.panel_tiles
    found = (Panel(lanes=target.lanes, thread_k=k, thread_p=p) for k, p in tiles)
    return ranked(found, problem, target)
