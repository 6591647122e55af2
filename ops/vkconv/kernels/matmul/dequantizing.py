"""Many rows times quantized weights, on a GPU: the host's side of block_weights.glsl.

The kernels are those for floats. Their loader dequantizes each tile of the weights on its way to
shared memory.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from vkconv.core.blocks import CHUNK
from vkconv.kernels.matmul.base import Config, Direct
from vkconv.kernels.matmul.block import Blocked
from vkconv.kernels.matmul.divide import Shape
from vkconv.kernels.matmul.matvec import GPU_BLOCK, Matrices
from vkconv.kernels.matmul.packing import WeightLayout
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.split_k import SplitK
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import Packing, ceil_div
from vkrt import Dispatch, Span


@dataclass(frozen=True)
class Dequantizing(Direct):
    """A problem's groups are the splits of its reduction."""

    multiply: Blocked
    matrices: Matrices

    algorithm = "dequantizing"

    def __str__(self) -> str:
        return f"{self.multiply} on {self.matrices.format}"

    @property
    def rounds(self) -> bool:
        return self.multiply.rounds

    def cost(self, problem: Problem, target: Target) -> float:
        return self.multiply.cost(problem, target)

    def packing(self, problem: Problem) -> Packing:
        return self.matrices

    def layout(self, problem: Problem) -> WeightLayout:
        """It gives only the order in which x is read."""
        return self.multiply.layout(problem)

    def shape(self, layout: WeightLayout) -> Shape:
        return Shape(self.grid, self.work, self.matrices.block, max(CHUNK, layout.chunk))

    def grid(self, subproblem: Subproblem) -> Triple:
        return self.multiply.grid(subproblem)

    def work(self, subproblem: Subproblem) -> float:
        return self.multiply.work(subproblem)

    def dispatch(self, subproblem: Subproblem, layout: WeightLayout) -> Dispatch:
        plain = self.multiply.dispatch(subproblem, layout)
        return plain._replace(
            constants={**plain.constants, **self.matrices.constants()},
            arguments={**plain.arguments, "w_stride": self.matrices.c // CHUNK},
            reads={**plain.reads, "w": self._span(subproblem)},
        )

    def _span(self, subproblem: Subproblem) -> Span:
        own, (_, group_c, _) = self.matrices, subproblem.shape
        chunks, chunk_bytes = own.c // CHUNK, 4 * own.words * own.block
        blocks = range(subproblem.k.start // own.block, ceil_div(subproblem.k.stop, own.block))
        first = (subproblem.groups[0] * group_c + subproblem.c.start) // CHUNK
        count = len(subproblem.groups) * len(subproblem.c) // CHUNK
        start, reach = blocks[0] * chunks + first, (len(blocks) - 1) * chunks + count
        span = Span("w", start * chunk_bytes, reach * chunk_bytes)
        return span.touching(len(blocks) * count * chunk_bytes)


@dataclass(frozen=True)
class _SplitChunks(SplitK):
    def packing(self, problem: Problem) -> Packing:
        return self.multiply.packing(problem)


def configs(for_floats: Iterable[Config], problem: Problem, quantization: str) -> Iterator[Config]:
    """Each of these configs that can take quantized weights, in the same order."""
    matrices = Matrices(quantization, problem.k, problem.c, block=GPU_BLOCK)
    for config in for_floats:
        if isinstance(config, Blocked):
            yield Dequantizing(config, matrices)
        elif isinstance(config, SplitK) and problem.c % (CHUNK * config.splits) == 0:
            assert isinstance(config.multiply, Blocked)
            yield _SplitChunks(Dequantizing(config.multiply, matrices), config.splits)
