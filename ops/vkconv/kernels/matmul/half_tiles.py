"""What `coopmat` and `dot` share: the host's side of half_operands.glsl."""

import math
from dataclasses import dataclass
from typing import ClassVar

from vkconv.kernels.matmul.block import Blocked
from vkconv.kernels.matmul.packing import WeightLayout
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.schedule import SPAN_LIMIT, round_up
from vkrt import Span

VECTOR_BYTES = 16


@dataclass(frozen=True, kw_only=True)
class HalfTiled(Blocked):
    skew_rows: ClassVar[int]
    """The same as SKEW_ROWS in the kernel's shader."""

    vector = 8
    operand_size = 2
    rounds = True

    def layout(self, problem: Problem) -> WeightLayout:
        # A chunk is a whole cache line of a pixel or, with channels first, a step's planes. A
        # subproblem has at least one chunk, so that of a huge image is short.
        plane_bytes = math.prod(problem.image) * problem.x_size
        longest = 64 if problem.x_channels_last else 32 if 64 * plane_bytes < SPAN_LIMIT else 8
        chunk = math.gcd(round_up(problem.c, self.vector), longest)
        return WeightLayout(round_up(problem.k, 4), chunk, self.operand_size, self.vector)

    def usual_vector_width(self, problem: Problem) -> int:
        return math.gcd(problem.c, VECTOR_BYTES // problem.x_size) if problem.x_channels_last else 1

    @property
    def tile_vectors(self) -> int:
        """The vectors that the tiles of all stages take in shared memory."""
        rows = self.block_k + self.block_p
        return self.stages * (rows * self.block_t // self.vector + rows // self.skew_rows)

    def x_span(self, subproblem: Subproblem) -> Span:
        span, beyond = subproblem.x_span(), -len(subproblem.c) % _x_vector_width(subproblem)
        return span._replace(size=span.size + beyond * subproblem.x.itemsize)

    def _tile_constants(self, subproblem: Subproblem, layout: WeightLayout) -> dict[str, float]:
        return self._constants(subproblem, layout, _x_vector_width(subproblem)) | {
            "RAGGED_C": len(subproblem.c) % self.vector != 0,
            "MOST_C": min(len(subproblem.c), self.vector),
        }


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
