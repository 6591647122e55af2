"""A few rows times a matrix that stays as it is stored, quantized or not.

This is the host's side of matvec.comp and matrix.glsl.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from vkconv.core.blocks import FORMATS
from vkconv.core.dtypes import Shape
from vkconv.core.view import View
from vkconv.ir.chain import Chain
from vkconv.ir.contraction import Contraction
from vkconv.ir.matmul import MAX_COLUMNS, Matmul
from vkconv.kernels import chains, enums, split, strided
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.matmul import operands
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import BYTE_COST, SPAN_LIMIT, Schedule, ceil_div, round_up, shader
from vkconv.kernels.strided import Walk
from vkrt import DeviceInfo, Dispatch, Span, UnsupportedError

GPU_BLOCK = 16
"""The channels that are interleaved on a GPU."""

_MANY_ROWS = 48
_WEIGHTS = ("w", "up")


@dataclass(frozen=True)
class Matrices:
    """A stack of K×C matrices, and the packing that interleaves blocks of their channels."""

    format: str
    k: int
    c: int
    count: int = 1
    transposed: bool = False
    """Whether the plain ones are C×K."""
    block: int = 1

    def __post_init__(self) -> None:
        if FORMATS[self.format].header_bytes and self.c % 32:
            raise ValueError(f"{self.format} rows must be a multiple of 32 long, got {self.c}")
        if self.nbytes > SPAN_LIMIT:
            raise UnsupportedError(f"these weights can take {SPAN_LIMIT:,} bytes. Split the layer")

    def __str__(self) -> str:
        return f"{self.format} with {self.block} channels interleaved"

    @property
    def words(self) -> int:
        """The 32-bit words of an interleaved chunk."""
        return ceil_div(FORMATS[self.format].chunk_bytes, 4)

    @property
    def plain_bytes(self) -> int:
        """The bytes of one plain matrix."""
        return self.k * self.c * FORMATS[self.format].chunk_bytes // 32

    @property
    def packed_bytes(self) -> int:
        return 4 * round_up(self.k, self.block) * ceil_div(self.c, 32) * self.words

    @property
    def nbytes(self) -> int:
        return self.count * self.packed_bytes

    def constants(self) -> dict[str, float]:
        bits, header, blocks = FORMATS[self.format]
        return {
            "OPTIONAL_WEIGHT_BITS": bits,
            "OPTIONAL_HEADER": enums.BLOCK_HEADER[header],
            "OPTIONAL_CHUNK_BLOCKS": blocks,
            "OPTIONAL_INTERLEAVED_K": self.block,
        }

    def arguments(self) -> dict[str, int]:
        k_stride, c_stride = (1, self.k) if self.transposed else (self.c, 1)
        return {"K": self.k, "C": self.c, "k_stride": k_stride, "c_stride": c_stride}

    def schedule(self, info: DeviceInfo) -> Schedule:
        blocks, chunks = ceil_div(self.k, self.block), ceil_div(self.c, 32)
        most = max(1, (1 << 19) // (self.block * chunks))
        arguments = self.arguments()
        arguments |= {"plain_bytes": self.plain_bytes, "packed_bytes": self.packed_bytes}
        plain, packed = Span("plain", 0, self.count * self.plain_bytes), Span("w", 0, self.nbytes)
        return Schedule(
            [
                Dispatch(
                    shader=shader("interleave"),
                    constants=self.constants(),
                    invocations=self.block,
                    arguments={**arguments, "first": (own.start, 0, matrix)},
                    reads={"plain": plain.share(len(own), self.count * blocks)},
                    writes={"packed": packed.share(len(own), self.count * blocks)},
                    grid=(len(own), chunks, 1),
                    work=2 * BYTE_COST * self.packed_bytes * len(own) / blocks,
                )
                for matrix in range(self.count)
                for (own,) in split.boxes([blocks], most, 1, split.past_the_grid(info))
            ]
        )


class _MatvecConfig(NamedTuple):
    matrices: Matrices
    interleaved: bool
    slices: int
    rows: int
    lanes: bool

    def __str__(self) -> str:
        layout = "interleaved" if self.interleaved else "plain"
        tile = f"{self.matrices.block}x{self.rows}/{self.slices}"
        return f"matvec {tile}, {layout} {self.matrices.format}"


class Rows(NamedTuple):
    """y[image][k][pixel] comes from x[image][c][pixel]."""

    images: int
    pixels: int = 1
    picks: int = 0
    """If not 0, "ids" gives each of y's rows a matrix, and so many rows share one of x."""


def takes(op: Matmul, x: Shape, w: Shape, target: Target) -> bool:
    """Only the kernels that go through shared memory can dequantize, and a CPU uses none."""
    has_no_tiles = target.policy.serial or not 0 < x[-1] <= MAX_COLUMNS
    return op.is_thin(x, w) or (op.quantization is not None and has_no_tiles)


