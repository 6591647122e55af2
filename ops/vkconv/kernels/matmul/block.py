"""What the kernels that go through shared memory have in common: the host's side of block.glsl."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

from vkconv.kernels.matmul import phases
from vkconv.kernels.matmul.base import BUSY_INVOCATIONS, L2_BYTE_COST, LINE_BYTES, Direct
from vkconv.kernels.matmul.divide import Shape
from vkconv.kernels.matmul.packing import WeightLayout
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div, round_up

# Costs in multiply-adds.
_BARRIER_COST = 24  # A barrier, for each invocation.
_GATHER_COST = 6  # Finding and masking one load of x.

# A grid with fewer blocks than there are cores has to promise this much more than one that is full.
_IDLE_CORE_PENALTY = 1.25
_PARTIAL_LINE_PENALTY = 1.25

_BAND = 8  # The same as BAND in block.glsl.
_LEAST_GRID_LIMIT = 65535


@dataclass(frozen=True, kw_only=True)
class Blocked(Direct):
    block_k: int
    block_p: int
    block_t: int
    subgroup_k: int
    subgroup_p: int
    invocations: int
    subgroup_size: int
    """The pinned size, or 0."""
    one_address: bool
    stages: int = 1
    """Copies of the tiles in shared memory. With two, a step has one barrier and not two."""

    vector: ClassVar[int]
    """The kernel reduces over input channels in multiples of this."""
    operand_size: ClassVar[int]
    """The bytes of a packed weight, and of an element of x in shared memory."""

    @property
    def tiles(self) -> str:
        return f"{self.block_k}x{self.block_p}x{self.block_t}/{self.subgroup_k}x{self.subgroup_p}"

    @property
    @abstractmethod
    def multiply_cost(self) -> float:
        """What one multiply-add costs in this config, counting its reads of shared memory."""

    @abstractmethod
    def usual_vector_width(self, problem: Problem) -> int:
        """The elements in one load of x, if the subproblem is the whole problem."""

    @abstractmethod
    def shared_bytes(self, problem: Problem) -> int: ...

    @property
    def has_prologue(self) -> bool:
        return True

    def shape(self, layout: WeightLayout) -> Shape:
        return Shape(self.grid, self.work, k_block=4, chunk=layout.chunk)

    def grid(self, subproblem: Subproblem) -> Triple:
        k_blocks = ceil_div(len(subproblem.k), self.block_k)
        return ceil_div(subproblem.pixels, self.block_p), k_blocks, len(subproblem.groups)

    def swaps_grid(self, subproblem: Subproblem) -> bool:
        pixel_blocks, k_blocks, _ = self.grid(subproblem)
        return k_blocks <= _BAND and pixel_blocks <= _LEAST_GRID_LIMIT

    def work(self, subproblem: Subproblem) -> float:
        block = self.block_k * self.block_p * self._stepped_length(subproblem)
        return 2 * math.prod(self.grid(subproblem)) * block + subproblem.traffic

    def cost(self, problem: Problem, target: Target) -> float:
        """Padding counts as work. The busiest core sets the time of the arithmetic, but all cores
        share the L2 cache.
        """
        k, p = self.block_k, self.block_p
        own = k * p * self.multiply_cost + _GATHER_COST * p / self.usual_vector_width(problem)
        own += 2 / self.stages * _BARRIER_COST * self.invocations / self.block_t
        # A step that takes less than half a line of each pixel counts on L1 to keep the rest.
        is_partial = problem.x_channels_last and self.block_t * problem.x_size < LINE_BYTES // 2
        x_bytes = problem.x_size * p * (_PARTIAL_LINE_PENALTY if is_partial else 1)
        fetching = L2_BYTE_COST * (self.operand_size * k + x_bytes)
        total = 0.0
        for subproblem in phases.subproblems(problem):
            waves = math.prod(self.grid(subproblem)) / target.cores
            idle = max(1.0, BUSY_INVOCATIONS / (math.ceil(waves) * self.invocations)) ** 0.7
            per_index = idle * (math.ceil(waves) * own + max(waves, 1) * fetching)
            length = self._stepped_length(subproblem) + 16  # And the prologue and epilogue.
            total += per_index * length * (_IDLE_CORE_PENALTY if waves < 1 else 1)
        return total

    def _stepped_length(self, subproblem: Subproblem) -> int:
        return round_up(round_up(len(subproblem.c), self.vector) * subproblem.taps, self.block_t)

    def multiplying_constants(self) -> dict[str, float]:
        """The constants of the main loop and its products, which a weight gradient has too."""
        return {
            "BLOCK_K": self.block_k,
            "BLOCK_P": self.block_p,
            "BLOCK_T": self.block_t,
            "SUBGROUP_K": self.subgroup_k,
            "SUBGROUP_P": self.subgroup_p,
            "STAGES": self.stages,
            "INVOCATIONS": self.invocations,
            "OPTIONAL_ONE_ADDRESS": self.one_address,
            "ONE_BAND": False,
            "WHOLE_BLOCKS": False,
        }

    def _constants(
        self, subproblem: Subproblem, layout: WeightLayout, x_vector_width: int
    ) -> dict[str, float]:
        # A partial sum in y must be added to only once, so there blocks cannot overlap.
        may_overlap = subproblem.opens and subproblem.pixels >= self.block_p
        return self.multiplying_constants() | {
            "ONE_BAND": self.swaps_grid(subproblem),
            "WHOLE_BLOCKS": may_overlap and len(subproblem.k) % self.block_k == 0,
            "CHUNK": layout.chunk,
            "FLAT": subproblem.flat_row >= min(self.block_p, subproblem.pixels),
            "ONE_ROW": subproblem.flat_row == subproblem.pixels,
            "X_VECTOR_WIDTH": x_vector_width,
            "RAGGED_STEP": layout.reduction_length(subproblem) % self.block_t != 0,
        }


BlockedT = TypeVar("BlockedT", bound=Blocked)


def fitting(configs: Iterable[BlockedT], problem: Problem, target: Target) -> Iterator[BlockedT]:
    """The configs that the device can run, with two stages where the policy has room for them."""
    info = target.info
    for config in configs:
        doubled = replace(config, stages=2)
        if config.invocations > info.max_invocations:
            continue
        if doubled.shared_bytes(problem) <= target.shared:
            yield doubled
        elif config.shared_bytes(problem) <= info.max_shared_memory:
            yield config
