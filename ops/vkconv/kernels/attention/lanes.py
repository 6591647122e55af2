"""A sweep in registers alone, for CPUs: the host's side of attend_lanes.comp."""

import math
from dataclasses import dataclass
from pathlib import Path

from vkconv.kernels.attention.sweep import FEW_ROWS, Sweep, SweepConfig
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div, even_part, shader

_MOST_VECTORS = 16  # Of a slice. Each adds to the shader's length.
_SCALAR_COLUMNS, _SCALAR_BLOCK = 64, 4


@dataclass(frozen=True, kw_only=True)
class InLanes(SweepConfig):
    rows: int
    lanes: int
    part: int
    unroll: int

    def __str__(self) -> str:
        return f"attend {self.rows}x{self.block_other}x{self.slice} lanes"

    def shader(self, halves: bool) -> Path:
        return shader("attend_lanes", half=halves)

    def constants(self, sweep: Sweep) -> dict[str, float]:
        last_split = (sweep.others - 1) % (sweep.split_length or sweep.others) + 1
        return {
            "LANES": self.lanes,
            "ROWS": self.rows,
            "VECTORS": self.block_other // self.lanes,
            "PART": self.part,
            "UNROLL": self.unroll,
            "SHORT": last_split < self.lanes or sweep.owns <= FEW_ROWS,
        }

    def loop_steps(self, sweep: Sweep) -> int:
        return 4 + sum(sweep.depths) // self.unroll + ceil_div(self.slice, self.part)


def config(sweep: Sweep, target: Target) -> InLanes:
    lanes = target.lanes
    unroll = max(n for n in range(1, 5) if math.gcd(*sweep.depths) % n == 0)
    if lanes == 1:
        size, columns = target.info.subgroup_size, even_part(sweep.columns, _SCALAR_COLUMNS)
        return InLanes(
            block_own=size,
            block_other=_SCALAR_BLOCK,
            slice=columns,
            invocations=size,
            rows=1,
            lanes=1,
            part=columns,
            unroll=unroll,
        )
    rows, vectors = target.policy.attention_tile
    rows = even_part(sweep.owns, rows) if sweep.owns <= FEW_ROWS else rows
    columns = even_part(sweep.columns, _MOST_VECTORS * lanes)
    return InLanes(
        block_own=rows,
        block_other=vectors * lanes,
        slice=columns,
        invocations=lanes,
        subgroup_size=lanes,
        rows=rows,
        lanes=lanes,
        part=even_part(ceil_div(columns, lanes), vectors),
        unroll=unroll,
    )
