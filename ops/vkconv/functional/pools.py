"""Pooling. The ops follow `torch.nn.functional`, with x as (N, C, ...) or (C, ...)."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler.guards import check_indices
from vkconv.core import parsing
from vkconv.core.dtypes import INT64
from vkconv.core.operands import operand
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional.index import ValuesAndIndices, scattered
from vkconv.functional.known import filled
from vkconv.functional.operands import as_type, floats
from vkconv.functional.windows import PoolWindow, adaptive_rules, peaks, pool_rules, pooled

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


def max_pool1d_with_indices(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> ValuesAndIndices:
    """`max_pool1d`, and the int64 place of each value in its flattened channel."""
    return _with_indices(1, x, (kernel_size, stride, padding, dilation), ceil_mode)


def max_pool2d_with_indices(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> ValuesAndIndices:
    """`max_pool2d`, and the int64 place of each value in its flattened channel."""
    return _with_indices(2, x, (kernel_size, stride, padding, dilation), ceil_mode)


def max_pool3d_with_indices(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> ValuesAndIndices:
    """`max_pool3d`, and the int64 place of each value in its flattened channel."""
    return _with_indices(3, x, (kernel_size, stride, padding, dilation), ceil_mode)


def max_unpool1d(
    x: ArrayLike,
    indices: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros in the shape of a max pool's input, with the values of x at the pool's indices."""
    return _max_unpool(1, x, indices, (kernel_size, stride, padding), output_size)


def max_unpool2d(
    x: ArrayLike,
    indices: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros in the shape of a max pool's input, with the values of x at the pool's indices."""
    return _max_unpool(2, x, indices, (kernel_size, stride, padding), output_size)


def max_unpool3d(
    x: ArrayLike,
    indices: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros in the shape of a max pool's input, with the values of x at the pool's indices."""
    return _max_unpool(3, x, indices, (kernel_size, stride, padding), output_size)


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


def _max_pool(rank: int, x: ArrayLike, window: PoolWindow, ceil_mode: bool) -> Tensor:
    op = f"max_pool{rank}d"
    source = _images(op, x, rank)
    return pooled(op, source, pool_rules(op, rank, source.shape, window, ceil_mode), maximum=True)


def _with_indices(rank: int, x: ArrayLike, window: PoolWindow, ceil_mode: bool) -> ValuesAndIndices:
    op = f"max_pool{rank}d_with_indices"
    source = _images(op, x, rank)
    values, places = peaks(source, pool_rules(op, rank, source.shape, window, ceil_mode))
    return ValuesAndIndices(values, as_type(places, INT64))


def _max_unpool(
    rank: int,
    x: ArrayLike,
    indices: ArrayLike,
    window: tuple[PerAxis, PerAxis | None, PerAxis],
    output_size: Sequence[int] | None,
) -> Tensor:
    op, (kernel_size, stride, padding) = f"max_unpool{rank}d", window
    source, places = _images(op, x, rank), operand(indices, op, "indices")
    if places.shape != source.shape:
        raise ValueError(f"{op}: indices must have the shape {source.shape}, got {places.shape}")
    taps = parsing.per_axis(op, "kernel_size", kernel_size, rank, 1)
    strides = taps if stride is None else parsing.per_axis(op, "stride", stride, rank, 1)
    pads = np.array(parsing.per_axis(op, "padding", padding, rank, 0))
    usual = (np.array(source.shape[-rank:]) - 1) * strides + taps - 2 * pads
    wanted = usual if output_size is None else output_size[-rank:]
    image = parsing.per_axis(op, "output_size", wanted, rank, 1)
    check_indices(places, area := math.prod(image), from_the_end=False)
    rows = math.prod(source.shape[:-rank]), math.prod(source.shape[-rank:])
    zeros = filled((rows[0], area), 0, source.dtype)
    y = scattered(zeros, places.reshape(rows), source.reshape(rows), 1)
    return y.reshape(*source.shape[:-rank], *image)


def _avg_pool(
    rank: int,
    x: ArrayLike,
    window: PoolWindow,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    op = f"avg_pool{rank}d"
    source = _images(op, x, rank)
    counts_padding = parsing.flag(op, "count_include_pad", counts_padding)
    if divisor is not None:
        divisor = parsing.integer(op, "divisor_override", divisor, 1)
    rules = pool_rules(op, rank, source.shape, window, ceil_mode, counts_padding, divisor)
    return pooled(op, source, rules, maximum=False)


def _adaptive(kind: str, rank: int, x: ArrayLike, output_size: OutputSize) -> Tensor:
    op = f"adaptive_{kind}_pool{rank}d"
    source = _images(op, x, rank)
    wanted = zip(
        parsing.repeat(op, "output_size", output_size, rank), source.shape[-rank:], strict=True
    )
    sizes = [own if size is None else size for size, own in wanted]
    return pooled(op, source, adaptive_rules(op, source.shape, sizes), maximum=kind == "max")


def _images(op: str, x: ArrayLike, rank: int) -> Tensor:
    source, axes = floats(x, op, "x"), ", ".join("DHW"[-rank:])
    if len(source.shape) - rank not in (1, 2) or 0 in source.shape[-rank:]:
        raise ValueError(
            f"{op}: x must be (N, C, {axes}) or (C, {axes}) with {axes} at least 1, "
            f"got shape {source.shape}"
        )
    return source
