"""The operators that read an image at places which a tensor gives."""

from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor
from vkconv.functional import sampling
from vkconv.functional.sliding_window import SlidingWindow
from vkconv.ir.sample import MOST_SAMPLES
from vkconv.onnx.operands import ints
from vkconv.onnx.registry import operator

_MODES = {"linear": "bilinear", "cubic": "bicubic"}


@operator(
    "GridSample",
    "com.microsoft.GridSample",
    choices={
        "mode": ("nearest", *_MODES, *_MODES.values()),
        "padding_mode": ("zeros", "border", "reflection"),
    },
)
def grid_sample(
    X: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    return sampling.grid_sample(X, grid, _MODES.get(mode, mode), padding_mode, bool(align_corners))


@operator("AffineGrid", known=("size",))
def affine_grid(theta: Tensor, size: Array, *, align_corners: int = 0) -> Tensor:
    return sampling.mapped_grid(theta, tuple(ints(size)), bool(align_corners), single=1)


@operator(
    "RoiAlign",
    choices={
        "mode": ("avg", "max"),
        "coordinate_transformation_mode": ("half_pixel", "output_half_pixel"),
        "sampling_ratio": range(MOST_SAMPLES + 1),
    },
)
def roi_align(
    X: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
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
    bins = output_height, output_width
    return sampling.pooled_regions(
        X, rois, batch_indices, bins, spatial_scale, sampling_ratio, shifted, mode == "max"
    )


@operator("DeformConv")
def deform_conv(
    X: Tensor,
    W: Tensor,
    offset: Tensor,
    B: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    window: SlidingWindow,
    group: int = 1,
    offset_group: int = 1,
) -> Tensor:
    return sampling.deform_conv(X, W, offset, B, mask, window, group, offset_group)
