"""The implicit GEMM on matrix units, with float16 operands and float32 sums."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from vkconv.conv.kernels.base import ranked
from vkconv.conv.kernels.block import Blocked
from vkconv.conv.packing import Layout
from vkconv.conv.piece import Piece
from vkconv.conv.policy import Target
from vkconv.conv.problem import Problem, Triple
from vkconv.schedule import shader
from vkrt import Dispatch

# Subgroups in a workgroup, then matrices in a subgroup, each as channels × pixels.
_ARRANGEMENTS = (
    ((2, 4), (4, 2)),
    ((2, 2), (2, 4)),
    ((2, 2), (2, 2)),
    ((1, 4), (2, 2)),
    ((2, 2), (1, 1)),
    ((1, 4), (1, 2)),
    ((1, 2), (1, 1)),
    ((1, 1), (1, 1)),
)
_MAX_SUMS = 64  # In a lane.
_MAX_GATHERS = 8  # Quads that an invocation fetches in a step.


@dataclass(frozen=True, kw_only=True)
class Coopmat(Blocked):
    matrix: Triple

    algorithm = "coopmat"
    weight_size = 2
    rounds = True

    def __str__(self) -> str:
        tiles = f"{self.block_k}x{self.block_p}x{self.block_t}/{self.subgroup_k}x{self.subgroup_p}"
        return f"coopmat {tiles}/{'x'.join(map(str, self.matrix))}"

    @property
    def multiply_cost(self) -> float:
        return 0.15 + 2 / self.subgroup_k + 2 / self.subgroup_p

    @property
    def shared_bytes(self) -> int:
        operands = 2 * self.block_t * (self.block_k + self.block_p + 16)
        return operands + 4 * self.matrix[0] * self.block_p

    def dispatch(self, piece: Piece, layout: Layout) -> Dispatch:
        x_run, y_run = self._runs(piece, layout)
        matrix = dict(zip(("MATRIX_K", "MATRIX_P", "MATRIX_T"), self.matrix, strict=True))
        return self._dispatch(
            piece,
            layout,
            shader("coopmat"),
            self._constants(layout, x_run, shuffle=False) | matrix,
            invocations=self.invocations,
            subgroup_size=self.subgroup_size,
            w_stride=layout.block,
            y_run=y_run,
        )


def refusal(problem: Problem, target: Target) -> str | None:
    if "coopmat" in target.switches.disabled:
        return "VKCONV_DISABLE turns it off"
    if not any(_fitting(target)):
        return f"{target.info.name} has no usable cooperative matrices with float32 sums"
    if not problem.may_round and max(problem.x_size, problem.w_size) > 2:
        return 'it rounds float32 operands to float16, which precision="half" must allow'
    return None


def configs(problem: Problem, target: Target) -> list[Coopmat]:
    return ranked(_fitting(target), problem, target)


def _fitting(target: Target) -> Iterator[Coopmat]:
    info = target.info
    size = target.subgroup
    shapes = [shape for shape in info.matrix_shapes if shape[0] % 8 == shape[1] % 8 == 0]
    # Of the device's shapes, the largest does the most for each load.
    largest = sorted(shapes, key=lambda shape: (shape[1], shape[0], shape[2]))[-1:]
    for matrix, (subgroups, own) in itertools.product(largest, _ARRANGEMENTS):
        config = Coopmat(
            matrix=matrix,
            block_k=subgroups[0] * own[0] * matrix[0],
            block_p=subgroups[1] * own[1] * matrix[1],
            block_t=max(min(32, 2 * matrix[2]), matrix[2]),
            subgroup_k=own[0] * matrix[0],
            subgroup_p=own[1] * matrix[1],
            invocations=subgroups[0] * subgroups[1] * size,
            subgroup_size=size,
            one_address=target.one_address,
        )
        if (
            info.can_pin(size, config.invocations)
            and config.invocations <= info.max_invocations
            and config.shared_bytes <= info.max_shared_memory
            and config.subgroup_k * config.subgroup_p <= _MAX_SUMS * size
            and config.invocations % (config.block_p // 4) == 0
            and config.block_t % config.teams == 0
            and config.block_t // config.teams <= _MAX_GATHERS
        ):
            yield config
