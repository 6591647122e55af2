"""The operators that read an image at places which a tensor gives."""

import math
from typing import Any

import numpy as np

from vkconv.compiler import guards
from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32, INT32, INT64
from vkconv.core.tensor import Tensor
from vkconv.functional.conv import conv1d
from vkconv.functional.elementwise import evaluate, maximum
from vkconv.functional.resample import sampled
from vkconv.functional.shape import concat, transpose
from vkconv.ir.elementwise import call
from vkconv.ir.sample import MOST_SAMPLES, RoiAlign, Sample
from vkconv.onnx.operands import as_type, check_size
from vkconv.onnx.operators.layers import padding
from vkconv.onnx.registry import operator


@operator(
    "GridSample",
    "com.microsoft.GridSample",
    choices={
        "mode": ("nearest", "linear", "bilinear", "cubic", "bicubic"),
        "padding_mode": ("zeros", "border", "reflection"),
    },
)
def grid_sample(
    X: Any, grid: Any, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    return sampled(X, grid, mode.removeprefix("bi"), padding_mode, bool(align_corners))


@operator(
    "RoiAlign",
    choices={
        "mode": ("avg", "max"),
        "coordinate_transformation_mode": ("half_pixel", "output_half_pixel"),
        "sampling_ratio": range(MOST_SAMPLES + 1),
    },
)
def roi_align(
    X: Any,
    rois: Any,
    batch_indices: Any,
    *,
    opset: int,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    shifted = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    guards.check_range(batch_indices, "a batch index", 0, len(X) - 1)
    guards.watch(rois)
    bins = parsing.per_axis("RoiAlign", "the output's size", [output_height, output_width], 2, 1)
    corners = as_type(rois, FLOAT32) * spatial_scale - 0.5 * shifted
    extents = corners[:, 2:] - corners[:, :2]
    extents = extents if shifted else maximum(extents, 1)
    if not sampling_ratio:
        samples = call("clip", call("ceil", call("div", "a", "b")), 0.0, 2.0**30)
        counts = evaluate("samples", samples, extents, np.float32(bins[::-1]), dtype=INT32)  # type: ignore[arg-type]
        guards.check_range(counts, "the pixels on a side of a bin", 0, MOST_SAMPLES)
    given = {
        "x": X,
        "regions": concat([corners[:, :2], extents], 1),
        "images": as_type(batch_indices, INT64),
    }
    return apply("roi_align", RoiAlign((bins[0], bins[1]), sampling_ratio, mode == "max"), given)


@operator("DeformConv")
def deform_conv(
    X: Any,
    W: Any,
    offset: Any,
    B: Any = None,
    mask: Any = None,
    *,
    dilations: Any = 1,
    group: int = 1,
    kernel_shape: Any = None,
    offset_group: int = 1,
    pads: Any = None,
    strides: Any = 1,
) -> Tensor:
    """The taps are sampled, and then go through a 1×1 convolution."""
    (batch, channels, *image), taps, outputs = X.shape, W.shape[2:], offset.shape[2:]
    rank, count, places, planes = (
        len(image),
        math.prod(taps),
        math.prod(outputs),
        batch * offset_group,
    )
    check_size([count, places, rank], 8)
    before = np.array(padding("", pads, image, taps, strides, dilations))[:, 0]
    corners = np.indices(outputs).reshape(rank, places).T * strides - before
    unmoved = corners + (np.indices(taps).reshape(rank, count).T * dilations)[:, None]
    moves = transpose(as_type(offset, FLOAT32).reshape(planes, count, rank, places), (0, 1, 3, 2))
    given = {
        "x": X.reshape(planes, channels // offset_group, *image),
        "points": moves[..., ::-1] + unmoved[..., ::-1],
    }
    sampled = apply("deform_conv", Sample("linear", "zeros"), given)
    sampled = sampled if mask is None else sampled * mask.reshape(planes, 1, count, places)
    w = W.reshape(len(W), W.shape[1] * count, 1)
    y = conv1d(sampled.reshape(batch, channels * count, places), w, B, groups=group)
    return y.reshape(batch, len(W), *outputs)
