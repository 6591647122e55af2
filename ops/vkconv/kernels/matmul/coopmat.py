"""The implicit GEMM on matrix units: float16 with float32 sums, or bytes with int32 sums."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vkconv.kernels.matmul.base import ranked
from vkconv.kernels.matmul.block import fitting
from vkconv.kernels.matmul.narrow_tiles import VECTOR_BYTES, ByteTiled, NarrowTiled, step_factors
from vkconv.kernels.matmul.packing import WeightLayout
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div
from vkrt import Dispatch

# Subgroups in a workgroup, then matrices in a subgroup, each as channels × pixels. Three matrices
# suit multiples of 96 channels. Seven suit planes of 7 · 2ⁿ and a vision transformer's 197 rows.
_ARRANGEMENTS = (
    ((2, 2), (4, 4)),
    ((2, 4), (4, 2)),
    ((2, 2), (4, 2)),
    ((2, 2), (2, 4)),
    ((2, 2), (3, 2)),
    ((8, 1), (1, 7)),
    ((2, 2), (2, 2)),
    ((4, 1), (2, 2)),
    ((1, 4), (2, 2)),
    ((2, 2), (2, 1)),
    ((2, 2), (1, 1)),
    ((1, 4), (1, 2)),
    ((1, 2), (1, 1)),
    ((1, 1), (1, 1)),
)
# Where the compiler copies accumulators, a subgroup has room for four matrices, so many subgroups
# share the fetches. Only whole vectors of x leave it room for a step of two matrices.
_SPREAD_LONG = (
    ((8, 4), (1, 4)),
    ((4, 4), (1, 4)),
    ((4, 4), (1, 2)),
    ((2, 4), (1, 2)),
    ((1, 4), (1, 1)),
)
_SPREAD_SHORT = (
    ((4, 4), (2, 2)),
    ((4, 4), (2, 1)),
    ((4, 4), (1, 2)),
    ((2, 4), (1, 1)),
    ((1, 4), (1, 1)),
)
_SPREAD_PROLOGUE_SUMS = 16  # With more in a lane, such a compiler has no room for a prologue.
_MAX_FETCHES = 4  # Vectors of either operand that an invocation holds between two steps.
_PLANAR_ACCUMULATORS = 64
_PRODUCT_COST = 0.175  # In float32 multiply-adds. An estimate, which no GPU has timed.
_LINE = 32  # Neighbours in y that a subgroup stores together: 64 bytes of float16.


@dataclass(frozen=True, kw_only=True)
class Coopmat(NarrowTiled):
    matrix: Triple
    """The sizes of a matrix product: M, N and the reduction."""
    pixels_first: bool
    """Whether M runs over the pixels. N runs along whichever axis is contiguous in y."""
    narrow_reads: bool
    """Whether the driver reads shared memory 8 bytes at a time, as RADV does."""
    exit_at_top: bool
    """Whether the main loop tests before each step. That saves Intel a third copy of the sums."""

    algorithm = "coopmat"
    skew_rows = 1

    def __str__(self) -> str:
        return f"coopmat {self.tiles}/{'x'.join(map(str, self.matrix))}"

    @property
    def multiply_cost(self) -> float:
        return _PRODUCT_COST + self.operand_size * (1 / self.subgroup_k + 1 / self.subgroup_p)

    @property
    def has_prologue(self) -> bool:
        sums = self.subgroup_k * self.subgroup_p // self.subgroup_size
        return not self.exit_at_top or sums <= _SPREAD_PROLOGUE_SUMS

    def shared_bytes(self, problem: Problem) -> int:
        vectors = max(self.tile_vectors, self._slab_vectors)
        return VECTOR_BYTES * vectors + 4 * self.block_p + self.term_bytes

    def multiplying_constants(self) -> dict[str, float]:
        own = dict(zip(("MATRIX_M", "MATRIX_N", "MATRIX_T"), self.matrix, strict=True))
        return (
            super().multiplying_constants()
            | own
            | {"NARROW_READS": self.narrow_reads, "OPTIONAL_EXIT_AT_TOP": self.exit_at_top}
        )

    def dispatch(self, subproblem: Subproblem, layout: WeightLayout) -> Dispatch:
        assert subproblem.y.channels_last == self.pixels_first
        run = subproblem.y_run(VECTOR_BYTES // subproblem.y.itemsize, across_rows=True)
        constants = self._tile_constants(subproblem, layout) | {
            "OPTIONAL_LEAST_SHARED": self._slab_vectors,
            "SLAB": self._slab,
            "TEAM": self._team,
            "RUN": run if run >= 4 else 1,
            "LANES": self.subgroup_size,
        }
        return self._dispatch(
            subproblem,
            layout,
            self._shader("coopmat", subproblem),
            constants,
            invocations=self.invocations,
            subgroup_size=self.subgroup_size,
            w_stride=layout.block,
            y_vector_width=subproblem.y_vector_width(across_rows=True),
        )

    @property
    def _slab(self) -> int:
        """The matrices that a subgroup passes through shared memory at a time."""
        return ceil_div(math.gcd(self._columns[0], _LINE), self.matrix[1])

    @property
    def _team(self) -> int:
        """The subgroups whose matrices together make a line."""
        own, all_columns = self._columns
        return math.gcd(all_columns, _LINE) // own if _LINE % own == 0 else 1

    @property
    def _columns(self) -> tuple[int, int]:
        """The sizes along N of a subgroup's tile and of the block."""
        if self.pixels_first:
            return self.subgroup_k, self.block_k
        return self.subgroup_p, self.block_p

    @property
    def _slab_vectors(self) -> int:
        m, n, _ = self.matrix
        return self.invocations // self.subgroup_size * self._slab * (m * n // 4 + 1)


