"""A sweep in tiles of shared memory, for GPUs: the host's side of attend.comp."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vkconv.kernels.attention.sweep import FEW_ROWS, AttentionSweep, SweepConfig
from vkconv.kernels.matmul.problem import Triple
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div, even_part, round_up, shader

_BLOCK_OTHER = 32
_MEMBERS = _BLOCK_OTHER // 4
_TEAMS = ((16, 4), (16, 2), (16, 1), (8, 1))  # Teams in a workgroup, and each one's rows.
_SUBGROUPS = ((4, 2), (4, 1), (2, 1))  # Subgroups in a workgroup, and each one's matrices of rows.
_CHUNKS = (128, 64, 32, 16)
_MOST_COLUMNS = 128
_ROOMY = 64  # Accumulators in the register tiles of a GPU with registers to spare.
_LOAD_COST = 24  # Of loading an element of a tile, in the unit's multiply-adds. An estimate.


@dataclass(frozen=True, kw_only=True)
class InTiles(SweepConfig):
    unit: str
    """It is "floats", "dots" or "matrices"."""
    chunk: int
    matrix: Triple | None = None

    def __str__(self) -> str:
        return f"attend {self.block_own}x{self.block_other}x{self.slice} {self.unit}"

    def shader(self, halves: bool) -> Path:
        if self.unit == "floats":
            return shader("attend", half=halves)
        return shader("attend", **{self.unit: True})

    def constants(self, sweep: AttentionSweep) -> dict[str, float]:
        own: dict[str, float] = {"BLOCK_OTHER": self.block_other, "CHUNK": self.chunk}
        own["INVOCATIONS"] = self.invocations
        if self.matrix is None:
            return own | {"ROWS": self.block_own * _MEMBERS // self.invocations}
        names = ("MATRIX_M", "MATRIX_N", "MATRIX_T")
        return own | dict(zip(names, self.matrix, strict=True)) | {"LANES": self.subgroup_size}

    def loop_steps(self, sweep: AttentionSweep) -> int:
        return 16 + sum(round_up(depth, self.chunk) for depth in sweep.depths)

    def is_resident(self, sweep: AttentionSweep) -> bool:
        return len(sweep.depths) == 1 and sweep.depths[0] <= self.chunk

    def shared_bytes(self, sweep: AttentionSweep) -> int:
        """As sweep_tiles.glsl lays the tiles out."""
        quad = 16 if self.unit == "floats" else 8

        def tile(rows: int, row_bytes: int) -> int:
            return rows * row_bytes + quad * (2 * rows if self.matrix else rows + rows // 4)

        own, other = (tile(n, self.chunk // 4 * quad) for n in (self.block_own, self.block_other))
        scores = tile(self.block_own, 4 * self.block_other)
        values = tile(self.slice, self.block_other // 4 * quad)
        stays = self.is_resident(sweep) and not self.matrix
        rooms = (own + scores if stays else max(own, scores)) + max(other, values)
        return rooms + bool(self.matrix) * min(other, values) + 4 * self.block_own + 4 * 128

    def fetched_words(self, sweep: AttentionSweep) -> int:
        """The most registers that an invocation fetches into within the main loop."""
        own = 0 if self.is_resident(sweep) else self.block_own * self.chunk
        elements = max(own, self.block_other * max(self.chunk, self.slice))
        return ceil_div(elements, 16 * self.invocations) * 4 * sweep.views["values"].itemsize

    def fits(self, sweep: AttentionSweep, target: Target) -> bool:
        """A sweep that loads ahead needs fewer workgroups on a core to hide its latency."""
        roomy = self.matrix or (sweep.owns <= FEW_ROWS and self.is_resident(sweep))
        shared = min(target.info.max_shared_memory, target.shared * (2 if roomy else 1))
        words = max(_accumulators(target) // 2, 16)
        return self.shared_bytes(sweep) <= shared and self.fetched_words(sweep) <= words

    def cost(self, sweep: AttentionSweep, target: Target) -> float:
        """The time for a block of other rows. Fewer workgroups than cores are no faster."""
        depth = sum(round_up(each, self.chunk) for each in sweep.depths)
        own = 0 if self.is_resident(sweep) else self.block_own * depth
        loaded = own + self.block_other * (depth + self.slice)
        each = self.block_own * self.block_other * (depth + self.slice) + _LOAD_COST * loaded
        # A step of decoding fills the card by splits, and so gets one config for all lengths.
        return each * max(self.workgroups(sweep), target.cores * (sweep.owns > FEW_ROWS))


def config(sweep: AttentionSweep, target: Target) -> InTiles:
    """The cheapest config on the fastest unit that has one."""
    fitting = [each for each in _on_matrices(sweep, target) if each.fits(sweep, target)]
    fitting = fitting or [each for each in _in_quads(sweep, target) if each.fits(sweep, target)]
    return min(fitting, key=lambda each: each.cost(sweep, target))


def _accumulators(target: Target) -> int:
    return max(tile.thread_k * tile.thread_p for tile in target.policy.tiles)


def _parts(size: int, multiple: int, *limits: int) -> list[int]:
    """The sizes of even parts within each limit, from the largest."""
    found = {round_up(even_part(size, most), multiple) for most in limits if most >= multiple}
    return sorted(found, reverse=True)


def _on_matrices(sweep: AttentionSweep, target: Target) -> Iterator[InTiles]:
    info, policy, lanes = target.info, target.policy, target.subgroup
    # A compiler that copies accumulators has no room for those of two products.
    allowed = policy.matrices and not policy.copies_accumulators
    allowed &= "coopmat" not in target.switches.disabled
    shapes = [shape for shape in info.matrix_shapes if set(shape) <= {8, 16}]
    if not (allowed and shapes and sweep.takes_halves):
        return
    matrix = m, n, t = max(shapes, key=math.prod)
    for subgroups, count in _SUBGROUPS if sweep.owns > FEW_ROWS else ():
        rows = count * n
        most = min(policy.matrix_accumulators * lanes // rows, _MOST_COLUMNS)
        if lanes % rows or lanes > rows * _MEMBERS or not info.can_pin(lanes, subgroups * lanes):
            continue
        for columns in _parts(sweep.columns, m, most):
            for chunk in _parts(sweep.depths[0], t, *[each for each in _CHUNKS if each <= most]):
                yield InTiles(
                    unit="matrices",
                    matrix=matrix,
                    block_own=subgroups * rows,
                    block_other=_BLOCK_OTHER,
                    slice=columns,
                    chunk=chunk,
                    invocations=subgroups * lanes,
                    subgroup_size=lanes,
                )


def _in_quads(sweep: AttentionSweep, target: Target) -> Iterator[InTiles]:
    unit = "dots" if target.info.packed_dot and sweep.takes_halves else "floats"
    room = _accumulators(target)
    # With few registers, the scores of four rows spill, and a second product needs half the room.
    is_tight = room < _ROOMY
    room //= len(sweep.depths) if is_tight else 1
    for teams, rows in _TEAMS[is_tight:]:
        invocations, most = teams * _MEMBERS, room // rows * _MEMBERS
        pins = target.policy.subgroup and target.info.can_pin(target.subgroup, invocations)
        for columns in _parts(sweep.columns, 32, *(min(most, each) for each in _CHUNKS)):
            for chunk in _parts(max(sweep.depths), 4, *_CHUNKS):
                yield InTiles(
                    unit=unit,
                    block_own=teams * rows,
                    block_other=_BLOCK_OTHER,
                    slice=columns,
                    chunk=chunk,
                    invocations=invocations,
                    subgroup_size=target.subgroup if pins else 0,
                )
