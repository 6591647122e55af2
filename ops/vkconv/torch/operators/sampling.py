"""Reading an image at the places that a tensor gives, with the gradients."""

from collections.abc import Sequence

from vkconv.core.tensor import Tensor
from vkconv.functional import sampling, sampling_gradients
from vkconv.torch.registry import handles

_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


@handles("grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    return sampling.grid_sample(x, grid, _MODES[mode], _PADDINGS[padding], align_corners)


@handles("grid_sampler_2d_backward grid_sampler_3d_backward")
def grid_sample_backward(
    dy: Tensor,
    x: Tensor,
    grid: Tensor,
    mode: int,
    padding: int,
    align_corners: bool,
    wanted: Sequence[bool],
) -> tuple[Tensor, Tensor]:
    options = _MODES[mode], _PADDINGS[padding], align_corners
    return sampling_gradients.of_grid_sample(dy, x, grid, *options)


@handles("torchvision.roi_align")
def roi_align(
    x: Tensor, boxes: Tensor, scale: float, rows: int, columns: int, samples: int, aligned: bool
) -> Tensor:
    return sampling.roi_align(x, boxes, (rows, columns), scale, max(samples, 0), aligned)


@handles("torchvision._roi_align_backward")
def roi_align_backward(
    dy: Tensor, boxes: Tensor, scale: float, rows: int, columns: int, *rest: int
) -> Tensor:
    *shape, samples, aligned = rest
    options = scale, max(samples, 0), bool(aligned)
    return sampling_gradients.of_roi_align(dy, boxes, tuple(shape), *options)
