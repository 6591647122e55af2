"""A sweep in registers alone, for CPUs: the host's side of attend_lanes.comp."""

from dataclasses import dataclass
from pathlib import Path

from vkconv.kernels.attention.sweep import FEW_ROWS, AttentionSweep, SweepConfig
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div, even_part, shader

_WIDE, _WIDEST = 16, 64  # Vectors of columns. Each adds to the shader's length.
_STEP = 768  # The most multiply-adds in a step of a loop, and half as many for the scores.
_SCALAR_COLUMNS, _SCALAR_BLOCK = 64, 4
_LONG = 192  # Own rows that are worth a shader of twice the length.
_SCALAR_UNROLL = 4  # Where each element of the other rows is a load of its own.


@dataclass(frozen=True, kw_only=True)
class InLanes(SweepConfig):
    rows: int = 1
    lanes: int = 1
    unroll: int = _SCALAR_UNROLL
    sources: int = 1
    part: int = 4

    def __str__(self) -> str:
        return f"attend {self.block_own}x{self.block_other}x{self.slice} registers"

    def shader(self, halves: bool) -> Path:
        return shader("attend_lanes", half=halves)

    def constants(self, sweep: AttentionSweep) -> dict[str, float]:
        last_split = (sweep.others - 1) % (sweep.split_length or sweep.others) + 1
        return {
            "LANES": self.lanes,
            "ROWS": self.rows,
            "VECTORS": self.block_other // self.lanes,
            "UNROLL": self.unroll,
            "SOURCES": self.sources,
            "PART": self.part,
            "SHORT": last_split < self.block_other or sweep.owns <= FEW_ROWS,
        }

    def loop_steps(self, sweep: AttentionSweep) -> int:
        return 4 + sum(sweep.depths) // self.unroll + self.lanes


def config(sweep: AttentionSweep, target: Target) -> InLanes:
    if (lanes := target.lanes) == 1:
        size, columns = target.info.subgroup_size, even_part(sweep.columns, _SCALAR_COLUMNS)
        rows = 2 if sweep.owns >= _LONG else 1
        return InLanes(
            block_own=rows * size,
            block_other=_SCALAR_BLOCK,
            slice=columns,
            invocations=size,
            rows=rows,
        )
    rows, vectors = target.policy.attention_tile
    sums = rows * vectors
    if sweep.columns > _WIDE * lanes:  # Each result then gets a longer chain of products.
        rows, vectors = rows // 2, 2 * vectors
    vectors = min(vectors, max(sweep.others // lanes, 1))
    if sweep.owns <= FEW_ROWS:
        rows, vectors = sweep.owns, 1
    columns = even_part(sweep.columns, _WIDEST * lanes)
    sources = max(_STEP // (rows * vectors * ceil_div(columns, lanes)), 1)
    in_vectors = sweep.views["other"].strides[-2] == 1 and sweep.owns > FEW_ROWS
    return InLanes(
        block_own=rows,
        block_other=vectors * lanes,
        slice=columns,
        invocations=lanes,
        subgroup_size=lanes,
        rows=rows,
        lanes=lanes,
        unroll=min(_STEP // 2 // (rows * vectors), 16) if in_vectors else _SCALAR_UNROLL,
        part=even_part(ceil_div(columns, lanes), max(sums // rows, 1)),
        sources=min(1 << sources.bit_length() - 1, lanes),
    )
