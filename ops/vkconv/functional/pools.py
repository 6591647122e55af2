"""Pooling. The ops follow `torch.nn.functional`, with x as (N, C, ...) or (C, ...)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from vkconv.core import parsing
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional.operands import floats
from vkconv.functional.reduce import reduced
from vkconv.functional.resample import resampled
from vkconv.ir.resample import Adaptive, Pooling, Rule

OutputSize: TypeAlias = int | Sequence[int | None]


def max_pool1d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value of each window along the last axis. Padding never wins."""
    return _max_pool(1, x, (kernel_size, stride, padding, dilation), ceil_mode)


def max_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value of each window of the last 2 axes. Padding never wins."""
    return _max_pool(2, x, (kernel_size, stride, padding, dilation), ceil_mode)


def max_pool3d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value of each window of the last 3 axes. Padding never wins."""
    return _max_pool(3, x, (kernel_size, stride, padding, dilation), ceil_mode)


def avg_pool1d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window along the last axis."""
    window = (kernel_size, stride, padding, 1)
    return _avg_pool(1, x, window, ceil_mode, count_include_pad, None)


def avg_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of the last 2 axes."""
    window = (kernel_size, stride, padding, 1)
    return _avg_pool(2, x, window, ceil_mode, count_include_pad, divisor_override)


def avg_pool3d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of the last 3 axes."""
    window = (kernel_size, stride, padding, 1)
    return _avg_pool(3, x, window, ceil_mode, count_include_pad, divisor_override)


def adaptive_avg_pool1d(x: ArrayLike, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` windows. A size of 1 pools globally."""
    return _adaptive("avg", 1, x, output_size)


def adaptive_avg_pool2d(x: ArrayLike, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` windows. A size of 1 pools globally."""
    return _adaptive("avg", 2, x, output_size)


def adaptive_avg_pool3d(x: ArrayLike, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` windows. A size of 1 pools globally."""
    return _adaptive("avg", 3, x, output_size)


def adaptive_max_pool1d(x: ArrayLike, output_size: OutputSize) -> Tensor:
    """The largest value of each of `output_size` windows. A size of 1 pools globally."""
    return _adaptive("max", 1, x, output_size)


def adaptive_max_pool2d(x: ArrayLike, output_size: OutputSize) -> Tensor:
    """The largest value of each of `output_size` windows. A size of 1 pools globally."""
    return _adaptive("max", 2, x, output_size)


def adaptive_max_pool3d(x: ArrayLike, output_size: OutputSize) -> Tensor:
    """The largest value of each of `output_size` windows. A size of 1 pools globally."""
    return _adaptive("max", 3, x, output_size)


def pooled(
    op: str, x: Tensor, windows: list[dict[str, Any]], ceil_mode: bool, maximum: bool
) -> Tensor:
    """`windows` has the fields of a `Pooling` for each of the last axes."""
    first = len(x.shape) - len(windows)
    rules = {
        axis: Pooling.fitted(x.shape[axis], ceil_mode, **window)
        for axis, window in enumerate(windows, first)
    }
    if any(rule.outputs < 1 for rule in rules.values()):
        raise ValueError(f"{op}: the window is larger than x {x.shape} with its padding")
    return by_rules(op, x, rules, maximum)


def by_rules(op: str, x: Tensor, rules: Mapping[int, Rule], maximum: bool) -> Tensor:
    if all(map(_is_global, rules.values())):
        return reduced(op, x, "max" if maximum else "mean", tuple(rules), keepdims=True)
    return resampled(op, x, rules, maximum, -math.inf if maximum else 0)


def _is_global(rule: Rule) -> bool:
    if isinstance(rule, Pooling):
        return rule == Pooling(rule.size, 1, rule.size, rule.stride)
    return rule.outputs == 1


def _max_pool(rank: int, x: ArrayLike, window: tuple[Any, ...], ceil_mode: bool) -> Tensor:
    op = f"max_pool{rank}d"
    ceil_mode = parsing.flag(op, "ceil_mode", ceil_mode)
    return pooled(op, _images(op, x, rank), _windows(op, rank, *window), ceil_mode, maximum=True)


def _avg_pool(
    rank: int,
    x: ArrayLike,
    window: tuple[Any, ...],
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    op = f"avg_pool{rank}d"
    ceil_mode = parsing.flag(op, "ceil_mode", ceil_mode)
    counts_padding = parsing.flag(op, "count_include_pad", counts_padding)
    windows = _windows(op, rank, *window, counts_padding=counts_padding)
    if divisor is not None:
        shares = [parsing.integer(op, "divisor_override", divisor, 1), 1, 1]
        windows = [each | {"divisor": share} for each, share in zip(windows, shares, strict=False)]
    return pooled(op, _images(op, x, rank), windows, ceil_mode, maximum=False)


def _adaptive(kind: str, rank: int, x: ArrayLike, output_size: OutputSize) -> Tensor:
    op = f"adaptive_{kind}_pool{rank}d"
    source = _images(op, x, rank)
    rules = {}
    for axis, wanted in enumerate(parsing.repeat(op, "output_size", output_size, rank), -rank):
        size = source.shape[axis]
        outputs = size if wanted is None else parsing.integer(op, "output_size", wanted, 1)
        rules[axis % len(source.shape)] = Adaptive(size, outputs)
    return by_rules(op, source, rules, maximum=kind == "max")


def _images(op: str, x: ArrayLike, rank: int) -> Tensor:
    source, axes = floats(x, op, "x"), ", ".join("DHW"[-rank:])
    if len(source.shape) - rank not in (1, 2) or 0 in source.shape[-rank:]:
        raise ValueError(
            f"{op}: x must be (N, C, {axes}) or (C, {axes}) with {axes} at least 1, "
            f"got shape {source.shape}"
        )
    return source


def _windows(op: str, rank: int, *options: Any, **more: Any) -> list[dict[str, Any]]:
    kernel_size, stride, padding, dilation = options
    axes = zip(
        parsing.per_axis(op, "kernel_size", kernel_size, rank, 1),
        parsing.per_axis(op, "stride", kernel_size if stride is None else stride, rank, 1),
        parsing.per_axis(op, "dilation", dilation, rank, 1),
        parsing.per_axis(op, "padding", padding, rank, 0),
        strict=True,
    )
    windows = [
        {"taps": n, "stride": s, "dilation": d, "before": p, "after": p, **more}
        for n, s, d, p in axes
    ]
    if any(2 * w["before"] > (w["taps"] - 1) * w["dilation"] + 1 for w in windows):
        raise ValueError(f"{op}: padding can be at most half the window, got {padding!r}")
    return windows
