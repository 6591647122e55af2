"""Choosing a config. A pure function of data, so every vendor's policy is tested without its GPU."""

from collections.abc import Iterator

from vkconv.conv.kernels import coopmat, depthwise, direct, gemm, im2col, register, split, winograd
from vkconv.conv.kernels.base import Config, Kernel
from vkconv.conv.policy import Target
from vkconv.conv.problem import Problem
from vkrt import UnsupportedError

KERNELS: dict[str, Kernel] = {
    "gemm": gemm,
    "register": register,
    "im2col": im2col,
    "depthwise": depthwise,
    "winograd": winograd,
    "coopmat": coopmat,
}
ALGORITHMS = ("auto", *KERNELS)

_MARGIN = 0.9  # A workspace must promise to save a tenth of the time.


def select(problem: Problem, target: Target, algorithm: str = "auto") -> Iterator[Config]:
    """The configs to try, the best first. The later ones serve if a pipeline fails to build."""
    if algorithm != "auto":
        if reason := KERNELS[algorithm].refusal(problem, target):
            raise UnsupportedError(f'algorithm="{algorithm}" cannot run this: {reason}. Use "auto"')
        yield from KERNELS[algorithm].configs(problem, target)
        return

    if problem.groups > 1 and problem.k < 8 and depthwise.refusal(problem, target) is None:
        yield from depthwise.configs(problem, target)
    plain = direct.configs(problem, target)
    rivals = [
        config
        for kernel in (winograd, split)
        if kernel.refusal(problem, target) is None
        for config in kernel.configs(problem, target)[:1]
    ]
    if rival := min(rivals, key=lambda config: config.cost(problem, target), default=None):
        if rival.cost(problem, target) < _MARGIN * plain[0].cost(problem, target):
            yield rival
    yield from plain
