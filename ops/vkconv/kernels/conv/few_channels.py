"""Which kernel suits a layer whose groups have too few output channels for a matrix product."""

import math

from vkconv.kernels.conv import depthwise, stencil, thin
from vkconv.kernels.matmul.base import Direct
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target

_LEAST_PLANE = 128  # Outputs. With fewer, most of a stencil's tile is idle.
_LARGE_FILTER = 64  # Taps.


def configs(problem: Problem, target: Target) -> list[Direct]:
    """Those of the best kernel, if any of them suits the problem."""
    has_shared_memory = target.policy.direct == "gemm"
    by_groups = depthwise.suits(problem, target)
    if by_groups and problem.x_channels_last and problem.groups >= 4:
        return [*depthwise.configs(problem, target)]
    if has_shared_memory and problem.c >= 8 and thin.refusal(problem, target) is None:
        return [*thin.configs(problem, target)]
    if has_shared_memory and _is_stencil(problem) and stencil.refusal(problem, target) is None:
        return [*stencil.configs(problem, target)]
    return [*depthwise.configs(problem, target)] if by_groups else []


def _is_stencil(problem: Problem) -> bool:
    """With a large filter a few more channels are fine, unless they could fill float16 vectors."""
    plane = math.prod((problem.image if problem.transposed else problem.output)[1:])
    windows_overlap = problem.taps > math.prod(problem.stride)
    is_large = problem.taps >= _LARGE_FILTER and (problem.c <= 4 or not problem.takes_float16)
    return plane >= _LEAST_PLANE and windows_overlap and problem.k <= (16 if is_large else 4)
