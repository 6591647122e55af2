"""Split-K, for problems with too few blocks to fill the device.

Splitting the input channels is a grouped convolution, whose packed weights are the very same
bytes. The groups' results go to a workspace, and are then added in a fixed order.
"""

from dataclasses import dataclass

from vkconv.kernels.matmul import direct, finish
from vkconv.kernels.matmul.base import DISPATCH_COST, Config, ranked
from vkconv.kernels.matmul.block import Blocked
from vkconv.kernels.matmul.packing import Rearrangement
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import Packing, Schedule
from vkrt import DeviceInfo

_MAX_OUTPUTS = 1 << 19  # With 32 splits, a workspace of 64 MiB.
_MIN_REDUCTION = 64  # In a split.


@dataclass(frozen=True)
class SplitK(Config):
    multiply: Blocked
    splits: int

    algorithm = "split"

    def __str__(self) -> str:
        return f"{self.multiply} split {self.splits}"

    @property
    def rounds(self) -> bool:
        return self.multiply.rounds

    def cost(self, problem: Problem, target: Target) -> float:
        traffic = 8 * self.splits * problem.y_count * target.byte_cost / target.cores
        return self.multiply.cost(_grouped(problem, self.splits), target) + traffic + DISPATCH_COST

    def takes(self, problem: Problem) -> bool:
        return problem.y_count <= _MAX_OUTPUTS

    def packing(self, problem: Problem) -> Packing:
        return Rearrangement.of(problem, self.multiply.layout(_grouped(problem, self.splits)))

    def schedule(self, problem: Problem, info: DeviceInfo) -> Schedule:
        grouped = _grouped(problem, self.splits)
        multiplying = self.multiply.schedule(grouped, info).renamed(y="splits")
        workspace = Schedule([], {"splits": 4 * grouped.y_count})
        return workspace + multiplying + finish.summed(problem, "splits", self.splits)


def refusal(problem: Problem, target: Target) -> str | None:
    if problem.groups > 1 or problem.transposed:
        return "it takes neither groups nor transposed problems"
    if problem.y_count > _MAX_OUTPUTS or problem.k > 65535:
        return "there are outputs enough to fill the device"
    return None


def configs(problem: Problem, target: Target) -> list[SplitK]:
    found = direct.configs(problem, target)
    algorithm = found[0].algorithm if isinstance(found[0], Blocked) else target.policy.direct
    blocked = [c for c in found if isinstance(c, Blocked) and c.algorithm == algorithm]
    splits = (
        SplitK(config, count)
        for config in blocked
        for count in (2, 4, 8, 16, 32)
        if problem.c % (count * config.vector) == 0
        and problem.c // count * problem.taps >= _MIN_REDUCTION
        and config.takes(_grouped(problem, count))
    )
    return ranked(splits, problem, target)


def _grouped(problem: Problem, splits: int) -> Problem:
    return problem.accumulating._replace(groups=splits, c=problem.c // splits)
