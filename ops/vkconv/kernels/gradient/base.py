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
from vkconv.ir.chain import call
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.elementwise.lower import evaluate
from vkconv.kernels.matmul import finish, phases, split_k
from vkconv.kernels.matmul.base import Config
from vkconv.kernels.matmul.divide import cut_pixels, max_reduction
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import SPAN_LIMIT, Schedule, ceil_div, round_up, span_of
from vkconv.kernels.split import split
from vkrt import DeviceInfo, Dispatch, Span, UnsupportedError

_MOST_SPLITS = 4096


class Sums(NamedTuple):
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
    def sums(self, part: Subproblem) -> Sums: ...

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
        in_place = w == View(shape, kept, FLOAT32, 0, "w") and size == math.prod(shape)
        total = View.dense((1, size), FLOAT32)
        total = total._replace(operand="w" if in_place else builder.reserve(4 * size))
        self._add_parts(builder, list(split(whole, self._within_limits)), total)
        if not in_place:
            builder.copy(View(shape, kept, FLOAT32, operand=total.operand), w)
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

    def _add_parts(
        self, builder: ScheduleBuilder, parts: Sequence[Subproblem], total: View
    ) -> None:
        pixel = (1, 1, 1)  # To the pass that adds them, the sums are the channels of one pixel.
        sums = Problem(batch=1, c=1, k=total.size, image=pixel, output=pixel, y_channels_last=True)

        def add_splits(part: Subproblem, into: View) -> None:
            if (splits := self.splits(part)).number == 1:
                builder.launch([self.dispatch(part, splits, span_of(into))])
                return
            written = Span(finish.SUMS, 0, 4 * splits.number * total.size)
            multiplying = Schedule([self.dispatch(part, splits, written)])
            builder.add(split_k.added(multiplying, splits.number, sums, builder.info, into.operand))

        if len(parts) == 1:
            add_splits(parts[0], total)
            return
        # A dispatch never writes what it reads, so the running sum has two places in turn.
        own, turns = builder.workspace(total.shape), [total, builder.workspace(total.shape)]
        add_splits(parts[0], so_far := turns[(len(parts) - 1) % 2])
        for left, part in zip(reversed(range(len(parts) - 1)), parts[1:], strict=True):
            add_splits(part, own)
            so_far = evaluate(builder, call("add", "a", "b"), turns[left % 2], so_far, own)
