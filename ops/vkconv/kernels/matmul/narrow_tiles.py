"""What `coopmat` and `dot` share: the host's side of narrow_operands.glsl."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from vkconv.core.dtypes import INT8
from vkconv.core.view import View
from vkconv.kernels.matmul.base import LINE_BYTES
from vkconv.kernels.matmul.block import Blocked
from vkconv.kernels.matmul.integers import W_SUMS
from vkconv.kernels.matmul.packing import Rearrangement, WeightLayout
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.schedule import SPAN_LIMIT, Schedule, round_up, shader
from vkrt import DeviceInfo, Span

VECTOR_BYTES = 16
_SHORT_STEP = 32


@dataclass(frozen=True, kw_only=True)
class NarrowTiled(Blocked):
    skew_rows: ClassVar[int]
    """The same as SKEW_ROWS in the kernel's shader."""

    vector = 8
    operand_size = 2
    rounds = True

    def layout(self, problem: Problem) -> WeightLayout:
        # A chunk is a whole cache line of a pixel or, with channels first, a step's planes. A
        # subproblem has at least one chunk, so that of a huge image is short.
        plane_bytes = math.prod(problem.image) * problem.x_size
        planes = 32 if 64 * plane_bytes < SPAN_LIMIT else self.vector
        longest = LINE_BYTES // self.operand_size if problem.x_channels_last else planes
        chunk = math.gcd(round_up(problem.c, self.vector), longest)
        return WeightLayout(round_up(problem.k, 4), chunk, self.operand_size, self.vector)

    def usual_vector_width(self, problem: Problem) -> int:
        return math.gcd(problem.c, VECTOR_BYTES // problem.x_size) if problem.x_channels_last else 1

    @property
    def tile_vectors(self) -> int:
        """The vectors that the tiles of all stages take in shared memory."""
        rows = self.block_k + self.block_p
        return self.stages * (rows * self.block_t // self.vector + rows // self.skew_rows)

    @property
    def term_bytes(self) -> int:
        """The shared memory of the zero points' terms."""
        return 0

    def _shader(self, stem: str, subproblem: Subproblem) -> Path:
        return shader(stem, bytes=subproblem.fused.stores_bytes)

    def x_span(self, subproblem: Subproblem) -> Span:
        span, beyond = subproblem.x_span(), -len(subproblem.c) % _x_vector_width(subproblem)
        return span._replace(size=span.size + beyond * subproblem.x.itemsize)

    def _tile_constants(self, subproblem: Subproblem, layout: WeightLayout) -> dict[str, float]:
        return self._constants(subproblem, layout, _x_vector_width(subproblem)) | {
            "RAGGED_C": len(subproblem.c) % self.vector != 0,
            "MOST_C": min(len(subproblem.c), self.vector),
        }


@dataclass(frozen=True, kw_only=True)
class ByteTiled(NarrowTiled):
    """The same tiles with bytes in them: see byte_vectors.glsl."""

    vector = 16
    operand_size = 1
    rounds = False

    def layout(self, problem: Problem) -> WeightLayout:
        """Weights that last bring their sums. For others, those would cost more dispatches."""
        summed = 0 if problem.repacks else round_up(problem.c, self.vector)
        return super().layout(problem)._replace(summed=summed)

    def schedule(self, problem: Problem, info: DeviceInfo) -> Schedule:
        start = Rearrangement.of(problem, self.layout(problem)).weight_bytes
        return super().schedule(problem, info).on(**{W_SUMS: View((), (), INT8, start, "w")})

    def takes(self, problem: Problem) -> bool:
        """A long step has to stay within one tap, or else each lane decodes its own index."""
        return self.block_t <= _SHORT_STEP or problem.c % self.block_t == 0

    @property
    def term_bytes(self) -> int:
        return 4 * (self.block_k + self.block_p)

    def _shader(self, stem: str, subproblem: Subproblem) -> Path:
        return shader(stem, integer=True)


def step_factors(problem: Problem) -> tuple[int, ...]:
    """How many times as many indices a step may have as in float16.

    Bytes double them where x comes in whole vectors, and the longer step stays within one tap. A
    split may have too few channels for that.
    """
    return (2, 1) if problem.is_exact and problem.x_channels_last and problem.c % 64 == 0 else (1,)


def _x_vector_width(subproblem: Subproblem) -> int:
    """The elements of x in one load. A pixel's last load may reach past the last channel, into the
    pixel's padding.
    """
    x = subproblem.x
    if not x.channels_last:
        return 1
    per_group = len(subproblem.c) if len(subproblem.groups) > 1 else 0
    sizes = (x.channels, x.alignment, subproblem.x_channels.start, per_group)
    return math.gcd(VECTOR_BYTES // x.itemsize, *sizes)
