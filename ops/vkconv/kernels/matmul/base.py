"""What a kernel and its configs offer, and what the direct kernels have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Protocol, TypeVar

from vkconv.kernels.matmul import finish, phases
from vkconv.kernels.matmul.divide import Shape, divide
from vkconv.kernels.matmul.forms import forms_of
from vkconv.kernels.matmul.integers import BYTE_VALUES, VALUES_TABLE, zero_tables
from vkconv.kernels.matmul.packing import Rearrangement, WeightLayout
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import Packing, Schedule, shader
from vkrt import DeviceInfo, Dispatch, Span

BUSY_INVOCATIONS = 384
"""The invocations that a GPU's core needs at once to hide its latencies."""

LINE_BYTES = 128
"""The bytes of a line in a GPU's caches."""

L2_BYTE_COST = 5
"""Desktop GPUs do 3 to 8 multiply-adds in the time that their L2 cache gives a byte."""

DISPATCH_COST = 500_000
"""A barrier and a launch on a GPU, in multiply-adds: about 3 µs of a core."""


class Config(ABC):
    """One way to run a kernel. Subclasses are frozen dataclasses; `str` gives a stable name."""

    algorithm: ClassVar[str]

    @property
    def has_prologue(self) -> bool:
        """Whether its shader can run one, and has the registers for it."""
        return False

    @property
    def rounds(self) -> bool:
        """Whether it rounds float32 operands to float16."""
        return False

    def takes(self, problem: Problem) -> bool:
        """Whether it can run a problem whose sizes differ from those that it was made for."""
        return True

    @abstractmethod
    def cost(self, problem: Problem, target: Target) -> float:
        """Estimated time, as the multiply-adds that one core could do in it."""

    @abstractmethod
    def packing(self, problem: Problem) -> Packing | None:
        """The packing of the weights, or None if it reads no weights."""

    @abstractmethod
    def schedule(self, problem: Problem, info: DeviceInfo) -> Schedule:
        """The work on the operands x, w (packed) and y, and on those of the chains."""


class Kernel(Protocol):
    def refusal(self, problem: Problem, target: Target) -> str | None:
        """Why it cannot run this problem on this device, if it cannot."""

    def configs(self, problem: Problem, target: Target) -> Sequence[Config]:
        """The configs that are worth trying, from the most promising on."""


ConfigT = TypeVar("ConfigT", bound=Config)


def ranked(configs: Iterable[ConfigT], problem: Problem, target: Target) -> list[ConfigT]:
    return sorted(dict.fromkeys(configs), key=lambda config: config.cost(problem, target))


class Direct(Config):
    """A config whose every dispatch computes one subproblem, straight from x."""

    @abstractmethod
    def layout(self, problem: Problem) -> WeightLayout:
        """The layout of the weights."""

    @abstractmethod
    def grid(self, subproblem: Subproblem) -> Triple: ...

    @abstractmethod
    def work(self, subproblem: Subproblem) -> float: ...

    @abstractmethod
    def dispatch(self, subproblem: Subproblem, layout: WeightLayout) -> Dispatch: ...

    @property
    def on_lanes(self) -> bool:
        """Whether a subgroup acts as one invocation: see lanes.glsl."""
        return False

    def swaps_grid(self, subproblem: Subproblem) -> bool:
        """Whether the grid is launched with its channels on x, so that the workgroups that read the
        same pixels follow each other.
        """
        return False

    def x_span(self, subproblem: Subproblem) -> Span:
        return subproblem.x_span()

    def shape(self, layout: WeightLayout) -> Shape:
        return Shape(self.grid, self.work, k_block=layout.block, chunk=layout.chunk)

    def packing(self, problem: Problem) -> Packing:
        return Rearrangement.of(problem, self.layout(problem))

    def schedule(self, problem: Problem, info: DeviceInfo) -> Schedule:
        layout = self.layout(problem)
        subproblems = phases.subproblems(problem, layout.vector)
        parts = [
            part
            for subproblem in subproblems
            for part in divide(subproblem, self.shape(layout), info)
        ]
        dispatches = [self.dispatch(part, layout) for part in parts]
        zeros = problem.integers.packed_zero if layout.itemsize == 1 else ()
        tables = zero_tables(zeros, problem.groups * problem.k)
        if any(BYTE_VALUES in each.reads for each in dispatches):
            tables[BYTE_VALUES] = VALUES_TABLE
        return finish.unreached(problem, subproblems, info) + Schedule(dispatches, tables=tables)

    def _dispatch(
        self,
        subproblem: Subproblem,
        layout: WeightLayout,
        shader: Path,
        constants: Mapping[str, float],
        *,
        invocations: int,
        subgroup_size: int,
        w_stride: int,
        y_vector_width: int,
    ) -> Dispatch:
        forms = forms_of(subproblem, y_vector_width, layout, self.on_lanes)
        x, y, z = self.grid(subproblem)
        return Dispatch(
            shader=shader,
            constants={**subproblem.constants(), **forms.constants, **constants},
            invocations=invocations,
            arguments=subproblem.arguments() | {"w_stride": w_stride, "words": forms.words},
            reads={"x": self.x_span(subproblem), "w": layout.span(subproblem), **forms.reads},
            writes={"y": subproblem.y_span()},
            grid=(y, x, z) if self.swaps_grid(subproblem) else (x, y, z),
            work=self.work(subproblem),
            subgroup_size=subgroup_size,
        )


def variant(stem: str, subproblem: Subproblem) -> Path:
    """The shader with the stores that y takes."""
    return shader(stem, half=subproblem.y.itemsize == 2, bytes=subproblem.fused.stores_bytes)


def pointwise(problem: Problem, c: int) -> Problem:
    """The 1×1 problem with the same outputs, whose input has `c` channels a group, in planes."""
    return problem._replace(
        c=c,
        image=problem.output,
        filter=(1, 1, 1),
        stride=(1, 1, 1),
        dilation=(1, 1, 1),
        before=(0, 0, 0),
        after=(0, 0, 0),
        padding_mode="zeros",
        transposed=False,
        x_channels_last=False,
    )
