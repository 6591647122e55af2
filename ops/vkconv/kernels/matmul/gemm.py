"""The implicit GEMM, for GPUs."""

import math
from dataclasses import dataclass

from vkconv.kernels.matmul import dot, quads
from vkconv.kernels.matmul.base import ranked
from vkconv.kernels.matmul.block import fitting
from vkconv.kernels.matmul.packing import WeightLayout
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import GemmTile, Target
from vkconv.kernels.schedule import SPAN_LIMIT, ceil_div, round_up, shader
from vkrt import Dispatch


@dataclass(frozen=True, kw_only=True)
class Gemm(quads.InQuads):
    unroll: int
    banks: int
    collectives: bool
    float16: bool
    """Whether the device has 16-bit loads and stores."""
    only_plain: bool
    """Whether it would spill with any gather but a plain one: see `unroll`."""

    vector = 1
    operand_size = 4

    def __str__(self) -> str:
        shuffle = " shuffle" if self.collectives else ""
        rolled = " rolled" if self.unroll == 1 else ""
        return f"gemm {self.tiles}{shuffle}{rolled}"

    @property
    def multiply_cost(self) -> float:
        return 1 + 1.5 / self.thread_k + 1.5 / self.thread_p

    @property
    def has_prologue(self) -> bool:
        return not self.only_plain

    def takes(self, problem: Problem) -> bool:
        return not self.only_plain or _is_plain(problem)

    def usual_vector_width(self, problem: Problem) -> int:
        if problem.x_channels_last:
            return math.gcd(problem.c, self.block_t // self._teams, 4)
        return 1

    def layout(self, problem: Problem) -> WeightLayout:
        # One block of all channels serves every tile. A chunk of 16 keeps each step within one tap,
        # which all lanes decode at once. A subproblem cannot be cut finer than a chunk.
        plane_bytes = math.prod(problem.image) * problem.x_size
        in_reach = problem.x_channels_last or 32 * plane_bytes < SPAN_LIMIT
        chunk = math.gcd(problem.c, 16) if in_reach else 1
        return WeightLayout(round_up(problem.k, 4), chunk, 1 if problem.is_exact else 4)

    def shared_bytes(self, problem: Problem) -> int:
        tiles = 4 * self.block_t * (self.block_k + self.block_p)
        return self.stages * (tiles + 16 * self._teams * self._pad(problem.x_channels_last))

    def multiplying_constants(self) -> dict[str, float]:
        return super().multiplying_constants() | {"UNROLL": self.unroll}

    def dispatch(self, subproblem: Subproblem, layout: WeightLayout) -> Dispatch:
        x_vector_width = self._x_vector_width(subproblem, layout)
        shuffle = self.collectives and subproblem.taps > 1  # A 1×1 filter has nothing to decode.
        half = self.float16 and 2 in (subproblem.x.itemsize, subproblem.y.itemsize)
        in_bytes = subproblem.fused.stores_bytes
        constants = self._constants(subproblem, layout, x_vector_width) | {
            "PAD": self._pad(subproblem.x.channels_last),
            "SHUFFLE_LANES": self.subgroup_size if shuffle else 0,
            "X_PIXELS": self._x_pixels(subproblem, layout),
        }
        return self._dispatch(
            subproblem,
            layout,
            shader("gemm", half=half and not in_bytes, bytes=in_bytes, shuffle=shuffle),
            constants,
            invocations=self.invocations,
            subgroup_size=self.subgroup_size,
            w_stride=layout.block,
            y_vector_width=subproblem.y_vector_width(across_rows=True),
        )

    @property
    def _teams(self) -> int:
        """The invocations that gather different indices of the same pixels."""
        return self.invocations // (self.block_p // 4)

    def _pad(self, channels_last: bool) -> int:
        """The padding of the tile's rows. Only with channels last do neighbouring invocations write
        different rows.
        """
        return max(1, self.banks // 4 // self._teams) if self.banks and channels_last else 0

    def _x_vector_width(self, subproblem: Subproblem, layout: WeightLayout) -> int:
        if subproblem.x.channels_last:
            return subproblem.x_vector_width(math.gcd(4, self.block_t // self._teams, layout.chunk))
        return 4 if subproblem.x_vector_width(4) == 4 else 1

    def _x_pixels(self, subproblem: Subproblem, layout: WeightLayout) -> int:
        """The pixels that an invocation gathers. Where each index of a step has to be decoded, four
        of them share that work.
        """
        in_quads = subproblem.x.channels_last or self._x_vector_width(subproblem, layout) == 4
        one_tap = subproblem.taps == 1 or layout.chunk % self.block_t == 0
        return 4 if in_quads or not one_tap else ceil_div(self.block_p, self.invocations)


def refusal(problem: Problem, target: Target) -> str | None:
    return None


def configs(problem: Problem, target: Target) -> list[quads.InQuads]:
    tiles = [tile for tile in target.policy.tiles if _has_registers(tile, problem, target)]
    found: list[quads.InQuads] = [_configure(tile, problem, target) for tile in tiles]
    found += dot.candidates(problem, target)
    return ranked(fitting(found, problem, target), problem, target)


def unroll(accumulators: int, block_t: int, plain: bool, target: Target) -> int:
    """The reduction indices to unroll. Two copies of 32 accumulators leave registers only for a
    plain gather.
    """
    crowded = target.policy.copies_accumulators and accumulators > 16 and not plain
    return 1 if crowded else min(target.policy.unroll, block_t)


def _has_registers(tile: GemmTile, problem: Problem, target: Target) -> bool:
    """Whether it takes no more of them than the policy's largest tile does for floats."""
    most = max([each.thread_k * each.thread_p for each in target.policy.tiles])
    return tile.thread_k * tile.thread_p * problem.sums_per_output <= most


def _is_plain(problem: Problem) -> bool:
    """Whether each step lies within one tap, and no coordinate is reflected or wrapped."""
    return problem.c % 16 == 0 and problem.padding_mode == "zeros"


def _configure(tile: GemmTile, problem: Problem, target: Target) -> Gemm:
    sums = tile.thread_k * tile.thread_p * problem.sums_per_output
    own_unroll = unroll(sums, tile.t, _is_plain(problem), target)
    collectives = target.collectives and target.info.can_pin(target.subgroup, tile.invocations)
    return Gemm(
        **quads.fields(tile, target, must_pin=collectives),
        unroll=own_unroll,
        only_plain=own_unroll > unroll(sums, tile.t, plain=False, target=target),
        banks=target.policy.banks,
        collectives=collectives,
        float16=target.info.float16,
    )
