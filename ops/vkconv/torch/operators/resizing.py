"""Resizing, sampling and padding with an image's own values, with their gradients."""

import functools
from collections.abc import Sequence
from typing import Any

from vkconv.core.tensor import Tensor
from vkconv.functional.resample import pad, resampled, sampled
from vkconv.ir.resample import Filtering, Padding, Resizing, Rule
from vkconv.torch.operators.movement import constant_pad, cropped
from vkconv.torch.operators.pools import gradient
from vkconv.torch.registry import handles, require

RESIZES = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), "linear"),
    "upsample_bicubic2d": "cubic",
    "_upsample_bilinear2d_aa": "antialiased linear",
    "_upsample_bicubic2d_aa": "antialiased cubic",
}


def _rules(mode: str, size: Sequence[int], output: Sequence[int], *options: Any) -> dict[int, Rule]:
    """`options` are `align_corners`, which the nearest modes lack, and the scales."""
    aligned, scales = (False, options) if "nearest" in mode else (options[0], options[1:])
    antialias = mode.startswith("antialiased")
    require(not (aligned and antialias), "both align_corners and antialias")
    coordinates = "align_corners" if aligned else "half_pixel"
    rules: dict[int, Rule] = {}
    for axis, (n, m, given) in enumerate(zip(size[2:], output, scales, strict=True), 2):
        scale = given or m / n
        if "nearest" in mode:
            rules[axis] = Resizing(n, m, 1 if m == n else scale, f"pytorch_{mode}", "floor")
        elif mode == "linear":
            rules[axis] = Resizing(n, m, 1 if m == n else scale, coordinates)
        else:
            cubic = None if "linear" in mode else -0.5 if antialias else -0.75
            rules[axis] = Filtering(
                n,
                m,
                scale,
                coordinates,
                cubic=cubic,
                antialias=antialias,
                excludes_outside=antialias,
            )
    return rules


def _resize(mode: str, x: Any, output: Sequence[int], *options: Any) -> Tensor:
    require(x.dtype.kind == "f", "integers")
    return resampled("interpolate", x, _rules(mode, x.shape, output, *options))


def _resize_backward(
    mode: str, dy: Any, output: Sequence[int], size: Sequence[int], *options: Any
) -> Tensor:
    return gradient(dy, _rules(mode, size, output, *options))


for _name, _mode in RESIZES.items():
    handles(_name)(functools.partial(_resize, _mode))
    handles(f"{_name}_backward")(functools.partial(_resize_backward, _mode))


def _pad(mode: str, x: Any, pads: Sequence[int]) -> Any:
    """What is padded is all of x, and not what negative pads leave of it."""
    padded = pad(x, cropped(x, [max(each, 0) for each in pads])[1], mode)
    return cropped(padded, [min(each, 0) for each in pads])[0]


def _pad_backward(mode: str, dy: Any, x: Any, pads: Sequence[int]) -> Any:
    dy = constant_pad(dy, [-min(each, 0) for each in pads], 0)
    pairs = enumerate(cropped(x, [max(each, 0) for each in pads])[1])
    rules = {a: Padding(x.shape[a], dy.shape[a], pair[0], mode) for a, pair in pairs if any(pair)}
    return gradient(dy, rules) if rules else dy


for _name, _mode in (("reflection", "reflect"), ("replication", "edge")):
    for _rank in (1, 2, 3):
        handles(f"{_name}_pad{_rank}d")(functools.partial(_pad, _mode))
        handles(f"{_name}_pad{_rank}d_backward")(functools.partial(_pad_backward, _mode))


@handles("grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Any, grid: Any, mode: int, padding: int, align_corners: bool) -> Tensor:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return sampled(x, grid, modes[mode], paddings[padding], align_corners)
