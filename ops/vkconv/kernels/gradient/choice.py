"""Which of the gradient kernels suits a problem."""

from vkconv.kernels.gradient.blocked import CoopmatKernel, GemmKernel
from vkconv.kernels.gradient.register import RegisterKernel
from vkconv.kernels.matmul.base import Config, Kernel
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target

KERNELS: dict[str, Kernel] = {
    "gemm": GemmKernel(),
    "register": RegisterKernel(depthwise=False),
    "depthwise": RegisterKernel(depthwise=True),
    "coopmat": CoopmatKernel(),
}


def configs(problem: Problem, target: Target) -> list[Config]:
    """The configs of the best kernel, and then those of the others as fallbacks."""
    columns, policy = problem.c * problem.taps, target.policy
    is_thin = problem.k <= 4 or (problem.groups > 1 and problem.k * columns < 256)
    names = ["depthwise"] if problem.groups > 1 and problem.k < 8 else []
    last = problem.x_channels_last and problem.y_channels_last
    has_registers = not policy.copies_accumulators or (last and problem.c % 8 == problem.k % 8 == 0)
    if policy.matrices and has_registers and problem.k >= 16 and columns >= 16:
        names.append("coopmat")
    if policy.direct == "register" or is_thin:
        names += ["register"] if policy.serial else ["register", "gemm"]
    else:
        names += ["gemm", "register"]
    usable = (KERNELS[name] for name in names if not KERNELS[name].refusal(problem, target))
    return [config for kernel in usable for config in kernel.configs(problem, target)]
