"""What `register`, `depthwise` and `thin` share: the host's side of register_tile.glsl."""

from dataclasses import dataclass

from vkconv.kernels.matmul.base import Direct
from vkconv.kernels.matmul.packing import WeightLayout
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.schedule import ceil_div, even_part

_INVOCATIONS = 64
_MAX_STEP_S = 16
_MAX_STEP_TAPS = 25
_CACHED_WEIGHTS = 256 << 10  # Bytes.


@dataclass(frozen=True, kw_only=True)
class RegisterTiled(Direct):
    lanes: int
    thread_k: int
    thread_p: int
    across: int = 1
    """Neighbouring invocations that share a tile's pixels, where `lanes` is 1."""

    def __str__(self) -> str:
        lanes = f" on {self.lanes * self.across} lanes" if self.block_k > self.thread_k else ""
        return f"{self.algorithm} {self.block_k}x{self.thread_p}{lanes}"

    @property
    def block_k(self) -> int:
        return self.lanes * self.across * self.thread_k

    @property
    def invocations(self) -> int:
        return self.lanes if self.lanes > 1 else _INVOCATIONS

    @property
    def subgroup_size(self) -> int:
        return self.lanes if self.lanes > 1 else 0

    @property
    def on_lanes(self) -> bool:
        return self.lanes > 1

    def layout(self, problem: Problem) -> WeightLayout:
        return WeightLayout(self.block_k)

    def width(self, subproblem: Subproblem) -> int:
        """The pixels of a tile."""
        return min(self.thread_p, subproblem.extent[2])

    def most_step_s(self, subproblem: Subproblem) -> int:
        """The most taps in a step, which bounds the size of the code."""
        return _MAX_STEP_S

    def step_s(self, subproblem: Subproblem) -> int:
        """The taps of a row in one step."""
        return even_part(subproblem.axes[2].taps, self.most_step_s(subproblem))

    def row_steps(self, subproblem: Subproblem) -> float:
        """The steps for one channel, if each has one row. The last of a row may be a fraction."""
        return subproblem.taps / self.step_s(subproblem)

    def fits_one_step(self, subproblem: Subproblem) -> bool:
        """Whether a step can take all the rows of a filter's slice."""
        rows, columns = subproblem.axes[1].taps, subproblem.axes[2].taps
        return self.step_s(subproblem) == columns and rows * columns <= _MAX_STEP_TAPS

    def tile_count(self, subproblem: Subproblem) -> int:
        return (
            subproblem.pixels
            // subproblem.extent[2]
            * ceil_div(subproblem.extent[2], self.thread_p)
        )

    def workgroups(self, subproblem: Subproblem) -> int:
        return ceil_div(self.tile_count(subproblem) * self.lanes * self.across, self.invocations)

    def columns(self, subproblem: Subproblem) -> int:
        """The different inputs that a tile reads from a row in one step."""
        axis = subproblem.axes[2]
        taps = range(0, self.step_s(subproblem) * axis.dilation, axis.dilation)
        return len({p * axis.stride + tap for p in range(self.width(subproblem)) for tap in taps})

    def _y_vector_width(self, subproblem: Subproblem, channels: int) -> int:
        if subproblem.y.channels_last:
            whole = self.thread_k % 4 == channels % 4 == 0
        else:
            whole = self.width(subproblem) % 4 == 0
        return subproblem.y_vector_width() if whole and self.lanes == 1 else 1

    def swaps_grid(self, subproblem: Subproblem) -> bool:
        return self.lanes > 1 and has_cached_weights(subproblem)

    def _constants(self, subproblem: Subproblem, channels: int) -> dict[str, float]:
        axis, step = subproblem.axes[2], self.step_s(subproblem)
        reach = (self.width(subproblem) - 1) * axis.stride + (step - 1) * axis.dilation + 1
        return {
            "LANES": self.lanes,
            "ACROSS": self.across,
            "CHANNELS_FIRST": self.swaps_grid(subproblem),
            "RAGGED_K": channels % self.block_k != 0,
            "THREAD_K": self.thread_k,
            "THREAD_P": self.width(subproblem),
            "STEP_S": step,
            "HEAD": min(axis.before, reach),
            "TAIL": min(axis.after, reach),
        }


def has_cached_weights(subproblem: Subproblem) -> bool:
    """Whether a CPU should take all of a tile's channels before the next tile. It then writes y in
    the order of its memory and reads x once, but passes over all the weights for each tile.
    """
    weights = 4 * len(subproblem.k) * subproblem.reduction_length
    return subproblem.y.channels_last and weights <= _CACHED_WEIGHTS
