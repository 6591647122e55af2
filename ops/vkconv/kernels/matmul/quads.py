"""What `gemm` and `dot` share: the host's side of quads.glsl."""

from dataclasses import dataclass
from typing import Any

from vkconv.kernels.matmul.block import Blocked
from vkconv.kernels.policy import GemmTile, Target


@dataclass(frozen=True, kw_only=True)
class InQuads(Blocked):
    thread_k: int
    thread_p: int

    algorithm = "gemm"

    @property
    def tiles(self) -> str:
        return f"{super().tiles}/{self.thread_k}x{self.thread_p}"

    def multiplying_constants(self) -> dict[str, float]:
        own = {"THREAD_K": self.thread_k, "THREAD_P": self.thread_p}
        return {**super().multiplying_constants(), **own}


def fields(tile: GemmTile, target: Target, must_pin: bool = False) -> dict[str, Any]:
    """The fields of `InQuads` for a tile on a device."""
    size = target.subgroup
    pins = target.info.can_pin(size, tile.invocations) and (
        must_pin or target.policy.subgroup == size
    )
    # A subgroup has 8 lanes along the pixels where it can: they store 32 bytes in a row.
    lanes = min(size, tile.invocations)
    lanes_k = min(tile.k // tile.thread_k, max(lanes // 8, 1))
    lanes_p = min(tile.p // tile.thread_p, lanes // lanes_k)
    return {
        "block_k": tile.k,
        "block_p": tile.p,
        "block_t": tile.t,
        "subgroup_k": lanes_k * tile.thread_k,
        "subgroup_p": lanes_p * tile.thread_p,
        "thread_k": tile.thread_k,
        "thread_p": tile.thread_p,
        "invocations": tile.invocations,
        "subgroup_size": size if pins else 0,
        "one_address": target.one_address,
    }
