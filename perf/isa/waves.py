"""How ResNet-50 at batch 1 fills a card. Kernel choice needs no driver, so neither does this.

A wave is one workgroup on each core.
"""

import math
from typing import NamedTuple

from perf.isa import layers
from perf.isa.layers import ConvCall
from vkconv import DeviceInfo
from vkconv.kernels.conv import lower, select
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import round_up
from vkconv.measure import benchmark


class Occupancy(NamedTuple):
    """How a layer fills the cores, by its multiplying dispatch with the fewest workgroups."""

    layer: ConvCall
    config: str
    workgroups: int
    cores: int

    @property
    def last_wave(self) -> float:
        """The share of the cores that have a workgroup in the last wave."""
        return ((self.workgroups - 1) % self.cores + 1) / self.cores

    @property
    def all_waves(self) -> float:
        return self.workgroups / round_up(self.workgroups, self.cores)


def resnet50(info: DeviceInfo) -> list[Occupancy]:
    chosen = [layer for layer in layers.nets() if layer.case.startswith("resnet50 n1 ")]
    return [_launch(layer, Target(info)) for layer in chosen]


def _launch(layer: ConvCall, target: Target) -> Occupancy:
    problem = benchmark.problem_of(layers.CASES[layer.case], layer.dtype, layer.layout == "NHWC")
    config = next(select.select(problem, target))
    dispatches = layers.multiplying(lower.schedule(problem, config, target.info).dispatches)
    return Occupancy(layer, str(config), min(math.prod(d.grid) for d in dispatches), target.cores)
