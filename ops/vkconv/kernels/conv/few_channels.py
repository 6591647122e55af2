"""Which kernel suits a layer whose groups have too few output channels for a matrix product."""

import math

from vkconv.kernels.conv import depthwise, stencil, thin
from vkconv.kernels.matmul import register
from vkconv.kernels.matmul.base import Direct
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target

_LEAST_PLANE = 128  # Outputs. With fewer, most of a stencil's tile is idle.
_LARGE_FILTER = 64  # Taps.

# A stencil reads whole lines once, which is worth this many times a register tile's instructions.
# A wide dilation or a narrow image wastes more than that.
_STENCIL_MARGIN = 1.75


def configs(problem: Problem, target: Target) -> list[Direct]:
    """The configs of the best of these kernels, if any of them suits the problem."""
    has_shared_memory = target.policy.direct == "gemm"
    by_groups = depthwise.suits(problem, target)
    if by_groups and problem.x_channels_last and problem.groups >= 4:
        return [*depthwise.configs(problem, target)]
    if has_shared_memory and problem.c >= 8 and thin.refusal(problem, target) is None:
        return [*thin.configs(problem, target)]
    is_stencil = _is_stencil(problem) and not problem.is_exact
    if has_shared_memory and is_stencil and _staging_pays(problem, target, by_groups):
        return [*stencil.configs(problem, target)]
    return [*depthwise.configs(problem, target)] if by_groups else []


def _staging_pays(problem: Problem, target: Target, by_groups: bool) -> bool:
    """Whether the stencil beats a register tile. They are compared on a batch that fills the
    device, where only their work counts.
    """
    filled = problem._replace(batch=64 * target.cores)
    rival = (depthwise if by_groups else register).configs(filled, target)[0]
    most = _STENCIL_MARGIN * rival.cost(filled, target)
    return any(c.instruction_cost(filled, target) <= most for c in stencil.configs(filled, target))


def _is_stencil(problem: Problem) -> bool:
    """Whether the problem suits the stencil. With a large filter a few more channels are fine,
    unless `gemm` or `coopmat` could read the inputs in vectors.
    """
    plane = math.prod((problem.image if problem.transposed else problem.output)[1:])
    windows_overlap = problem.taps > math.prod(problem.stride)
    in_vectors = problem.c > 4 and (problem.takes_float16 or problem.x_channels_last)
    is_large = problem.taps >= _LARGE_FILTER and not in_vectors
    return plane >= _LEAST_PLANE and windows_overlap and problem.k <= (16 if is_large else 4)
