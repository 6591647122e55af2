"""Cutting an image into overlapping patches, and adding such patches up. They follow PyTorch."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler.apply import move
from vkconv.core import parsing
from vkconv.core.operands import constant
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional.index import scattered
from vkconv.functional.known import filled
from vkconv.functional.operands import floats
from vkconv.functional.resample import padded
from vkconv.functional.shape import along, apart, moveaxis
from vkconv.functional.windows import KERNEL_TYPES, resampled
from vkconv.ir.movement import Frames
from vkconv.ir.op import with_size
from vkconv.ir.rules import Overlap


def unfold(
    x: ArrayLike,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Tensor:
    """The patches of x (N, C, H, W) or (C, H, W), as (N, C·taps, patches) or without N."""
    op, source = "unfold", floats(x, "unfold", "x")
    if source.ndim not in (3, 4):
        raise ValueError(f"{op}: x must be (N, C, H, W) or (C, H, W), got {source.shape}")
    taps = parsing.per_axis(op, "kernel_size", kernel_size, 2, 1)
    strides = parsing.per_axis(op, "stride", stride, 2, 1)
    dilations = parsing.per_axis(op, "dilation", dilation, 2, 1)
    pads = (0,) * (source.ndim - 2) + parsing.per_axis(op, "padding", padding, 2, 0)
    y, first = padded(source, np.stack([pads, pads], 1)), source.ndim - 2
    if any(np.subtract(taps, 1) * dilations >= y.shape[first:]):
        raise ValueError(f"{op}: the window is larger than x with its padding")
    for axis, window in enumerate(zip(taps, strides, dilations, strict=True), first):
        y = sliding(y, axis, *window)
    *batch, channels, rows, columns, height, width = y.shape
    patches = moveaxis(y, (-2, -1), (-4, -3))
    return apart(patches.reshape(*batch, channels * height * width, rows * columns), source)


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
    """A view of x with its windows along an axis, and their taps on a new last axis."""
    frames = move("frames", Frames(axis, (taps - 1) * dilation + 1, stride), x)
    return moveaxis(frames, axis + 1, -1)[..., ::dilation]


def overlap_added(windows: Tensor, axis: int, size: int, stride: int) -> Tensor:
    """The reverse of `sliding`: the windows are added up, each in its place among `size`.

    Places are counted in the longest runs that stay together, which keeps the table small.
    """
    *shape, taps = windows.shape
    before, count, after, run = shape[:axis], shape[axis], shape[axis + 1 :], math.gcd(taps, stride)
    in_runs = moveaxis(windows, -1, axis + 1).reshape(*before, count, taps // run, run, *after)
    runs = -(-size // run)
    y = _overlapped(in_runs, axis, runs, (stride // run, 1))
    return along(y.reshape(*before, runs * run, *after), axis, range(size))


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
        y = _overlapped(y, 1 + axis, image[axis], (dilations[axis], strides[axis]), pairs[axis][0])
    return y.reshape(*planes, *image)


def _overlapped(x: Tensor, axis: int, size: int, steps: tuple[int, int], before: int = 0) -> Tensor:
    """Joins `axis` and the next one into `size` places. Along each, the place moves by its step."""
    rows, columns = x.shape[axis : axis + 2]
    flat = x.reshape(*x.shape[:axis], rows * columns, *x.shape[axis + 2 :])
    if x.dtype in KERNEL_TYPES and x.size and size:
        return resampled(
            "fold", flat, {axis: Overlap(rows * columns, size, columns, *steps, before)}
        )
    # The other types are scattered, which keeps them exact.
    places = np.add.outer(np.arange(rows) * steps[0], np.arange(columns) * steps[1])
    zeros = filled(with_size(flat.shape, axis, places.max(initial=before + size) + 1), 0, x.dtype)
    listed = constant(places.reshape(with_size((1,) * flat.ndim, axis, places.size)))
    return along(scattered(zeros, listed, flat, axis, "sum"), axis, range(before, before + size))
