"""Resizing and padding, with their gradients."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor
from vkconv.functional import resample
from vkconv.functional.windows import resampled_gradient
from vkconv.ir.rules import Resizing
from vkconv.torch.operands import in_result_type
from vkconv.torch.operators import casts
from vkconv.torch.registry import handles, require

RESIZES = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), "linear"),
    "upsample_bicubic2d": "bicubic",
    "_upsample_bilinear2d_aa": "linear",
    "_upsample_bicubic2d_aa": "bicubic",
}


def _rules(
    name: str, size: Sequence[int], output: Sequence[int], *options: Any
) -> dict[int, Resizing]:
    """`options` are `align_corners`, which the nearest modes lack, and the scales."""
    aligned, *scales = (False, *options) if "nearest" in name else options
    antialias = name.endswith("_aa")
    return resample.resize_rules(RESIZES[name], size[2:], output, scales, aligned, antialias)


def _resize(name: str, x: Tensor, output: Sequence[int], *options: object) -> Tensor:
    require(x.dtype.kind == "f" or "nearest" in name, "integers")
    return resample.resized(x, _rules(name, x.shape, output, *options))


def _resize_backward(
    name: str, dy: Tensor, output: Sequence[int], size: Sequence[int], *options: object
) -> Tensor:
    return resampled_gradient(dy, _rules(name, size, output, *options))


for _name in RESIZES:
    handles(_name)(functools.partial(_resize, _name))
    handles(f"{_name}_backward")(functools.partial(_resize_backward, _name))


def pads_by_axis(x: Tensor, pads: Sequence[int]) -> Array:
    """PyTorch lists the pads from the last axis on."""
    return np.array([*pads, *[0] * (2 * x.ndim - len(pads))], int).reshape(x.ndim, 2)[::-1]


@handles("constant_pad_nd")
def constant_pad(x: Tensor, pads: Sequence[int], value: float) -> Tensor:
    return resample.padded(
        in_result_type(x), pads_by_axis(x, pads), fill=casts.checked_number(value).item()
    )


def _pad(mode: str, x: Tensor, pads: Sequence[int]) -> Tensor:
    return resample.padded(x, pads_by_axis(x, pads), mode, crops_last=True)


def _pad_backward(mode: str, dy: Tensor, x: Tensor, pads: Sequence[int]) -> Tensor:
    return resample.padded_gradient(dy, x.shape, pads_by_axis(x, pads), mode)


for _name, _mode in (("reflection", "reflect"), ("replication", "edge")):
    for _rank in (1, 2, 3):
        handles(f"{_name}_pad{_rank}d")(functools.partial(_pad, _mode))
        handles(f"{_name}_pad{_rank}d_backward")(functools.partial(_pad_backward, _mode))