def lower(
    builder: ScheduleBuilder,
    op: Contraction,
    views: Mapping[str, View],
    rows: Rows,
    transposed: bool,
) -> str:
    """The weights are K×C, or C×K if `transposed`, and perhaps a stack of such."""
    given = {role: builder.dense(views[role]) for role in ("x", "ids", *_WEIGHTS) if role in views}
    if given["x"].offset % 4:
        given["x"] = builder.copied(given["x"])
    w = given["w"]
    k, c = w.shape[-2:][:: -1 if transposed else 1]
    plain = Matrices(op.quantization or w.dtype.name, k, c, math.prod(w.shape[:-2]), transposed)
    weights = [given[role] for role in _WEIGHTS if role in given]
    config = _config(plain, rows, all(view.constant for view in weights), builder.target)
    if 4 * rows.pixels * max(k, c) > SPAN_LIMIT or c > MAX_COLUMNS:
        raise UnsupportedError(
            f"these weights can have {MAX_COLUMNS:,} columns, and one image can take "
            f"{SPAN_LIMIT:,} bytes. Split the layer"
        )
    if config.interleaved:
        builder.pack(config.matrices, *weights)

    shape = (rows.images, k, rows.pixels)

    def in_rows(view: View) -> View | None:
        is_near = max(4, view.itemsize) * view.extent <= SPAN_LIMIT
        return view.reshaped(shape) if is_near or view.is_dense() else None

    y = views["y"]
    with builder.writing(y, direct=in_rows(y) is not None) as stored:
        outputs = {}
        for role, view in operands.of_epilogue(builder, op, {**views, "y": stored}).items():
            own = in_rows(view) or builder.copied(view).reshaped(shape)
            assert own is not None
            outputs[role] = own
        strides = {role: [*view.strides[::-1]] for role, view in outputs.items()}
        walk = Walk(outputs, [*shape[::-1]], strides)
        builder.launch(
            _dispatches(config, rows, op.whole_epilogue(views), given, walk, builder.info)
        )
    return str(config)


def _config(matrices: Matrices, rows: Rows, interleaved: bool, target: Target) -> _MatvecConfig:
    tile = 1 if rows.picks else min(8, 1 << (rows.images * rows.pixels - 1).bit_length())
    if target.policy.serial:
        lanes = interleaved and target.lanes > 1
        block, slices = target.lanes if lanes else 16, 1
        if lanes and not rows.picks and rows.images * rows.pixels >= _MANY_ROWS:
            # More rows share each weight's decoding, as far as their sums fit the registers.
            tile = min(16, max([k * p for k, p in target.policy.panel_tiles], default=tile))
    elif interleaved or matrices.transposed:
        lanes, block, slices = False, GPU_BLOCK, 8
    else:
        lanes, block, slices = False, 4, 32
    return _MatvecConfig(replace(matrices, block=block), interleaved, slices, tile, lanes)


def _dispatches(
    config: _MatvecConfig,
    rows: Rows,
    epilogue: Chain,
    views: Mapping[str, View],
    outputs: Walk,
    info: DeviceInfo,
) -> Iterator[Dispatch]:
    sizes = {role: view.itemsize for role, view in views.items()}
    matrices, share, pixels = config.matrices, rows.picks or 1, rows.pixels
    k, c = matrices.k, matrices.c
    each = matrices.packed_bytes if config.interleaved else matrices.plain_bytes
    constants = {
        **matrices.constants(),
        "AXES": 3,
        "VECTOR_WIDTH": 1,
        "INTERLEAVED": config.interleaved,
        "LANES": config.lanes,
        "SLICES": config.slices,
        "ROWS": config.rows,
        "PIXELS": pixels > 1,
        "RAGGED": c % 32 != 0,
        "EXPERTS": rows.picks > 0,
        "IDS_ELEMENT": strided.ELEMENTS[views["ids"].dtype] if rows.picks else 0,
        "GATED": "up" in sizes,
        "X_HALF": sizes["x"] == 2,
    }
    arguments = matrices.arguments()
    arguments |= {"pixels": pixels, "picks": share, "experts": matrices.count, "matrix_bytes": each}
    whole = {
        name: _span(views[name], 0, matrices.count * each).touching(rows.images * each)
        for name in _WEIGHTS
        if name in views
    }
    # Weights are seldom reused here, so moving them costs more than multiplying.
    work = (1 + ("up" in sizes)) * matrices.block * c * (2 * config.rows + 4 * BYTE_COST)
    most_workgroups = max(1, int(info.work_budget / work))
    most_images = max(1, SPAN_LIMIT // (4 * pixels * max(k, c) * share)) * share

    def span(name: str, images: range, elements: int) -> Span:
        size = elements * pixels * sizes[name]
        return _span(views[name], images.start * size, len(images) * size)

    for (images,) in split.boxes([rows.images], most_images, share):
        reads = whole | {"x": span("x", range(images.start // share, images.stop // share), c)}
        reads |= {"ids": span("ids", images, 1)} if "ids" in views else {}
        box = range(pixels), range(k), images
        encoding, spans = outputs.encode(box), outputs.spans(box)
        of_chain, words = chains.encoded(encoding.words, encoding.forms, (), epilogue)
        grid = ceil_div(len(images) * pixels, config.rows), ceil_div(k, matrices.block)
        for tiles, blocks in split.boxes(grid, most_workgroups, 1, split.past_the_grid(info)):
            own = {name: read.share(len(blocks), grid[1]) for name, read in whole.items()}
            part = len(tiles) * len(blocks), grid[0] * grid[1]
            own |= {role: each.share(*part) for role, each in spans.items()}
            y = own.pop("y")
            yield Dispatch(
                shader=shader("matvec", half=outputs.views["y"].itemsize == 2),
                constants=constants | of_chain | encoding.constants("y"),
                invocations=matrices.block * config.slices,
                arguments={
                    **arguments,
                    "first": (tiles[0], blocks[0]),
                    "rows": len(images) * pixels,
                    "words": words,
                },
                reads=reads | own,
                writes={"y": y},
                grid=(len(tiles), len(blocks), 1),
                work=work * len(tiles) * len(blocks),
                subgroup_size=matrices.block if config.lanes else 0,
            )


def _span(view: View, start: int, size: int) -> Span:
    """Bytes from a dense view's first element on."""
    return Span(view.operand, view.offset * view.itemsize + start, size)
