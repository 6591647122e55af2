"""The implicit GEMM, for GPUs."""

from dataclasses import dataclass

from vkconv.conv.kernels.base import ranked
from vkconv.conv.kernels.block import Blocked
from vkconv.conv.packing import Layout
from vkconv.conv.piece import Piece
from vkconv.conv.policy import Target, Tile
from vkconv.conv.problem import Problem
from vkconv.schedule import shader
from vkrt import Dispatch


@dataclass(frozen=True, kw_only=True)
class Gemm(Blocked):
    thread_k: int
    thread_p: int
    unroll: int
    banks: int
    collectives: bool

    algorithm = "gemm"
    weight_size = 4

    def __str__(self) -> str:
        tiles = f"{self.block_k}x{self.block_p}x{self.block_t}/{self.subgroup_k}x{self.subgroup_p}"
        return f"gemm {tiles}/{self.thread_k}x{self.thread_p}" + " shuffle" * self.collectives

    @property
    def multiply_cost(self) -> float:
        return 1 + 1.5 / self.thread_k + 1.5 / self.thread_p

    def pad(self, channels_last: bool) -> int:
        """Only with channels last do neighbouring invocations write different rows of the tile."""
        return max(1, self.banks // 4 // self.teams) if self.banks and channels_last else 0

    def shared_bytes(self, channels_last: bool) -> int:
        tiles = 4 * self.block_t * (self.block_k + self.block_p)
        return tiles + 16 * self.teams * self.pad(channels_last)

    def dispatch(self, piece: Piece, layout: Layout) -> Dispatch:
        x_run, y_run = self._runs(piece, layout)
        shuffle = self.collectives and piece.taps > 1  # A 1×1 filter has nothing to decode.
        constants = self._constants(layout, x_run, shuffle) | {
            "THREAD_K": self.thread_k,
            "THREAD_P": self.thread_p,
            "UNROLL": self.unroll,
            "PAD": self.pad(piece.x.channels_last),
        }
        return self._dispatch(
            piece,
            layout,
            shader("gemm", half=piece.y.itemsize == 2, shuffle=shuffle),
            constants,
            invocations=self.invocations,
            subgroup_size=self.subgroup_size,
            w_stride=layout.block,
            y_run=y_run,
        )


def refusal(problem: Problem, target: Target) -> str | None:
    return None


def configs(problem: Problem, target: Target) -> list[Gemm]:
    info = target.info
    fitting = [
        config
        for config in (configure(tile, target) for tile in target.policy.tiles)
        if config.invocations <= info.max_invocations
        and config.shared_bytes(problem.x_channels_last) <= info.max_shared_memory
    ]
    return ranked(fitting, problem, target)


def configure(tile: Tile, target: Target) -> Gemm:
    policy, size = target.policy, target.subgroup
    can_pin = target.info.can_pin(size, tile.invocations)
    collectives = target.collectives and can_pin

    # A subgroup has 8 lanes along the pixels where it can: they store 32 bytes in a row.
    lanes = min(size, tile.invocations)
    lanes_k = min(tile.k // tile.thread_k, max(lanes // 8, 1))
    lanes_p = min(tile.p // tile.thread_p, lanes // lanes_k)
    return Gemm(
        block_k=tile.k,
        block_p=tile.p,
        block_t=tile.t,
        subgroup_k=lanes_k * tile.thread_k,
        subgroup_p=lanes_p * tile.thread_p,
        thread_k=tile.thread_k,
        thread_p=tile.thread_p,
        invocations=tile.invocations,
        subgroup_size=size if collectives or (can_pin and policy.subgroup == size) else 0,
        one_address=target.one_address,
        unroll=min(policy.unroll, tile.t),
        banks=policy.banks,
        collectives=collectives,
    )
