"""Split-K, for products with too few blocks to fill the device.

The reduction is divided into splits. Each writes its sums to a workspace, and one pass adds them in
a fixed order, so every run gives the same bits. A convolution splits its input channels, and a
weight gradient its pixels.
"""

from dataclasses import dataclass

from vkconv.kernels.matmul import direct, finish
from vkconv.kernels.matmul.base import DISPATCH_COST, Config, Direct, ranked
from vkconv.kernels.matmul.block import Blocked
from vkconv.kernels.matmul.packing import Rearrangement
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import Packing, Schedule
from vkrt import DeviceInfo

MIN_REDUCTION = 64
"""The least length of the reduction that is worth a split of its own."""

_WORKSPACE_BYTES = 64 << 20
_COUNTS = (2, 4, 8, 16, 32)  # The numbers of splits that a convolution tries.


def most_splits(outputs: int) -> int:
    """How many splits the workspace has room for."""
    return _WORKSPACE_BYTES // (4 * max(outputs, 1))


def adding_cost(splits: int, outputs: int, target: Target) -> float:
    """The cost of writing the splits' sums and adding them up."""
    traffic = 8 * splits * outputs * target.byte_cost / target.cores
    return traffic + DISPATCH_COST if splits > 1 else traffic


@dataclass(frozen=True)
class SplitK(Config):
    """Splitting the input channels is a grouped convolution, whose packed weights are the very same
    bytes.
    """

    multiply: Direct
    splits: int

    algorithm = "split"

    def __str__(self) -> str:
        return f"{self.multiply} split {self.splits}"

    @property
    def rounds(self) -> bool:
        return self.multiply.rounds

    @property
    def has_prologue(self) -> bool:
        return self.multiply.has_prologue

    def cost(self, problem: Problem, target: Target) -> float:
        multiplying = self.multiply.cost(_grouped(problem, self.splits), target)
        return multiplying + adding_cost(self.splits, problem.y_count, target)

    def takes(self, problem: Problem) -> bool:
        return _has_room(problem)

    def packing(self, problem: Problem) -> Packing:
        return Rearrangement.of(problem, self.multiply.layout(_grouped(problem, self.splits)))

    def schedule(self, problem: Problem, info: DeviceInfo) -> Schedule:
        multiplying = self.multiply.schedule(_grouped(problem, self.splits), info)
        workspace = {finish.SUMS: 4 * self.splits * problem.y_count}
        adding = Schedule([*finish.dispatches(problem, self.splits, info)], workspace)
        return multiplying.renamed(y=finish.SUMS) + adding


def refusal(problem: Problem, target: Target) -> str | None:
    if problem.groups > 1 or problem.transposed:
        return "it takes neither groups nor transposed problems"
    if not _has_room(problem) or problem.k > 65535:
        return "there are outputs enough to fill the device"
    return None


def configs(problem: Problem, target: Target) -> list[SplitK]:
    found = direct.configs(problem, target)
    algorithm = found[0].algorithm if isinstance(found[0], Blocked) else target.policy.direct
    blocked = [c for c in found if isinstance(c, Blocked) and c.algorithm == algorithm]
    splits = (
        SplitK(config, count)
        for config in blocked
        for count in _COUNTS
        if problem.c % (count * config.vector) == 0
        and problem.c // count * problem.taps >= MIN_REDUCTION
        and config.takes(_grouped(problem, count))
    )
    return ranked(splits, problem, target)


def _has_room(problem: Problem) -> bool:
    return most_splits(problem.y_count) >= max(_COUNTS)


def _grouped(problem: Problem, splits: int) -> Problem:
    return problem.accumulating._replace(groups=splits, c=problem.c // splits)
