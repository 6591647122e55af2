"""`Resize`, and `Upsample` before it."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from vkconv.core import parsing
from vkconv.core.dtypes import Array, Shape
from vkconv.core.tensor import Tensor
from vkconv.functional.resample import resized
from vkconv.ir.resample import COORDINATES, ROUNDINGS, Resizing
from vkconv.onnx.operands import ints
from vkconv.onnx.registry import operator

_Wanted: TypeAlias = dict[int, tuple[int, float]]
"""The outputs and the scale of each axis."""


@operator("Upsample", known=("scales",), choices={"mode": ("nearest", "linear", "bilinear")})
def upsample(X: Tensor, scales: Array | None, *, mode: str = "nearest") -> Tensor:
    rules = {}
    for axis, (outputs, scale) in _by_scales(X, tuple(range(X.ndim)), scales).items():
        rounding = None if mode != "nearest" else "ceil" if scale < 1 else "floor"
        rule = Resizing(X.shape[axis], outputs, scale, "asymmetric", rounding)
        rules[axis] = rule.filtered(-0.75, False, False) if mode == "cubic" else rule
    return _resized(X, rules)


@operator(
    "Resize",
    known=("roi", "scales", "sizes"),
    choices={
        "mode": ("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": COORDINATES,
        "nearest_mode": ROUNDINGS,
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    },
)
def resize(
    X: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    opset: int,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    keep_aspect_ratio_policy: str = "stretch",
    axes: Sequence[int] | None = None,
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    if opset < 11:
        return upsample(X, roi, mode=mode)  # The second input was `scales` then.
    chosen = parsing.axes("Resize", "axes", axes, X.ndim)
    if sizes is not None and sizes.size:
        wanted = _by_sizes(X, chosen, ints(sizes), keep_aspect_ratio_policy)
    else:
        wanted = _by_scales(X, chosen, scales)
    coordinates, crops = coordinate_transformation_mode, dict.fromkeys(chosen, (0.0, 1.0))
    if coordinates == "tf_crop_and_resize" and roi is not None and roi.size:
        cropped = chosen if roi.size == 2 * len(chosen) else range(X.ndim)
        crops = dict(zip(cropped, map(tuple, roi.reshape(2, -1).T.tolist()), strict=True))
    rules, rounding = {}, nearest_mode if mode == "nearest" else None
    for axis, (outputs, scale) in wanted.items():
        rules[axis] = Resizing(X.shape[axis], outputs, scale, coordinates, rounding, crops[axis])
        if mode == "cubic" or (antialias and mode == "linear"):
            cubic = cubic_coeff_a if mode == "cubic" else None
            rules[axis] = rules[axis].filtered(cubic, bool(antialias), bool(exclude_outside))
    return _resized(X, rules, extrapolation_value)


def _by_scales(x: Tensor, axes: Shape, scales: Array | None) -> _Wanted:
    if scales is None or len(scales) != len(axes) or not all(0 < s < math.inf for s in scales):
        raise ValueError(f"it needs sizes, or {len(axes)} scales above 0; got scales {scales}")
    pairs = zip(axes, np.asarray(scales, np.float32), strict=True)
    return {axis: (int(scale * np.float32(x.shape[axis])), float(scale)) for axis, scale in pairs}


def _by_sizes(x: Tensor, axes: Shape, sizes: list[int], policy: str) -> _Wanted:
    if min(sizes) < 0:
        raise ValueError(f"sizes cannot be negative, got {sizes}")
    pairs = zip(axes, sizes, strict=True)
    wanted = {axis: (n, n / x.shape[axis] if n != x.shape[axis] else 1) for axis, n in pairs}
    if policy == "stretch":
        return wanted
    scale = (min if policy == "not_larger" else max)(scale for _, scale in wanted.values())
    return {axis: (math.floor(x.shape[axis] * scale + 0.5), scale) for axis in axes}


def _resized(x: Tensor, rules: dict[int, Resizing], fill: float = 0.0) -> Tensor:
    rules = {axis: rule for axis, rule in rules.items() if (rule.scale, rule.crop) != (1, (0, 1))}
    if all((rule.outputs, rule.crop) == (rule.size, (0, 1)) for rule in rules.values()):
        return x  # As in onnxruntime and PyTorch, whatever the scales.
    return resized(x, rules, fill)
