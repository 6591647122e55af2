"""The implicit GEMM on matrix units, with float16 operands and float32 accumulators."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from vkconv.kernels.matmul.base import ranked
from vkconv.kernels.matmul.block import fitting
from vkconv.kernels.matmul.half_tiles import VECTOR_BYTES, HalfTiled
from vkconv.kernels.matmul.packing import Layout
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import shader
from vkrt import Dispatch

# Subgroups in a workgroup, then matrices in a subgroup, each as channels × pixels.
_ARRANGEMENTS = (
    ((2, 2), (4, 4)),
    ((2, 4), (4, 2)),
    ((2, 2), (4, 2)),
    ((2, 2), (2, 4)),
    ((2, 2), (2, 2)),
    ((1, 4), (2, 2)),
    ((2, 2), (1, 1)),
    ((1, 4), (1, 2)),
    ((1, 2), (1, 1)),
    ((1, 1), (1, 1)),
)
_MAX_FETCHES = 4  # Vectors of either operand that an invocation holds between two steps.
_PLANAR_ACCUMULATORS = 64
_LINE = 32  # Neighbours in y that a subgroup stores together: 64 bytes of float16.


@dataclass(frozen=True, kw_only=True)
class Coopmat(HalfTiled):
    matrix: Triple

    algorithm = "coopmat"
    skew_rows = 1

    def __str__(self) -> str:
        return f"coopmat {self.tiles}/{'x'.join(map(str, self.matrix))}"

    @property
    def multiply_cost(self) -> float:
        return 0.15 + 2 / self.subgroup_k + 2 / self.subgroup_p

    def shared_bytes(self, problem: Problem) -> int:
        vectors = max(self.tile_vectors, self._slab_vectors(problem.y_channels_last))
        return VECTOR_BYTES * vectors + 4 * self.block_p

    def multiplying_constants(self) -> dict[str, float]:
        own = zip(("MATRIX_K", "MATRIX_P", "MATRIX_T"), self.matrix, strict=True)
        return super().multiplying_constants() | dict(own)

    def dispatch(self, subproblem: Subproblem, layout: Layout) -> Dispatch:
        last = subproblem.y.channels_last
        constants = self._tile_constants(subproblem, layout, least=self._slab_vectors(last))
        constants |= dict(zip(("SLAB_K", "SLAB_P"), self._slab(last), strict=True))
        return self._dispatch(
            subproblem,
            layout,
            shader("coopmat"),
            constants | {"LANES": self.subgroup_size},
            invocations=self.invocations,
            subgroup_size=self.subgroup_size,
            w_stride=layout.block,
            y_vector_width=subproblem.y_vector_width(),
        )

    def _slab(self, channels_last: bool) -> tuple[int, int]:
        """The channels and pixels that a subgroup passes through shared memory at a time."""
        k, p, _ = self.matrix
        if channels_last:
            return min(self.subgroup_k, max(_LINE, k)), p
        return k, min(self.subgroup_p, max(_LINE, p))

    def _slab_vectors(self, channels_last: bool) -> int:
        k, p = self._slab(channels_last)
        lines, length = (p, k) if channels_last else (k, p)
        return self.invocations // self.subgroup_size * lines * (length // 4 + 1)


def refusal(problem: Problem, target: Target) -> str | None:
    if "coopmat" in target.switches.disabled:
        return "VKCONV_DISABLE turns it off"
    if not any(fitting(_candidates(problem, target), problem, target)):
        return f"{target.info.name} has no usable cooperative matrices with float32 accumulators"
    if not problem.takes_float16:
        return 'it rounds float32 operands to float16, which precision="half" must allow'
    return None


def configs(problem: Problem, target: Target) -> list[Coopmat]:
    return ranked(fitting(_candidates(problem, target), problem, target), problem, target)


def _candidates(problem: Problem, target: Target) -> Iterator[Coopmat]:
    info, size = target.info, target.subgroup
    # With channels first, each element of x is fetched into a register of its own.
    most = target.policy.matrix_accumulators if problem.x_channels_last else _PLANAR_ACCUMULATORS
    shapes = [shape for shape in info.matrix_shapes if set(shape) <= {8, 16, 32, 64}]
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
        vectors = max(config.block_k, config.block_p) * config.block_t // config.vector
        if (
            info.can_pin(size, config.invocations)
            and config.subgroup_k * config.subgroup_p <= most * size
            and vectors <= _MAX_FETCHES * config.invocations
        ):
            yield config
