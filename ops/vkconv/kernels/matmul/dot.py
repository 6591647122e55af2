"""`gemm` on float16 or on bytes, for devices that have packed dot products."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from vkconv.kernels.matmul import quads
from vkconv.kernels.matmul.narrow_tiles import VECTOR_BYTES, ByteTiled, NarrowTiled, step_factors
from vkconv.kernels.matmul.packing import WeightLayout
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkrt import Dispatch


@dataclass(frozen=True, kw_only=True)
class Dot(quads.InQuads, NarrowTiled):
    skew_rows = 4

    def __str__(self) -> str:
        return f"gemm {self.tiles} dot"

    @property
    def multiply_cost(self) -> float:
        return (1 + 1.5 / self.thread_k + 1.5 / self.thread_p) * self.operand_size / 4

    def shared_bytes(self, problem: Problem) -> int:
        return VECTOR_BYTES * self.tile_vectors + self.term_bytes

    def dispatch(self, subproblem: Subproblem, layout: WeightLayout) -> Dispatch:
        return self._dispatch(
            subproblem,
            layout,
            self._shader("dot", subproblem),
            self._tile_constants(subproblem, layout),
            invocations=self.invocations,
            subgroup_size=self.subgroup_size,
            w_stride=layout.block,
            y_vector_width=subproblem.y_vector_width(across_rows=True),
        )


@dataclass(frozen=True, kw_only=True)
class ByteDot(ByteTiled, Dot):
    mixed_signs: bool
    """Whether the device is fast only if x is unsigned."""

    def multiplying_constants(self) -> dict[str, float]:
        return super().multiplying_constants() | {"OPTIONAL_MIXED_SIGNS": self.mixed_signs}


def candidates(problem: Problem, target: Target) -> Iterator[Dot]:
    info = target.info
    for factor, tile in itertools.product(step_factors(problem), target.policy.tiles):
        step = 2 * tile.t * factor  # The same bytes hold a longer reduction.
        if problem.is_exact and info.byte_dots:
            fields = quads.fields(tile._replace(t=max(step, ByteDot.vector)), target)
            yield ByteDot(**fields, mixed_signs=info.byte_dots == "mixed")
        elif problem.takes_float16 and info.packed_dot:
            yield Dot(**quads.fields(tile._replace(t=step), target))
