"""Pooling, with its gradients."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import INT32
from vkconv.core.tensor import Tensor
from vkconv.functional import pools
from vkconv.functional.resample import resampled
from vkconv.ir.peaks import FindPeaks, ToPeaks
from vkconv.ir.resample import Adaptive, Adjoint, Pooling, Rule
from vkconv.torch.operands import as_type
from vkconv.torch.registry import handles, require

Rules = dict[int, Rule]


def gradient(dy: Any, rules: Mapping[int, Rule]) -> Tensor:
    """Of the weighted sums that these rules give."""
    return resampled("gradient", dy, {axis: Adjoint.of(rule) for axis, rule in rules.items()})


def _windows(rank: int, x: Any, *window: Sequence[int], ceil_mode: bool, **more: Any) -> Rules:
    taps, stride, padding, dilation = window
    listed = (
        parsing.repeat("pool", "a size", each, rank)
        for each in (taps, stride or taps, padding, dilation)
    )
    return {
        axis: Pooling.fitted(
            x.shape[axis], ceil_mode, taps=n, stride=s, dilation=d, before=p, after=p, **more
        )
        for axis, (n, s, p, d) in enumerate(zip(*listed, strict=True), len(x.shape) - rank)
    }


def _max_windows(rank: int, x: Any, *window: Any) -> Rules:
    return _windows(rank, x, *window[:-1], ceil_mode=window[-1])


def _mean_windows(rank: int, x: Any, *window: Any) -> Rules:
    *sizes, ceil_mode, counts_padding, divisor = window
    rules = _windows(rank, x, *sizes, [1], ceil_mode=ceil_mode, counts_padding=counts_padding)
    if divisor is None:
        return rules
    shares = zip(rules.items(), (divisor, 1, 1), strict=False)
    return {axis: dataclasses.replace(rule, divisor=share) for (axis, rule), share in shares}  # type: ignore[call-arg]


def _adaptive(x: Any, size: Sequence[int]) -> Rules:
    require(0 not in size, "an empty result")
    axes = enumerate(size, len(x.shape) - len(size))
    return {axis: Adaptive(x.shape[axis], outputs) for axis, outputs in axes}


def _listed(x: Any, rules: Rules) -> tuple[Rule | None, ...]:
    return tuple(map(rules.get, range(len(x.shape))))


def _mean(x: Any, rules: Rules) -> Tensor:
    require(x.dtype.kind == "f", "integers")
    return pools.by_rules("avg_pool", x, rules, maximum=False)


def _peaks(x: Any, rules: Rules) -> tuple[Tensor, Tensor]:
    require(x.dtype.kind == "f", "integers")
    places = apply("max_pool", FindPeaks(_listed(x, rules)), {"x": x})
    return pools.by_rules("max_pool", x, rules, maximum=True), places


def _to_peaks(dy: Any, rules: Rules, places: Any) -> Tensor:
    given = {"x": dy, "places": as_type(places, INT32)}
    return apply("max_pool_backward", ToPeaks(_listed(dy, rules)), given)


def _register(rank: int) -> None:
    @handles(f"max_pool{rank}d_with_indices")
    def max_pool(x: Any, *window: Any) -> tuple[Tensor, Tensor]:
        return _peaks(x, _max_windows(rank, x, *window))

    @handles(f"max_pool{rank}d_with_indices_backward")
    def max_pool_backward(dy: Any, x: Any, *window_and_places: Any) -> Tensor:
        *window, places = window_and_places
        return _to_peaks(dy, _max_windows(rank, x, *window), places)

    @handles(f"avg_pool{rank}d")
    def avg_pool(x: Any, *window: Any) -> Tensor:
        return _mean(x, _mean_windows(rank, x, *window))

    @handles(f"avg_pool{rank}d_backward")
    def avg_pool_backward(dy: Any, x: Any, *window: Any) -> Tensor:
        return gradient(dy, _mean_windows(rank, x, *window))

    @handles(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(x: Any, size: Sequence[int]) -> tuple[Tensor, Tensor]:
        return _peaks(x, _adaptive(x, size))

    @handles(f"adaptive_max_pool{rank}d_backward")
    def adaptive_max_pool_backward(dy: Any, x: Any, places: Any) -> Tensor:
        return _to_peaks(dy, _adaptive(x, dy.shape[-rank:]), places)

    @handles(f"_adaptive_avg_pool{rank}d")
    def adaptive_avg_pool(x: Any, size: Sequence[int]) -> Tensor:
        return _mean(x, _adaptive(x, size))

    @handles(f"_adaptive_avg_pool{rank}d_backward")
    def adaptive_avg_pool_backward(dy: Any, x: Any) -> Tensor:
        return gradient(dy, _adaptive(x, dy.shape[-rank:]))


_register(2)
_register(3)
