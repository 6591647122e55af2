"""The gradient kernels that go through shared memory: the host's side of gradient_tiles.glsl.

Each multiplies with the tiles of a forward config: that of a matrix product of the same sizes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from vkconv.kernels.gradient.base import GradientConfig, SplitLayout, Splits
from vkconv.kernels.matmul import coopmat, gemm, phases
from vkconv.kernels.matmul.base import BUSY_INVOCATIONS, LINE_BYTES
from vkconv.kernels.matmul.block import Blocked
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.matmul.split_k import MIN_REDUCTION
from vkconv.kernels.matmul.subproblem import Image, Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div, round_up, shader
from vkrt import Dispatch, Span

_STEP_COST = 100  # Multiply-adds that an invocation spends on moving to its next pixels.


@dataclass(frozen=True, kw_only=True)
class BlockedGradient(GradientConfig):
    multiply: Blocked
    fill: int
    """How many times over the splits should fill the device."""

    @property
    def algorithm(self) -> str:  # type: ignore[override]
        return self.multiply.algorithm

    def __str__(self) -> str:
        return f"gradient {self.multiply} fill {self.fill}"

    @property
    def bundle(self) -> int:
        return 16 // self.multiply.operand_size

    def cost(self, problem: Problem, target: Target) -> float:
        whole = phases.subproblems(problem)[0]
        number, steps = self.splits(whole)
        product = _product(problem, self.bundle)
        product = product._replace(groups=problem.groups * number, c=steps * self.multiply.block_t)
        invocations = math.prod(self._blocks(whole)) * product.groups * self.multiply.invocations
        stepping = _STEP_COST * steps * invocations / target.cores
        return self.multiply.cost(product, target) + stepping + self.adding_cost(whole)

    def sums(self, part: Subproblem) -> SplitLayout:
        x, y = self._blocks(part)
        rows, columns = y * self.multiply.block_k, x * self.multiply.block_p
        strides = rows * columns, columns, 1, round_up(len(part.c), self.bundle)
        return SplitLayout(len(part.groups) * rows * columns, strides)

    def steps(self, part: Subproblem) -> tuple[int, int]:
        return ceil_div(part.pixels, self.multiply.block_t), self.multiply.block_t

    def wanted_splits(self, part: Subproblem) -> int:
        resident = max(1, BUSY_INVOCATIONS // self.multiply.invocations)
        blocks = math.prod(self._blocks(part)) * len(part.groups)
        return min(self.fill * resident * self.target.cores // blocks, part.pixels // MIN_REDUCTION)

    def work(self, part: Subproblem) -> float:
        return 2 * self.sums(part).size * part.pixels + part.traffic

    def dispatch(self, part: Subproblem, splits: Splits, sums: Span) -> Dispatch:
        multiply = self.multiply
        constants = part.constants() | multiply.multiplying_constants()
        constants |= {
            "X_VECTOR_WIDTH": self._vector_width(part.x, len(part.c)),
            "Y_VECTOR_WIDTH": self._vector_width(part.y, len(part.k)),
            "RAGGED_C": len(part.c) % self.bundle != 0,
            "RAGGED_K": len(part.k) % self.bundle != 0,
        }
        return Dispatch(
            shader=self._shader(part),
            constants=constants,
            invocations=multiply.invocations,
            arguments=part.arguments() | {"w_stride": splits.steps * multiply.block_t},
            reads={"x": part.x_span(), "y": part.y_span()},
            writes={"w": sums},
            grid=(*self._blocks(part), len(part.groups) * splits.number),
            work=self.work(part),
            subgroup_size=multiply.subgroup_size,
        )

    def _blocks(self, part: Subproblem) -> tuple[int, int]:
        columns = round_up(len(part.c), self.bundle) * part.taps
        multiply = self.multiply
        return ceil_div(columns, multiply.block_p), ceil_div(len(part.k), multiply.block_k)

    def _vector_width(self, image: Image, channels: int) -> int:
        aligned = math.gcd(self.bundle, image.channels, image.alignment, channels)
        return aligned if image.channels_last else 1

    def _shader(self, part: Subproblem) -> Path:
        if isinstance(multiply := self.multiply, gemm.Gemm):
            has_halves = 2 in (part.x.itemsize, part.y.itemsize)
            return shader("gradient_gemm", half=multiply.float16 and has_halves)
        return shader("gradient_coopmat" if self.algorithm == "coopmat" else "gradient_dot")


class GemmKernel:
    def refusal(self, problem: Problem, target: Target) -> str | None:
        most = min(target.info.max_workgroups)
        too_many = max(problem.groups, problem.k // 8, problem.c * problem.taps // 8) >= most
        return "the weights have too many blocks for one grid" if too_many else None

    def configs(self, problem: Problem, target: Target) -> list[BlockedGradient]:
        found = (
            BlockedGradient(target=target, multiply=multiply, fill=fill)
            for multiply in dict.fromkeys(self._multiplies(problem, target))
            for fill in (1, 2)
        )
        return sorted(found, key=lambda config: config.cost(problem, target))

    def _multiplies(self, problem: Problem, target: Target) -> Iterator[Blocked]:
        for config in gemm.configs(_product(problem, 4), target):
            if isinstance(config, gemm.Gemm):
                sums = config.thread_k * config.thread_p
                unroll = gemm.unroll(sums, config.block_t, plain=False, target=target)
                config = replace(config, collectives=False, unroll=unroll, only_plain=False)
            yield _stepped(config, problem, target)


class CoopmatKernel(GemmKernel):
    def refusal(self, problem: Problem, target: Target) -> str | None:
        if (problem.x_size, problem.y_size) != (2, 2):
            return "a weight gradient on matrix units needs float16 operands"
        return coopmat.refusal(_product(problem, 8), target) or super().refusal(problem, target)

    def _multiplies(self, problem: Problem, target: Target) -> Iterator[Blocked]:
        found = coopmat.configs(_product(problem, 8), target)
        if target.policy.copies_accumulators:  # Pairs of pixels take the registers of two matrices.
            found = [each for each in found if each.block_k * each.block_p <= 16 * each.invocations]
        usable = (config for config in found if 2 * config.invocations >= config.block_t)
        return (_stepped(config, problem, target) for config in usable)


def _stepped(config: Blocked, problem: Problem, target: Target) -> Blocked:
    """The config with its step chosen. With channels first, a step has a whole cache line of each
    channel, if there is room for it.
    """
    rows, longer = config.block_k + config.block_p, LINE_BYTES // config.operand_size

    def stage_bytes(step: int) -> int:
        if isinstance(config, gemm.Gemm):
            return 4 * step * (rows + 4)
        return replace(config, block_t=step, stages=1).shared_bytes(problem)

    in_registers = target.policy.subgroup >= 32 and rows <= config.invocations
    fits = in_registers and stage_bytes(longer) <= target.info.max_shared_memory
    step = longer if fits and not problem.x_channels_last else config.block_t
    return replace(config, block_t=step, stages=1 + (2 * stage_bytes(step) <= target.shared))


def _product(problem: Problem, bundle: int) -> Problem:
    """The matrix product with the gradient's sizes. Its channels are last if whole bundles can be
    loaded, which leaves registers for the sums.
    """
    columns = (1, 1, round_up(problem.c, bundle) * problem.taps)
    sizes = (problem.c, problem.k, *problem.x_slice, *problem.y_slice)
    last = problem.x_channels_last and problem.y_channels_last
    return Problem(
        batch=1,
        groups=problem.groups,
        c=problem.pixels,
        k=problem.k,
        image=columns,
        output=columns,
        x_channels_last=last and math.gcd(bundle, *sizes) == bundle,
        x_size=problem.x_size,
        w_size=problem.y_size,
    )
