"""Every config that the policy can choose on a device, on a small layer, for `vkconv check`."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from vkconv.core.context import Device
from vkconv.core.precision import PRECISIONS
from vkconv.kernels.conv import select
from vkconv.kernels.matmul.base import Config
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target
from vkconv.measure import benchmark, checks
from vkconv.measure.suites import Case
from vkconv.measure.trial import ConfigPlan, Trial

# Each layer reaches configs that the layers before it cannot have.
_LAYERS = (
    Case("just past the largest tiles", (2, 40, 9, 8), (136, 40, 3, 3), 1, 1),
    Case("too few channels for matrix units", (2, 12, 9, 8), (40, 12, 3, 3), 1, 1),
    Case("thin", (2, 40, 9, 8), (3, 40, 3, 3), 1, 1),
    Case("a sum for 32 splits", (1, 256, 5, 4), (20, 256, 3, 3), 1, 1),
    Case("the same, without matrix units", (1, 256, 5, 4), (4, 256, 3, 3), 1, 1),
    Case("depthwise", (2, 72, 8, 15), (72, 1, 3, 3), 1, 1, 72),
    Case("a wide depthwise filter", (1, 20, 8, 15), (20, 1, 9, 9), 1, 4, 20),
    Case("just past a stencil's tile", (2, 3, 34, 64), (1, 3, 5, 5), 1, 2),
)
_LAYERS_OF_BYTES = (
    Case("a sum for 32 splits", (1, 512, 5, 4), (20, 512, 3, 3), 1, 1),
    Case("long steps, for 32 splits", (1, 2048, 5, 4), (20, 2048, 1, 1)),
    Case("short steps, for two splits", (1, 96, 5, 4), (20, 96, 3, 3), 1, 1),
)
FORMS = (
    *(("float32", False), ("float16", True), ("float32", True), ("float16", False)),
    ("int8", True),
)
"""Each type, and whether the channels come last."""


class ConfigCheck(NamedTuple):
    problem: Problem
    config: Config

    @property
    def name(self) -> str:
        problem = self.problem
        layout = "NHWC" if problem.x_channels_last else "NCHW"
        dtype = "int8" if problem.is_exact else f"float{8 * problem.x_size}"
        return f"{self.config}, {dtype} {layout}"

    def run(self, device: Device) -> checks.Verdict:
        """A pipeline that does not build is a failure: no other config stands in here."""

        def measure() -> tuple[float, float]:
            trial = Trial(device, self.problem, fused=True)
            planned = ConfigPlan(device, trial.problem, self.config)
            return trial.check(planned)[0], trial.tolerance(planned)

        return checks.judge(measure)


def listing(target: Target) -> list[ConfigCheck]:
    """Each config once in each type and layout."""
    found: dict[str, ConfigCheck] = {}
    for check in _candidates(target):
        found.setdefault(check.name, check)
    return list(found.values())


def _candidates(target: Target) -> Iterator[ConfigCheck]:
    in_bytes = itertools.product(_LAYERS_OF_BYTES, FORMS[-1:])
    for layer, (dtype, channels_last) in (*itertools.product(_LAYERS, FORMS), *in_bytes):
        problem = benchmark.problem_of(layer, dtype, channels_last)
        # Configs that only precision="half" allows come last, and so keep the wider tolerance.
        forward = [problem._replace(precision=precision) for precision in PRECISIONS]
        for each in [problem] if problem.is_exact else [*forward, problem._replace(gradient=True)]:
            for config in select.policy_space(each, target):
                if config.algorithm != "fft":  # Its tiles are countless. Other groups check it.
                    yield ConfigCheck(each, config)
