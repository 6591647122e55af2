"""Pooling, with its gradients."""

from collections.abc import Sequence
from typing import Any

from vkconv.core.tensor import Tensor
from vkconv.functional import windows
from vkconv.ir.rules import Rules
from vkconv.torch.registry import handles, require


def _register(rank: int) -> None:
    def max_rules(
        x: Tensor,
        taps: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        ceil_mode: bool,
    ) -> Rules:
        window = taps, stride or None, padding, dilation
        return windows.pool_rules("max_pool", rank, x.shape, window, ceil_mode)

    def mean_rules(
        x: Tensor, taps: Sequence[int], stride: Sequence[int], padding: Sequence[int], *options: Any
    ) -> Rules:
        """The options are `ceil_mode`, `count_include_pad` and the divisor."""
        require(x.dtype.kind == "f", "integers")
        window = taps, stride or None, padding, 1
        return windows.pool_rules("avg_pool", rank, x.shape, window, *options)

    @handles(f"max_pool{rank}d_with_indices")
    def max_pool(x: Tensor, *window: Any) -> tuple[Tensor, Tensor]:
        return windows.peaks(x, max_rules(x, *window))

    @handles(f"max_pool{rank}d_with_indices_backward")
    def max_pool_backward(dy: Tensor, x: Tensor, *window_and_places: Any) -> Tensor:
        *window, places = window_and_places
        return windows.peaks_gradient(dy, max_rules(x, *window), places)

    @handles(f"avg_pool{rank}d")
    def avg_pool(x: Tensor, *window: Any) -> Tensor:
        return windows.pooled("avg_pool", x, mean_rules(x, *window), maximum=False)

    @handles(f"avg_pool{rank}d_backward")
    def avg_pool_backward(dy: Tensor, x: Tensor, *window: Any) -> Tensor:
        return windows.resampled_gradient(dy, mean_rules(x, *window))

    @handles(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(x: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
        return windows.peaks(x, _adaptive_rules(x, size))

    @handles(f"adaptive_max_pool{rank}d_backward")
    def adaptive_max_pool_backward(dy: Tensor, x: Tensor, places: Tensor) -> Tensor:
        return windows.peaks_gradient(dy, _adaptive_rules(x, dy.shape[-rank:]), places)

    @handles(f"_adaptive_avg_pool{rank}d")
    def adaptive_avg_pool(x: Tensor, size: Sequence[int]) -> Tensor:
        return windows.pooled("avg_pool", x, _adaptive_rules(x, size), maximum=False)

    @handles(f"_adaptive_avg_pool{rank}d_backward")
    def adaptive_avg_pool_backward(dy: Tensor, x: Tensor) -> Tensor:
        return windows.resampled_gradient(dy, _adaptive_rules(x, dy.shape[-rank:]))


def _adaptive_rules(x: Tensor, size: Sequence[int]) -> Rules:
    require(x.dtype.kind == "f", "integers")
    return windows.adaptive_rules("adaptive_pool", x.shape, size)


_register(2)
_register(3)
