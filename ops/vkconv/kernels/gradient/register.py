"""A weight gradient in register tiles, for CPU drivers, Mali and depthwise layers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vkconv.core.view import View
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.gradient.base import GradientConfig, SplitLayout, Splits
from vkconv.kernels.matmul import phases
from vkconv.kernels.matmul.base import BUSY_INVOCATIONS
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.matmul.split_k import MIN_REDUCTION
from vkconv.kernels.matmul.subproblem import Image, Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div, even_part, shader
from vkrt import Dispatch, Span

_INVOCATIONS = 64
_MOST_STEP_S = 7

# Vectors of output channels, and accumulators. LLVM takes each sum through all of a step's pixels
# before the next, so the sums live in memory, and there can be more than there are registers.
_LANE_TILES = ((16, 128), (8, 128), (4, 96), (3, 48), (2, 32), (1, 16))

# A CPU's tiles pass over a split one after another, so its operands should stay in the cache.
_CACHED_BYTES = 512 << 10
_LEAST_CACHED = 512  # Pixels. With fewer, adding the splits costs more than the cache gains.


@dataclass(frozen=True, kw_only=True)
class RegisterGradient(GradientConfig):
    lanes: int
    thread_k: int
    accumulators: int
    """The most accumulators. A tile gets as many input channels as its taps and output channels
    leave room for.
    """
    thread_p: int
    """The most pixels in a step."""
    depthwise: bool

    @property
    def algorithm(self) -> str:  # type: ignore[override]
        return "depthwise" if self.depthwise else "register"

    def __str__(self) -> str:
        tile = f"{self.lanes * self.thread_k}x{self.accumulators // self.thread_k}"
        lanes = f" on {self.lanes} lanes" if self.lanes > 1 else ""
        return f"gradient {self.algorithm} {tile} step {self.thread_p}{lanes}"

    def cost(self, problem: Problem, target: Target) -> float:
        whole, costs = phases.subproblems(problem)[0], target.policy.register_costs
        (k, c, taps), (steps, width) = self._tile(whole), self.steps(whole)
        columns = min(width * taps, (width - 1) * whole.axes[2].stride + taps)
        inputs = k * columns * costs.weight if self.depthwise else c * columns * costs.input
        # Lanes that may pass the last channel load one by one.
        ragged = self._groups(whole)[1] % (self.lanes * k) != 0
        loads = width * k * costs.weight * (self.lanes if ragged else 1) + inputs
        step = (width + costs.carry) * k * c * taps + loads + costs.step
        storing = self.splits(whole).number * (costs.store * k * c * taps + 460)
        tiles = self._tiles(whole) * self.lanes / target.cores
        return tiles * (steps * step + storing) + self.adding_cost(whole)

    def whole(self, builder: ScheduleBuilder, problem: Problem) -> Subproblem:
        whole = super().whole(builder, problem)
        y = _channels_last(builder, whole.y, problem.batch, problem.groups * problem.k)
        if not self.depthwise:
            return whole._replace(y=y)
        x = _channels_last(builder, whole.x, problem.batch, problem.groups)
        return whole._replace(x=x, y=y)

    def sums(self, part: Subproblem) -> SplitLayout:
        shape = (len(part.groups), len(part.k), len(part.c), part.taps)
        return SplitLayout(math.prod(shape), View.dense(shape, np.dtype("f4")).strides)

    def steps(self, part: Subproblem) -> tuple[int, int]:
        row = part.extent[2]
        # A step costs about one more pixel, and two if some of its pixels can be repeats.
        widths = range(min(row, self.thread_p), 0, -1)
        width = min(widths, key=lambda n: ceil_div(row, n) * (n + 1 + (row % n > 0)))
        return part.pixels // row * ceil_div(row, width), width

    def wanted_splits(self, part: Subproblem) -> int:
        serial, cores = self.target.policy.serial, self.target.cores
        busy = 4 * (1 if self.lanes > 1 else _INVOCATIONS) if serial else 2 * BUSY_INVOCATIONS
        filling = min(ceil_div(busy * cores, self._tiles(part)), part.pixels // MIN_REDUCTION)
        cached = _CACHED_BYTES // (4 * (len(part.x_channels) + len(part.y_channels)))
        return max(filling, part.pixels // max(cached, _LEAST_CACHED)) if serial else filling

    def work(self, part: Subproblem) -> float:
        sums = self._tiles(part) * self.lanes * math.prod(self._tile(part))
        return 2 * sums * part.pixels + part.traffic

    def dispatch(self, part: Subproblem, splits: Splits, sums: Span) -> Dispatch:
        (_, thread_c, taps), (_, width), axis = self._tile(part), self.steps(part), part.axes[2]
        groups, k = self._groups(part)
        reach = (width - 1) * axis.stride + (taps - 1) * axis.dilation + 1
        constants = part.constants() | {
            "LANES": self.lanes,
            "THREAD_K": self.thread_k,
            "THREAD_C": thread_c,
            "THREAD_P": width,
            "STEP_S": taps,
            "HEAD": min(axis.before, reach),
            "TAIL": min(axis.after, reach),
            "MULTIPLIER": len(part.k) if self.depthwise else 0,
            "GROUPS": groups,
            "RAGGED_K": k % (self.lanes * self.thread_k) != 0,
            "RAGGED_P": part.extent[2] % width != 0,
        }
        invocations = self.lanes if self.lanes > 1 else _INVOCATIONS
        workgroups = ceil_div(self._tiles(part) * splits.number * self.lanes, invocations)
        rows = ceil_div(workgroups, self.target.info.max_workgroups[0])
        return Dispatch(
            shader=shader("gradient_register"),
            constants=constants,
            invocations=invocations,
            arguments=part.arguments() | {"K": k, "w_stride": splits.steps},
            reads={"x": part.x_span(), "y": part.y_span()},
            writes={"w": sums},
            grid=(ceil_div(workgroups, rows), rows, 1),
            work=self.work(part),
            subgroup_size=self.lanes if self.lanes > 1 else 0,
        )

    def _groups(self, part: Subproblem) -> tuple[int, int]:
        """The groups and the output channels of each, as the shader sees them."""
        return (1, len(part.y_channels)) if self.depthwise else (len(part.groups), len(part.k))

    def _tile(self, part: Subproblem) -> tuple[int, int, int]:
        """A tile's output channels, input channels and taps."""
        room, row = self.accumulators // self.thread_k, part.axes[2].taps
        taps = even_part(row, min(room, _MOST_STEP_S))
        return self.thread_k, even_part(len(part.c), room // taps), taps

    def _tiles(self, part: Subproblem) -> int:
        """The number of tiles in one split."""
        (groups, k), (_, c, taps) = self._groups(part), self._tile(part)
        blocks = ceil_div(k, self.lanes * self.thread_k) * ceil_div(len(part.c), c)
        row = part.axes[2].taps
        return groups * blocks * part.taps // row * ceil_div(row, taps)


@dataclass(frozen=True)
class RegisterKernel:
    depthwise: bool

    def refusal(self, problem: Problem, target: Target) -> str | None:
        if self.depthwise and problem.c != 1:
            return f"it needs one input channel in each group, and these have {problem.c}"
        return None

    def configs(self, problem: Problem, target: Target) -> list[RegisterGradient]:
        found = (
            RegisterGradient(
                target=target,
                lanes=target.lanes,
                thread_k=k,
                accumulators=accumulators,
                thread_p=pixels,
                depthwise=self.depthwise,
            )
            for k, accumulators, pixels in self._tiles(target)
        )
        return sorted(found, key=lambda config: config.cost(problem, target))

    def _tiles(self, target: Target) -> Iterator[tuple[int, int, int]]:
        if target.lanes > 1:
            most, pixels = (4, 14) if self.depthwise else (16, 8)
            yield from ((k, accumulators, pixels) for k, accumulators in _LANE_TILES if k <= most)
        elif self.depthwise:
            yield 1, _MOST_STEP_S, 4
        else:
            yield from ((k, target.policy.accumulators, 4) for k in (4, 2, 1))


def _channels_last(builder: ScheduleBuilder, image: Image, batch: int, channels: int) -> Image:
    """Returns the operand if its channels are last, or else such a copy, so that neighbouring lanes
    read neighbours.
    """
    if image.channels_last:
        return image
    if (plane := math.prod(image.size)) == 1 or image.channels == 1:
        return image._replace(channels_last=True)
    planar = View.dense((batch, image.channels, plane), np.dtype(f"f{image.itemsize}"))
    copy = builder.copied(
        planar.along(1, range(channels))._replace(operand=image.operand), (0, 2, 1)
    )
    return Image(copy.operand, channels, image.size, True, copy.itemsize)
