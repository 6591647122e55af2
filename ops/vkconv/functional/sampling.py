"""Ops that read an image at places which a tensor gives. They follow PyTorch and torchvision."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler import guards
from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32, INT32, INT64, Shape
from vkconv.core.operands import check_size, constant
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional.conv import conv1d
from vkconv.functional.elementwise import evaluate, maximum
from vkconv.functional.matmul import matmul
from vkconv.functional.operands import as_type, floats
from vkconv.functional.shape import concat, shape_of
from vkconv.functional.sliding_window import SlidingWindow
from vkconv.ir.chain import call
from vkconv.ir.sample import MOST_SAMPLES, RoiAlign, Sample


def grid_sample(
    x: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = False,
) -> Tensor:
    """x (N, C, H, W) at the points of `grid` (N, P, Q, 2), or likewise with 1 or 3 spatial axes.

    A point's first coordinate is on the last axis of x, which reaches from −1 to 1. `mode` is
    "bilinear", "nearest" or "bicubic". `padding_mode` is "zeros", "border" or "reflection".
    """
    op = "grid_sample"
    source, points = floats(x, op, "x"), floats(grid, op, "grid")
    parsing.choice(op, "mode", mode, ("bilinear", "nearest", "bicubic"))
    parsing.choice(op, "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    aligned = align_corners is not None and parsing.flag(op, "align_corners", align_corners)
    if points.ndim != source.ndim or points.shape[-1:] != (source.ndim - 2,):
        raise ValueError(f"{op}: x {source.shape} cannot be sampled at a grid of {points.shape}")
    halves = (np.array(source.shape[:1:-1], np.float32) - aligned) / 2
    to_pixels = call("add", call("mul", call("add", "a", 1.0), "b"), 0.0 if aligned else -0.5)
    pixels = evaluate(op, to_pixels, points, constant(halves), dtype=FLOAT32)
    names = {"border": "edge", "reflection": "reflect" if aligned else "symmetric"}
    sample = Sample(mode.removeprefix("bi"), names.get(padding_mode, padding_mode))
    return apply(op, sample, {"x": source, "points": pixels})


def affine_grid(
    theta: ArrayLike, size: Sequence[int], align_corners: bool | None = False
) -> Tensor:
    """The grid with which `grid_sample` applies affine maps, for a result of this size.

    `theta` is (N, 2, 3) for a size of (N, C, H, W), or (N, 3, 4) for (N, C, D, H, W).
    """
    op = "affine_grid"
    aligned = align_corners is not None and parsing.flag(op, "align_corners", align_corners)
    return mapped_grid(floats(theta, op, "theta"), shape_of(op, size), aligned)


def mapped_grid(theta: Tensor, shape: Shape, aligned: bool, single: float = 0) -> Tensor:
    """`affine_grid`. `single` is the coordinate on an axis of size 1, if corners are aligned."""
    image, rank = shape[2:], len(shape) - 2
    if rank not in (2, 3) or theta.shape != (shape[0], rank, rank + 1):
        raise ValueError(f"affine_grid: theta {theta.shape} does not suit the size {shape}")
    check_size([*image, rank + 1], 8)
    if aligned:
        lines = [np.linspace(-1, 1, n) if n != 1 else np.array([single]) for n in image]
    else:
        lines = [(2 * np.arange(n) + 1 - n) / n for n in image]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(image)], -1)
    rows = constant(points.reshape(-1, rank + 1), np.promote_types(theta.dtype, FLOAT32))
    return as_type(matmul(rows, theta.mT), theta.dtype).reshape(shape[0], *image, rank)


def roi_align(
    x: ArrayLike,
    boxes: ArrayLike,
    output_size: PerAxis,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """The means in a grid of bins over each box, from x (N, C, H, W).

    `boxes` is (K, 5): the index of an image, and the left, top, right and bottom.
    """
    op = "roi_align"
    source, listed = floats(x, op, "x"), floats(boxes, op, "boxes")
    if listed.shape[1:] != (5,):
        raise ValueError(f"{op}: boxes must be (K, 5), got shape {listed.shape}")
    scale = parsing.number(op, "spatial_scale", spatial_scale)
    samples = max(parsing.integer(op, "sampling_ratio", sampling_ratio, -1, MOST_SAMPLES), 0)
    shifted = parsing.flag(op, "aligned", aligned)
    return pooled_regions(source, listed[:, 1:], listed[:, 0], output_size, scale, samples, shifted)


def pooled_regions(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    size: PerAxis,
    scale: float,
    samples: int,
    shifted: bool,
    takes_maximum: bool = False,
) -> Tensor:
    """`roi_align`, with the images' indices apart from the boxes."""
    height, width = parsing.per_axis("roi_align", "output_size", size, 2, 1)
    images = as_type(images, INT64)
    guards.check_range(images, "a batch index", 0, len(x) - 1)
    guards.watch(boxes)
    corners = as_type(boxes, FLOAT32) * scale - (0.5 if shifted else 0.0)
    extents = corners[:, 2:] - corners[:, :2]
    extents = extents if shifted else maximum(extents, 1)
    if not samples:
        needed = call("clip", call("ceil", call("div", "a", "b")), 0.0, 2.0**30)
        counts = evaluate("samples", needed, extents, constant([width, height], "f"), dtype=INT32)
        guards.check_range(counts, "the pixels on a side of a bin", 0, MOST_SAMPLES)
    given = {"x": x, "regions": concat([corners[:, :2], extents], 1), "images": images}
    return apply("roi_align", RoiAlign((height, width), samples, takes_maximum), given)


def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    window: SlidingWindow,
    groups: int,
    offset_groups: int,
) -> Tensor:
    """A convolution with moved taps. They are sampled, and then go through a 1×1 convolution."""
    (batch, channels, *image), taps, outputs = x.shape, w.shape[2:], offset.shape[2:]
    rank, count, places = len(image), math.prod(taps), math.prod(outputs)
    planes = batch * offset_groups
    check_size([count, places, rank], 8)
    pads_before = [before for before, _ in window.padding(image, taps)]
    corners = np.indices(outputs).reshape(rank, places).T * window.strides - pads_before
    unmoved = corners + (np.indices(taps).reshape(rank, count).T * window.dilations)[:, None]
    moves = as_type(offset, FLOAT32).reshape(planes, count, rank, places).mT
    given = {
        "x": x.reshape(planes, channels // offset_groups, *image),
        "points": moves[..., ::-1] + constant(unmoved[..., ::-1], FLOAT32),
    }
    sampled = apply("deform_conv", Sample("linear", "zeros"), given)
    if mask is not None:
        sampled = sampled * mask.reshape(planes, 1, count, places)
    filters = w.reshape(len(w), w.shape[1] * count, 1)
    y = conv1d(sampled.reshape(batch, channels * count, places), filters, bias, groups=groups)
    return y.reshape(batch, len(w), *outputs)
