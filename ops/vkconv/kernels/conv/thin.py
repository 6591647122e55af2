"""From many channels to a few, with the lanes across an x that has its channels last."""

import math
from dataclasses import dataclass

from vkconv.kernels.matmul import phases
from vkconv.kernels.matmul.base import BUSY_INVOCATIONS, variant
from vkconv.kernels.matmul.divide import Shape, max_reduction
from vkconv.kernels.matmul.packing import WeightLayout
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.register_tile import RegisterTiled
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div
from vkrt import Dispatch

MOST_K = 4


@dataclass(frozen=True, kw_only=True)
class Thin(RegisterTiled):
    """`thread_k` is all the output channels of a group, and `across` invocations share the sum."""

    one_address: bool

    algorithm = "thin"

    def __str__(self) -> str:
        return f"thin {self.thread_p} on {self.across} lanes"

    def layout(self, problem: Problem) -> WeightLayout:
        return WeightLayout(1, chunk=problem.c)

    def shape(self, layout: WeightLayout) -> Shape:
        return super().shape(layout)._replace(k_block=MOST_K)

    def most_step_s(self, subproblem: Subproblem) -> int:
        return 4

    def grid(self, subproblem: Subproblem) -> Triple:
        return self.workgroups(subproblem), 1, len(subproblem.groups)

    def work(self, subproblem: Subproblem) -> float:
        invocations = math.prod(self.grid(subproblem)) * self.invocations
        return 2 * invocations * self._invocation_cost(subproblem) + subproblem.traffic

    def cost(self, problem: Problem, target: Target) -> float:
        total = 0.0
        for part in phases.subproblems(problem):
            per_core = math.prod(self.grid(part)) * self.invocations / target.cores
            total += max(per_core, BUSY_INVOCATIONS) * self._invocation_cost(part)
        return total

    def dispatch(self, subproblem: Subproblem, layout: WeightLayout) -> Dispatch:
        constants = self._constants(subproblem, self.block_k) | {
            "STEP_R": 1,
            "OPTIONAL_X_VECTOR_WIDTH": 4 if subproblem.x_vector_width(4) == 4 else 1,
            "OPTIONAL_ONE_ADDRESS": self.one_address,
            "RAGGED": len(subproblem.c) % (4 * self.across) != 0,
        }
        return self._dispatch(
            subproblem,
            layout,
            variant("thin", subproblem),
            constants,
            invocations=self.invocations,
            subgroup_size=0,
            w_stride=subproblem.filter_length,
            y_vector_width=1,
        )

    def _invocation_cost(self, subproblem: Subproblem) -> float:
        sums = self.thread_k * self.width(subproblem)
        steps = ceil_div(len(subproblem.c), 4 * self.across) * subproblem.taps
        return steps * 4 * sums + 6 * sums + 200


def refusal(problem: Problem, target: Target) -> str | None:
    if problem.is_exact:
        return "it takes only floats"
    if problem.k > MOST_K or problem.c % 4 or not problem.x_channels_last:
        return (
            f"it takes up to {MOST_K} output channels in a group, from a multiple of 4 that come "
            "last in x"
        )
    if not 0 < problem.c * problem.taps <= max_reduction(target.info):
        return f"it takes sums of up to {max_reduction(target.info):,} terms"
    return None


def configs(problem: Problem, target: Target) -> list[Thin]:
    """The configs with the most lanes that have channels to read come first, since they read the
    longest runs of memory.
    """
    enough = [across for across in (16, 8, 4) if across == 4 or 2 * across < problem.c]
    return [
        Thin(lanes=1, thread_k=problem.k, thread_p=8, across=across, one_address=target.one_address)
        for across in enough
    ]