@dataclass(frozen=True, kw_only=True)
class ByteCoopmat(ByteTiled, Coopmat):
    pass


def refusal(problem: Problem, target: Target) -> str | None:
    if "coopmat" in target.switches.disabled:
        return "VKCONV_DISABLE turns it off"
    if not any(fitting(_candidates(problem, target), problem, target)):
        sums = "int32" if problem.is_exact else "float32"
        return f"{target.info.name} has no usable cooperative matrices with {sums} accumulators"
    if not (problem.takes_float16 or problem.is_exact):
        return 'it rounds float32 operands to float16, which precision="half" must allow'
    return None


def configs(problem: Problem, target: Target) -> list[Coopmat]:
    return ranked(fitting(_candidates(problem, target), problem, target), problem, target)


def _candidates(problem: Problem, target: Target) -> Iterator[Coopmat]:
    info, size, spread = target.info, target.subgroup, target.policy.copies_accumulators
    most = target.policy.matrix_accumulators
    if not problem.x_channels_last:  # Each element of x is fetched into a register of its own.
        most = min(most, _PLANAR_ACCUMULATORS)
    kind, factors = ByteCoopmat if problem.is_exact else Coopmat, step_factors(problem)
    listed = info.byte_matrix_shapes if problem.is_exact else info.matrix_shapes
    shapes = [shape for shape in listed if set(shape) <= {8, 16, 32, 64}]
    # The device's largest shape does the most work for each load.
    largest = sorted(shapes, key=lambda shape: (shape[1], shape[0], shape[2]))[-1:]
    arrangements, longest_step = _spread(problem) if spread else (_ARRANGEMENTS, 32)
    for matrix, factor, (subgroups, own) in itertools.product(largest, factors, arrangements):
        matrix_k, matrix_p = matrix[1::-1] if problem.y_channels_last else matrix[:2]
        config = kind(
            matrix=matrix,
            pixels_first=problem.y_channels_last,
            narrow_reads=info.driver.startswith("radv"),
            exit_at_top=spread,
            block_k=subgroups[0] * own[0] * matrix_k,
            block_p=subgroups[1] * own[1] * matrix_p,
            block_t=max(factor * min(longest_step, 2 * matrix[2]), matrix[2]),
            subgroup_k=own[0] * matrix_k,
            subgroup_p=own[1] * matrix_p,
            invocations=subgroups[0] * subgroups[1] * size,
            subgroup_size=size,
            one_address=target.one_address,
        )
        vectors = max(config.block_k, config.block_p) * config.block_t // config.vector
        if (
            info.can_pin(size, config.invocations)
            and config.subgroup_k * config.subgroup_p <= most * size
            and (problem.x_channels_last or config.block_p.bit_count() == 1)
            and vectors <= _MAX_FETCHES * config.invocations
        ):
            yield config


def _spread(problem: Problem) -> tuple[Sequence[tuple[tuple[int, int], tuple[int, int]]], int]:
    """The arrangements and the longest step, where the compiler copies accumulators."""
    is_raw = problem.x_size <= 2 and problem.c * problem.x_size % VECTOR_BYTES == 0
    in_vectors = problem.x_channels_last and is_raw
    if in_vectors and problem.y_channels_last:
        return _SPREAD_LONG, 32
    # A gathered vector of bytes takes twice the registers, which the largest tile has no room for.
    return _SPREAD_SHORT[1:] if problem.is_exact else _SPREAD_SHORT, 16
