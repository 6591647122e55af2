"""A sweep in registers alone, for CPUs: the host's side of attend_lanes.comp."""

from dataclasses import dataclass
from pathlib import Path

from vkconv.kernels.attention.sweep import FEW_ROWS, AttentionSweep, SweepConfig
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div, even_part, shader

_WIDE, _WIDEST = 16, 64  # Vectors of columns. Each adds to the shader's length.
_STEP = 768  # The most multiply-adds in a step of a loop, and half as many for the scores.
_GATHERED_STEP = 64  # The same where all loads are gathers, which take long to compile.
_MOST_STEPS = 1 << 14  # Of a product's loop. Such drivers have a loop limit.
_SCALAR_UNROLL = 4  # Where each element of the other rows is a load of its own.


@dataclass(frozen=True, kw_only=True)
class InLanes(SweepConfig):
    rows: int
    lanes: int
    unroll: int
    sources: int
    part: int
    gathers: bool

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
            "GATHERS": self.gathers,
            "SHORT": last_split < self.block_other or sweep.owns <= FEW_ROWS,
        }

    def loop_steps(self, sweep: AttentionSweep) -> int:
        return 4 + sum(sweep.depths) // self.unroll + self.lanes


def suits(target: Target) -> bool:
    info = target.info
    is_one_subgroup = info.can_pin(info.subgroup_size, info.subgroup_size)
    return target.policy.serial and info.shuffle and is_one_subgroup


def config(sweep: AttentionSweep, target: Target) -> InLanes:
    lanes, gathers = target.info.subgroup_size, target.lanes == 1
    rows, vectors = target.policy.attention_tile
    sums = rows * vectors
    columns = even_part(sweep.columns, (_WIDE if gathers else _WIDEST) * lanes)
    if columns > _WIDE * lanes:  # Each result then gets a longer chain of products.
        rows, vectors = rows // 2, 2 * vectors
    vectors = min(vectors, max(sweep.others // lanes, 1))
    if sweep.owns <= FEW_ROWS:
        rows, vectors = sweep.owns, 1
    column_vectors = ceil_div(columns, lanes)
    if gathers:
        step, unroll, part = _GATHERED_STEP, ceil_div(max(sweep.depths), _MOST_STEPS), _WIDE
    else:
        in_vectors = sweep.views["other"].strides[-2] == 1 and sweep.owns > FEW_ROWS
        unroll = min(_STEP // 2 // (rows * vectors), 16) if in_vectors else _SCALAR_UNROLL
        step, part = _STEP, max(sums // rows, 1)
    sources = max(step // (rows * vectors * column_vectors), 1)
    return InLanes(
        block_own=rows,
        block_other=vectors * lanes,
        slice=columns,
        invocations=lanes,
        subgroup_size=lanes,
        rows=rows,
        lanes=lanes,
        unroll=unroll,
        part=even_part(column_vectors, part),
        sources=min(1 << sources.bit_length() - 1, lanes),
        gathers=gathers,
    )
