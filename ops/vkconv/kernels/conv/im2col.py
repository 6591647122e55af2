"""The stored patch matrix and then a GEMM: the baseline for the direct kernels' speed and memory.

The GEMM is the device's best direct kernel, on a 1×1 problem.
"""

from dataclasses import dataclass

from vkconv.kernels.matmul import direct, finish, phases
from vkconv.kernels.matmul.base import Config, Direct, pointwise
from vkconv.kernels.matmul.divide import Shape, divide
from vkconv.kernels.matmul.fused import Fused
from vkconv.kernels.matmul.packing import Rearrangement, WeightLayout
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.subproblem import Axis, Image, Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import SPAN_LIMIT, Packing, Schedule, ceil_div, round_up, shader
from vkrt import DeviceInfo, Dispatch

_INVOCATIONS = 64


@dataclass(frozen=True)
class Im2col(Config):
    multiply: Direct

    algorithm = "im2col"

    def __str__(self) -> str:
        return f"im2col + {self.multiply}"

    @property
    def rounds(self) -> bool:
        return self.multiply.rounds

    def cost(self, problem: Problem, target: Target) -> float:
        product = _product(problem, self._layout(problem).vector)
        traffic = 2 * product.x_count * product.x_size * target.byte_cost / target.cores
        return self.multiply.cost(product, target) + traffic

    def packing(self, problem: Problem) -> Packing:
        return Rearrangement.of(problem, self._layout(problem))

    def schedule(self, problem: Problem, info: DeviceInfo) -> Schedule:
        """The whole matrix is stored at once, unless it is larger than the device can hold."""
        layout = self._layout(problem)
        product, patches = self.multiply.shape(layout), _Patches(layout)
        banding = product._replace(
            grid=lambda band: (min(band.pixels, 65535), 1, 1),
            work=patches.nbytes,
            budget=min(SPAN_LIMIT, info.max_allocation, info.memory // 4),
        )
        subproblems = phases.subproblems(problem, layout.vector)
        bands = [band for subproblem in subproblems for band in divide(subproblem, banding, info)]
        dispatches: list[Dispatch] = []
        for band in bands:
            storing, multiplying = patches.stages(band)
            uncut = Shape(patches.grid, lambda part: part.traffic, k_block=len(storing.k))
            dispatches += map(patches.store, divide(storing, uncut, info))
            parts = divide(multiplying.flattened(), product, info)
            dispatches += (self.multiply.dispatch(part, layout) for part in parts)
        workspaces = {"patches": max(map(patches.nbytes, bands), default=0)}
        return finish.unreached(problem, subproblems, info) + Schedule(dispatches, workspaces)

    def _layout(self, problem: Problem) -> WeightLayout:
        return self.multiply.layout(problem._replace(x_channels_last=False))


def refusal(problem: Problem, target: Target) -> str | None:
    return "it takes only floats" if problem.is_exact else None


def configs(problem: Problem, target: Target) -> list[Im2col]:
    return [Im2col(config) for config in direct.configs(_product(problem, 1), target)]


def _product(problem: Problem, vector: int) -> Problem:
    length = round_up(problem.c, vector) * problem.taps
    return pointwise(problem, length)._replace(x_channels_last=vector > 1)


@dataclass(frozen=True)
class _Patches:
    """The patch matrix that suits a layout of the weights.

    If the kernel loads vectors along the reduction, a pixel's elements are contiguous. Otherwise
    the elements of one reduction index are.
    """

    layout: WeightLayout

    @property
    def reduction_last(self) -> bool:
        return self.layout.vector > 1

    @property
    def spread(self) -> tuple[int, int]:
        """The invocations that share a pixel, and the reduction indices of each."""
        return (8, 8) if self.reduction_last else (1, 16)

    def nbytes(self, band: Subproblem) -> int:
        return band.pixels * len(band.groups) * self.layout.reduction_length(band) * band.y.itemsize

    def stages(self, band: Subproblem) -> tuple[Subproblem, Subproblem]:
        """The subproblem that writes a band's patches, and the 1×1 subproblem that reads them."""
        (groups, c, k), length = band.shape, self.layout.reduction_length(band)
        depth, height, width = band.extent
        patches = Image(
            "patches",
            channels=len(band.groups) * length,
            size=(depth, height, width),
            channels_last=self.reduction_last,
            itemsize=band.y.itemsize,
            first_image=band.images.start,
            first_channel=band.groups.start * length,
        )
        storing = band._replace(
            y=patches,
            fused=Fused(),
            k=range(length),
            shape=(groups, c, length),
            axes=tuple(axis._replace(outputs=range(len(axis.outputs))) for axis in band.axes),
            opens=True,
            closes=True,
        )
        multiplying = band._replace(
            x=patches,
            c=range(length),
            shape=(groups, length, k),
            axes=tuple(Axis(axis.outputs) for axis in band.axes),
            padding_mode="zeros",
        )
        return storing, multiplying

    def grid(self, subproblem: Subproblem) -> Triple:
        across, length = self.spread
        pixel_blocks = ceil_div(subproblem.pixels * across, _INVOCATIONS)
        return pixel_blocks, ceil_div(len(subproblem.k), across * length), len(subproblem.groups)

    def store(self, subproblem: Subproblem) -> Dispatch:
        across, length = self.spread
        constants = {"ACROSS": across, "INDICES": length, "CHUNK": self.layout.chunk}
        return Dispatch(
            shader=shader("im2col", half=subproblem.y.itemsize == 2),
            constants=subproblem.constants() | constants,
            invocations=_INVOCATIONS,
            arguments=subproblem.arguments(),
            reads={"x": subproblem.x_span()},
            writes={"y": subproblem.y_span()},
            grid=self.grid(subproblem),
            work=subproblem.traffic,
        )
