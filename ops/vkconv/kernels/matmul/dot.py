"""The float16 form of `gemm`, for devices that have packed dot products."""

from collections.abc import Iterator
from dataclasses import dataclass

from vkconv.kernels.matmul import quads
from vkconv.kernels.matmul.half_tiles import VECTOR_BYTES, HalfTiled
from vkconv.kernels.matmul.packing import WeightLayout
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import shader
from vkrt import Dispatch


@dataclass(frozen=True, kw_only=True)
class Dot(quads.InQuads, HalfTiled):
    skew_rows = 4

    def __str__(self) -> str:
        return f"gemm {self.tiles} dot"

    @property
    def multiply_cost(self) -> float:
        return (1 + 1.5 / self.thread_k + 1.5 / self.thread_p) / 2

    def shared_bytes(self, problem: Problem) -> int:
        return VECTOR_BYTES * self.tile_vectors

    def dispatch(self, subproblem: Subproblem, layout: WeightLayout) -> Dispatch:
        return self._dispatch(
            subproblem,
            layout,
            shader("dot", bytes=subproblem.fused.stores_bytes),
            self._tile_constants(subproblem, layout),
            invocations=self.invocations,
            subgroup_size=self.subgroup_size,
            w_stride=layout.block,
            y_vector_width=subproblem.y_vector_width(across_rows=True),
        )


def candidates(problem: Problem, target: Target) -> Iterator[Dot]:
    if target.info.packed_dot and problem.takes_float16:
        for tile in target.policy.tiles:
            # The same bytes hold twice the reduction.
            yield Dot(**quads.fields(tile._replace(t=2 * tile.t), target))
