"""What the configs of the gradient kernels share.

There are few weights and many pixels, so only split-K can fill a device. Pixels that exceed a limit
of one dispatch go in several parts, one after another, whose sums are added up.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from vkconv.core.dtypes import FLOAT32, Shape
from vkconv.core.view import View
from vkconv.ir.chain import Chain, call
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.elementwise.lower import evaluate
from vkconv.kernels.matmul import finish, phases, split_k
from vkconv.kernels.matmul.base import Config
from vkconv.kernels.matmul.divide import cut_pixels, max_reduction
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import SPAN_LIMIT, Schedule, ceil_div, round_up
from vkconv.kernels.split import split
from vkconv.kernels.strided import Walk
from vkrt import DeviceInfo, Dispatch, Span, UnsupportedError

_MOST_SPLITS = 4096


class SplitLayout(NamedTuple):
    """How one split's float32 sums lie in memory."""

    size: int
    strides: Shape
    """The strides of the groups, k, c and the taps."""


class Splits(NamedTuple):
    number: int
    steps: int
    """The steps of the kernel's loop in each split but the last."""


@dataclass(frozen=True, kw_only=True)
class GradientConfig(Config):
    target: Target = field(compare=False, repr=False)

    @abstractmethod
    def sums(self, part: Subproblem) -> SplitLayout: ...

    @abstractmethod
    def steps(self, part: Subproblem) -> tuple[int, int]:
        """The steps of the kernel's loop for all the pixels, and the pixels in one."""

    @abstractmethod
    def wanted_splits(self, part: Subproblem) -> int: ...

    @abstractmethod
    def work(self, part: Subproblem) -> float: ...

    @abstractmethod
    def dispatch(self, part: Subproblem, splits: Splits, sums: Span) -> Dispatch: ...

    def whole(self, builder: ScheduleBuilder, problem: Problem) -> Subproblem:
        """The problem on operands that the kernel can read, which may be copies."""
        return phases.subproblems(problem)[0]

    def packing(self, problem: Problem) -> None:
        return None

    def splits(self, part: Subproblem) -> Splits:
        info, (steps, _) = self.target.info, self.steps(part)
        wanted = max(self.wanted_splits(part), ceil_div(part.pixels, max_reduction(info)))
        room = split_k.most_splits(self.sums(part).size), info.max_workgroups[2] // len(part.groups)
        each = ceil_div(steps, max(1, min(wanted, _MOST_SPLITS, *room)))
        return Splits(ceil_div(steps, each), each)

    def adding_cost(self, part: Subproblem) -> float:
        return split_k.adding_cost(self.splits(part).number, self.sums(part).size, self.target)

    def schedule(self, problem: Problem, info: DeviceInfo) -> Schedule:
        builder = ScheduleBuilder(self.target, workspaces="sums")
        whole = self.whole(builder, problem)
        size, strides = self.sums(whole)
        if 4 * size > SPAN_LIMIT // 2:
            raise UnsupportedError(f"one layer's gradient can take {SPAN_LIMIT // 2:,} bytes")
        shape = (problem.groups, problem.k, problem.c, problem.taps)
        w = View.dense(shape, np.dtype(f"f{problem.w_size}"))._replace(operand="w")
        kept = tuple([stride if n > 1 else 0 for stride, n in zip(strides, shape, strict=True)])
        sums, epilogue = View(shape, kept, FLOAT32), problem.fused.epilogue
        in_place = w == sums._replace(operand="w") and size == w.size and not epilogue
        parts = list(split(whole, self._within_limits))
        if in_place:
            self._add_parts(builder, parts, "w")
            return builder.schedule
        # The last pass adds the splits, puts the weights in their order, and runs the epilogue.
        total = builder.reserve(4 * size * (count := self.splits(parts[0]).number))
        if len(parts) == 1:
            self._multiply(builder, parts[0], total)
        else:
            self._add_parts(builder, parts, total)
            count = 1
        _finish(builder, sums._replace(operand=total), size, count, w, epilogue)
        return builder.schedule

    def _within_limits(self, part: Subproblem) -> list[Subproblem]:
        info = self.target.info
        reach = ceil_div(max(part.x_span().size, part.y_span().size), SPAN_LIMIT)
        length = self.splits(part).steps * self.steps(part)[1]
        longest = round_up(max_reduction(info), self.steps(part)[1])
        count = max(ceil_div(length, longest), math.ceil(self.work(part) / info.work_budget))
        planar = not (part.x.channels_last and part.y.channels_last)
        if reach > 1 and len(part.images) == 1 and (planar or part.pixels == 1):
            raise UnsupportedError(
                f"a weight gradient takes images of up to {SPAN_LIMIT:,} bytes, or larger ones "
                "with their channels last"
            )
        return cut_pixels(part, max(reach, count))

    def _multiply(self, builder: ScheduleBuilder, part: Subproblem, operand: str) -> None:
        """Writes the sums of each split."""
        splits = self.splits(part)
        written = Span(operand, 0, 4 * splits.number * self.sums(part).size)
        builder.launch([self.dispatch(part, splits, written)])

    def _add_parts(self, builder: ScheduleBuilder, parts: Sequence[Subproblem], total: str) -> None:
        """Leaves the total as one split's sums lie."""
        size, most = self.sums(parts[0]).size, max(self.splits(part).number for part in parts)
        flat = View.dense((size,), FLOAT32)
        sums = flat._replace(operand=builder.reserve(4 * size * most) if most > 1 else "")

        def add_splits(part: Subproblem, into: View) -> View:
            count = self.splits(part).number
            self._multiply(builder, part, (sums if count > 1 else into).operand)
            if count > 1:
                _finish(builder, sums, size, count, into)
            return into

        if len(parts) == 1:
            add_splits(parts[0], flat._replace(operand=total))
            return
        # A dispatch never writes what it reads, so the running sum has two places in turn.
        own, other = builder.workspace(flat.shape), builder.workspace(flat.shape)
        turns = flat._replace(operand=total), other
        so_far = add_splits(parts[0], turns[(len(parts) - 1) % 2])
        for left, part in zip(reversed(range(len(parts) - 1)), parts[1:], strict=True):
            add_splits(part, own)
            so_far = evaluate(builder, call("add", "a", "b"), turns[left % 2], so_far, own)


def _finish(
    builder: ScheduleBuilder, sums: View, size: int, count: int, y: View, epilogue: Chain = ()
) -> None:
    """Adds `count` splits of this size, of which `sums` is the first."""
    walk = Walk.over({"x": sums, "y": y}, sums.order[::-1])
    run = walk.sizes[0] if walk.sizes and walk.strides["y"][0] == 1 else 1
    builder.launch(finish.over(walk, finish.SplitSums(count, size, run), epilogue, builder.info))
