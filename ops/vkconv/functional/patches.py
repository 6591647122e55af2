"""Cutting an image into overlapping patches, and adding such patches up. They follow PyTorch."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from vkconv.core import parsing
from vkconv.core.dtypes import INT32
from vkconv.core.operands import check_size, constant
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional.index import taken
from vkconv.functional.operands import floats
from vkconv.functional.reduce import reduced
from vkconv.functional.resample import pad, padded
from vkconv.functional.shape import moveaxis


def unfold(
    x: ArrayLike,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Tensor:
    """The patches of x (N, C, H, W) or (C, H, W), as (N, C·taps, patches) or without N."""
    op, y = "unfold", floats(x, "unfold", "x")
    if y.ndim not in (3, 4):
        raise ValueError(f"{op}: x must be (N, C, H, W) or (C, H, W), got shape {y.shape}")
    taps = parsing.per_axis(op, "kernel_size", kernel_size, 2, 1)
    strides = parsing.per_axis(op, "stride", stride, 2, 1)
    dilations = parsing.per_axis(op, "dilation", dilation, 2, 1)
    pads = (0,) * (y.ndim - 2) + parsing.per_axis(op, "padding", padding, 2, 0)
    y, first = padded(y, np.stack([pads, pads], 1)), y.ndim - 2
    for axis, window in enumerate(zip(taps, strides, dilations, strict=True), first):
        y = sliding(y, axis, *window)
    *batch, channels, rows, columns, height, width = y.shape
    if not rows * columns:
        raise ValueError(f"{op}: the window is larger than x with its padding")
    return moveaxis(y, (-2, -1), (-4, -3)).reshape(
        *batch, channels * height * width, rows * columns
    )


def fold(
    x: ArrayLike,
    output_size: PerAxis,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Tensor:
    """The image in which patches such as `unfold` gives are added up, each in its place."""
    op = "fold"
    image = parsing.per_axis(op, "output_size", output_size, 2, 1)
    pairs = [(each, each) for each in parsing.per_axis(op, "padding", padding, 2, 0)]
    return col2im(floats(x, op, "x"), image, kernel_size, stride, dilation, pairs)


def sliding(x: Tensor, axis: int, taps: int, stride: int, dilation: int = 1) -> Tensor:
    """x with its windows along an axis, and their taps on a new last axis."""
    starts = np.arange(0, x.shape[axis] - (taps - 1) * dilation, stride)
    places = constant(starts[:, None] + np.arange(taps) * dilation, INT32)
    return moveaxis(taken(x, places, axis), axis + 1, -1)


def col2im(
    x: Tensor,
    image: Sequence[int],
    kernel_size: PerAxis,
    stride: PerAxis,
    dilation: PerAxis,
    pairs: Sequence[tuple[int, int]],
) -> Tensor:
    """`fold` for any number of axes. Each place adds up the taps that land on it, axis by axis."""
    op, rank = "fold", len(image)
    taps = parsing.per_axis(op, "kernel_size", kernel_size, rank, 1)
    strides = parsing.per_axis(op, "stride", stride, rank, 1)
    dilations = parsing.per_axis(op, "dilation", dilation, rank, 1)
    room = np.sum(pairs, 1) + image - (np.array(taps) - 1) * dilations - 1
    blocks, area = np.maximum(room // strides + 1, 0).tolist(), math.prod(taps)
    if x.ndim not in (2, 3) or x.shape[-2] % area or x.shape[-1] != math.prod(blocks):
        raise ValueError(f"{op}: x must be (N, C·{area}, {math.prod(blocks)}), got {x.shape}")
    planes = *x.shape[:-2], x.shape[-2] // area
    y = x.reshape(math.prod(planes), *taps, *blocks)
    # Each axis of the taps goes beside its axis of the blocks.
    y = y.transpose(0, *(1 + axis + side for axis in range(rank) for side in (0, rank)))
    for axis in range(rank):
        y = _overlapped(y, 1 + axis, image[axis], strides[axis], dilations[axis], pairs[axis][0])
    return y.reshape(*planes, *image)


def _overlapped(x: Tensor, axis: int, size: int, stride: int, dilation: int, before: int) -> Tensor:
    """Joins the taps along `axis` and the blocks along the next one into `size` places."""
    (taps, blocks), rest = x.shape[axis : axis + 2], x.shape[axis + 2 :]
    check_size([taps, blocks], 8)
    places = np.add.outer(np.arange(taps) * dilation, np.arange(blocks) * stride).ravel() - before
    in_order = np.argsort(places, kind="stable")
    starts = np.searchsorted(places[in_order], np.arange(size + 1))
    check_size([size, most := np.diff(starts).max(initial=1)], 8)
    # A place's list of sources is filled up with a zero that follows the last one.
    listed = starts[:-1, None] + np.arange(most)
    sources = np.where(listed < starts[1:, None], in_order.take(listed, mode="clip"), taps * blocks)
    flat = x.reshape(*x.shape[:axis], taps * blocks, *rest)
    with_zero = pad(flat, [(0, int(each == axis)) for each in range(flat.ndim)])
    terms = taken(with_zero, constant(sources), axis)
    return reduced("sum", terms, "sum", (axis + 1,), keepdims=False)
