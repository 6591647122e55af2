"""Which of the general direct kernels suits a problem. The composite kernels multiply with it."""

from vkconv.kernels.matmul import coopmat, gemm, register
from vkconv.kernels.matmul.base import Direct
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target


def configs(problem: Problem, target: Target) -> list[Direct]:
    """The configs of the best kernel, and then those of the others as fallbacks."""
    found: list[Direct] = []
    if _suits_matrices(problem, target):
        found += coopmat.configs(problem, target)
    if target.policy.direct == "register" or _is_thin(problem):
        found += register.configs(problem, target)
        return found if target.policy.serial else found + gemm.configs(problem, target)
    return [*found, *gemm.configs(problem, target), *register.configs(problem, target)]


def _is_thin(problem: Problem) -> bool:
    """Whether the layer reuses too little to repay shared memory: a last layer, or a first one with
    a small filter.

    A first layer with channels last does not count, since a register tile would write only a part
    of each pixel.
    """
    is_first = problem.c <= 4 and problem.c * problem.taps <= 36
    return problem.k <= 4 or (is_first and not problem.y_channels_last)


def _suits_matrices(problem: Problem, target: Target) -> bool:
    """A matrix that is a third full is still faster than the same products one by one."""
    return (
        target.policy.matrices
        and problem.k > 4
        and problem.c * problem.taps >= 16
        and coopmat.refusal(problem, target) is None
    )
