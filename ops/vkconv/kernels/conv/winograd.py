"""Winograd's F(2×2, 3×3) and F(4×4, 3×3), which take 2.25 and 4 times fewer multiplications.

The image goes through in bands, so the workspace is bounded whatever its size.

Matrix units and packed dot products need the transformed weights and inputs as float16. That costs
F(2×2) an error of 5e-4 of a patch's largest value, which passes the bound of 2e-3 once the inputs'
mean is ten times their spread. So it is done only where the caller allows rounding, or names this
algorithm. F(4×4) would lose three times as much, and stays in float32. So do all products.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from vkconv.kernels import enums
from vkconv.kernels.matmul import direct, phases
from vkconv.kernels.matmul.base import DISPATCH_COST, Config, Direct, ranked
from vkconv.kernels.matmul.divide import Shape, divide
from vkconv.kernels.matmul.forms import Forms, forms_of
from vkconv.kernels.matmul.fused import Fused
from vkconv.kernels.matmul.packing import Rearrangement
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.subproblem import Image, Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import BYTE_COST, SPAN_LIMIT, Packing, Schedule, ceil_div, shader
from vkrt import DeviceInfo, Dispatch, Span

_CPU_WORKSPACE = 2 << 20
_WORKSPACE = 64 << 20
_MOST_WORKSPACE = 256 << 20
_WORKSPACE_PER_CORE = 2 << 20  # What gives each core of a GPU several blocks to multiply.
_MAX_CHANNELS = 2048  # Rounding errors grow with C, and the packed weights with C·K.
_INVOCATIONS = 64
_REPACKING = 4  # What a byte of transformed weights costs, in bytes that are moved in order.

# What a byte costs a CPU, relative to a byte of the scattered tiles in its cache.
_CPU_STREAMING = 0.1  # Weights are read in order.
_CPU_MISSING = 10  # A tile takes a few bytes from each of many planes, which are not in the cache.
_CPU_CACHE = 32 << 20

# In float16 the weights are multiplied by this, and the inputs divided. F(2×2) adds up four inputs,
# which then cannot overflow, and quarters some weights, which then cannot underflow.
_HALF_SCALE = 4.0


@dataclass(frozen=True)
class Transformed:
    """The packing: transform each filter, and lay the results out for the multiplying kernel."""

    side: int
    scale: float
    plain_size: int
    transposed: bool
    then: Rearrangement

    def __str__(self) -> str:
        return f"Winograd F({self.side}, 3) in {self.then}"

    @property
    def nbytes(self) -> int:
        return self.then.nbytes

    def schedule(self, info: DeviceInfo) -> Schedule:
        points, c, k = self.then.shape
        size = 4 * points * c * k
        unused = phases.whole(Problem(batch=1, c=c, k=k, image=(1, 1, 1), output=(1, 1, 1)))
        constants = unused.constants() | forms_of(unused, 1).constants
        constants |= {"LANES": 1, "ACROSS": 1, "RAGGED_K": False, "TILES_FIRST": False}
        constants |= {"CHANNELS_FIRST": False, "TRANSPOSED": self.transposed, "EXCHANGE": False}
        constants |= {"STAGE": enums.TRANSFORM["of_weights"], "M": self.side, "SCALE": self.scale}
        dispatch = Dispatch(
            shader=shader("winograd"),
            constants=constants | {"X_HALF": self.plain_size == 2},
            invocations=_INVOCATIONS,
            arguments={"C": c, "K": k},
            reads={"w": Span("plain", 0, 9 * c * k * self.plain_size)},
            writes={"y": Span("transformed", 0, size)},
            grid=(ceil_div(c, _INVOCATIONS), k, 1),
            work=size * BYTE_COST,
        )
        return Schedule([dispatch], {"transformed": size}) + self.then.schedule(info)


@dataclass(frozen=True)
class Winograd(Config):
    side: int
    """The side of a tile of outputs."""
    lanes: int
    on_gpu: bool
    workspace: int
    multiply: Direct

    algorithm = "winograd"

    def __str__(self) -> str:
        return f"winograd {self.side}x{self.side} + {self.multiply}"

    @property
    def rounds(self) -> bool:
        return self.multiply.rounds

    def cost(self, problem: Problem, target: Target) -> float:
        multiplying = self.multiply.cost(self._whole_product(problem), target)
        moving = self._traffic(problem) * target.byte_cost / target.cores
        return multiplying + moving + 2 * DISPATCH_COST * self.on_gpu

    def is_starved(self, problem: Problem, target: Target) -> bool:
        """Whether its traffic alone outlasts a direct kernel's products, both at the GPU's peak."""
        return self.on_gpu and self._traffic(problem) * target.byte_cost > problem.flops / 2

    def _traffic(self, problem: Problem) -> float:
        """The bytes that it moves. x and y count too, since a direct kernel multiplies while it
        waits for them.
        """
        product = self._whole_product(problem)
        weights = product.x_size * product.w_count * (1 if self.on_gpu else _CPU_STREAMING)
        if problem.repacks:
            # They are transformed, written, read and packed. A direct kernel packs only the 9 taps.
            weights += _REPACKING * (4 * product.groups - 18) * problem.c * problem.k
        return _image_traffic(problem, self.on_gpu) + 2 * _workspace(product) + weights

    def _whole_product(self, problem: Problem) -> Problem:
        return self._product(problem, _tiles(phases.whole(problem), self.side))

    def packing(self, problem: Problem) -> Packing:
        product = self._product(problem, 1)
        then = Rearrangement.of(product, self.multiply.layout(product), "transformed")
        return Transformed(self.side, self._scale, problem.w_size, problem.transposed, then)

    def schedule(self, problem: Problem, info: DeviceInfo) -> Schedule:
        def workspace(band: Subproblem) -> int:
            return _workspace(self._product(problem, _tiles(band, self.side)))

        def grid(band: Subproblem) -> Triple:
            # One workgroup more than the transforms take, so that any two tiles can be parted.
            most = max(self._grid(band, band.x, problem.c), self._grid(band, band.y, problem.k))
            return min(_tiles(band, self.side), most[0] + 1), 1, 1

        # The two workspaces are each as large as their largest band needs, which is the same band.
        banding = Shape(
            grid,
            workspace,
            tile=(self.side, self.side),
            budget=self.workspace,
            cuts_reductions=False,
        )
        schedule = Schedule([])
        for subproblem in phases.subproblems(problem):
            for band in divide(subproblem, banding, info):
                schedule += self._band(problem, band, info)
        return schedule

    @property
    def _scale(self) -> float:
        return _HALF_SCALE if self.rounds else 1.0

    def _product(self, problem: Problem, tiles: int) -> Problem:
        return _product(problem, self.side, tiles, self.lanes, self.on_gpu, self.rounds)

    def _band(self, problem: Problem, band: Subproblem, info: DeviceInfo) -> Schedule:
        product = self._product(problem, _tiles(band, self.side))
        inputs = Span("inputs", 0, product.x_size * product.x_count)
        products = Span("products", 0, 4 * product.y_count)

        constants, words, _ = forms_of(band._replace(fused=Fused()), 1)
        constants |= {"STAGE": enums.TRANSFORM["of_input"], "TILES_FIRST": product.x_channels_last}
        constants |= {"SCALE": 1 / self._scale, "Y_HALF": self.rounds}
        forms = Forms(constants, words, {"x": band.x_span()})
        first = self._transform(band, band.x, problem.c, forms, inputs)

        constants, words, reads = forms_of(band, 1)
        constants |= {"STAGE": enums.TRANSFORM["of_output"], "TILES_FIRST": product.y_channels_last}
        constants |= {"SCALE": 1.0, "X_HALF": False}
        forms = Forms(constants, words, reads | {"x": products})
        last = self._transform(band, band.y, problem.k, forms, band.y_span())

        multiplying = self.multiply.schedule(product, info).renamed(x="inputs", y="products")
        workspaces = {"inputs": inputs.size, "products": products.size}
        return Schedule([first, *multiplying.dispatches, last], workspaces)

    def _transform(
        self,
        band: Subproblem,
        image: Image,
        channels: int,
        forms: Forms,
        target: Span,
    ) -> Dispatch:
        tiles, across = _tiles(band, self.side), self._across(image, channels)
        constants = {
            **band.constants(),
            **forms.constants,
            "M": self.side,
            "LANES": self.lanes,
            "ACROSS": across,
            "RAGGED_K": channels % across != 0,
            "CHANNELS_FIRST": self.lanes > 1,
            "TRANSPOSED": False,
            "EXCHANGE": self.on_gpu and not image.channels_last,
        }
        x, y, _ = self._grid(band, image, channels)
        return Dispatch(
            shader=shader("winograd", half=bool(constants["Y_HALF"])),
            constants=constants,
            invocations=self._invocations,
            arguments=band.arguments() | {"w_stride": tiles, "words": forms.words},
            reads=forms.reads,
            writes={"y": target},
            grid=(y, x, 1) if self.lanes > 1 else (x, y, 1),
            work=2 * BYTE_COST * 4 * (self.side + 2) ** 2 * channels * tiles,
            subgroup_size=self.lanes if self.lanes > 1 else 0,
        )

    @property
    def _invocations(self) -> int:
        return self.lanes if self.lanes > 1 else _INVOCATIONS

    def _across(self, image: Image, channels: int) -> int:
        return image.across(channels) if self.on_gpu else self.lanes

    def _grid(self, band: Subproblem, image: Image, channels: int) -> Triple:
        across = self._across(image, channels)
        tile_blocks = ceil_div(_tiles(band, self.side) * across, self._invocations)
        return tile_blocks, ceil_div(channels, across), 1


def refusal(problem: Problem, target: Target) -> str | None:
    if problem.is_exact:
        return "it takes only floats"
    window = (problem.filter, problem.stride, problem.dilation, problem.image[0], problem.output[0])
    if window != ((1, 3, 3), (1, 1, 1), (1, 1, 1), 1, 1) or problem.groups > 1:
        return "it takes only a 2D 3×3 filter, with stride, dilation and groups of 1"
    if not (0 < problem.c <= _MAX_CHANNELS and problem.k <= _MAX_CHANNELS):
        return f"it takes from 1 to {_MAX_CHANNELS} input and output channels"
    if 4 * max(problem.x_count, problem.y_count) > SPAN_LIMIT * problem.batch:
        return f"it takes images of up to {SPAN_LIMIT:,} bytes"
    return None


def configs(problem: Problem, target: Target) -> list[Winograd]:
    return ranked(_candidates(problem, target), problem, target)


def _candidates(problem: Problem, target: Target) -> Iterator[Winograd]:
    on_gpu, workspace = not target.policy.serial, _most_workspace(problem, target)
    forms = [(4, False), (2, False)]
    if problem.precision == "half":
        forms.append((2, True))
    for side, half in forms:
        tiles = _tiles(phases.whole(problem), side)
        product = _product(problem, side, tiles, target.lanes, on_gpu, half)
        multiplying = direct.configs(product, target)
        for config in multiplying:
            if config.algorithm == multiplying[0].algorithm and config.rounds == half:
                yield Winograd(side, target.lanes, on_gpu, workspace, config)


def _most_workspace(problem: Problem, target: Target) -> int:
    if target.policy.serial:
        # Bands stay in cache, unless reading the weights for each costs more.
        return min(max(_CPU_WORKSPACE, 144 * problem.c * problem.k), _WORKSPACE)
    large = min(_WORKSPACE_PER_CORE * target.cores, target.info.memory // 32, _MOST_WORKSPACE)
    return max(_WORKSPACE, large)


def _image_traffic(problem: Problem, on_gpu: bool) -> float:
    x, y = problem.x_size * problem.x_count, problem.y_size * problem.y_count
    planar = (0 if problem.x_channels_last else x) + (0 if problem.y_channels_last else y)
    misses = not on_gpu and planar > _CPU_CACHE * problem.batch
    return x + y + (_CPU_MISSING * planar if misses else 0)


def _tiles(subproblem: Subproblem, side: int) -> int:
    _, rows, columns = subproblem.extent
    return len(subproblem.images) * ceil_div(rows, side) * ceil_div(columns, side)


def _workspace(product: Problem) -> int:
    return product.x_size * product.x_count + 4 * product.y_count


def _product(
    problem: Problem, side: int, tiles: int, lanes: int, on_gpu: bool, half: bool
) -> Problem:
    """On a GPU the workspaces take the layouts of x and y, so that both ends of a transform
    touch neighbouring addresses.
    """
    row = (1, 1, tiles)
    return Problem(
        batch=1,
        groups=(side + 2) ** 2,
        c=problem.c,
        k=problem.k,
        image=row,
        output=row,
        x_channels_last=problem.x_channels_last if on_gpu else lanes > 1,
        y_channels_last=problem.y_channels_last if on_gpu else lanes > 1,
        x_size=2 if half else 4,
        precision="half" if half else "full",
    )
