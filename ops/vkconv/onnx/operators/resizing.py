"""`Resize`, and `Upsample` before it."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from vkconv.core import parsing
from vkconv.functional import index
from vkconv.functional.elementwise import evaluate, where
from vkconv.functional.operands import floats
from vkconv.functional.resample import resampled
from vkconv.ir.elementwise import call
from vkconv.ir.resample import COORDINATES, ROUNDINGS, Filtering, Resizing
from vkconv.onnx.operands import ints, typed
from vkconv.onnx.registry import operator
from vkrt import UnsupportedError


@operator("Upsample", known=("scales",), choices={"mode": ("nearest", "linear", "bilinear")})
def upsample(X: Any, scales: Any, *, mode: str = "nearest") -> Any:
    rules = {}
    for axis, (outputs, scale) in _by_scales(X, range(len(X.shape)), scales).items():
        rounding = None if mode != "nearest" else "ceil" if scale < 1 else "floor"
        rules[axis] = Resizing(X.shape[axis], outputs, scale, "asymmetric", rounding)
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
    X: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    opset: int,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    keep_aspect_ratio_policy: str = "stretch",
    axes: Any = None,
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Any:
    if opset < 11:
        return upsample(X, roi, mode=mode)  # The second input was `scales` then.
    chosen, coordinates = (
        parsing.axes("Resize", "axes", axes, X.ndim),
        coordinate_transformation_mode,
    )
    if sizes is not None and sizes.size:
        wanted = _by_sizes(X, chosen, ints(sizes), keep_aspect_ratio_policy)
    else:
        wanted = _by_scales(X, chosen, scales)
        fractional = any(abs(X.shape[a] * s - n) > 1e-6 * n for a, (n, s) in wanted.items())
        if fractional and coordinates == "align_corners":
            raise UnsupportedError(
                "with align_corners, scales must give whole sizes: ONNX and PyTorch disagree on "
                "the rest. Give sizes instead"
            )
    crops = [(0, 1)] * len(chosen)
    if coordinates == "tf_crop_and_resize":
        crops = [*map(tuple, np.reshape(roi, (2, len(chosen))).T.tolist())]
    rules, rounding = {}, nearest_mode if mode == "nearest" else None
    for (axis, (outputs, scale)), crop in zip(wanted.items(), crops, strict=True):
        rules[axis] = rule = Resizing(X.shape[axis], outputs, scale, coordinates, rounding, crop)
        if mode == "cubic" or (antialias and mode == "linear"):
            rules[axis] = Filtering(
                **asdict(rule),
                cubic=cubic_coeff_a if mode == "cubic" else None,
                antialias=bool(antialias),
                excludes_outside=bool(exclude_outside),
            )
    return _resized(X, rules, extrapolation_value)


def _by_scales(x: Any, axes: Any, scales: Any) -> dict[int, tuple[int, float]]:
    if scales is None or len(scales) != len(axes) or not all(0 < s < math.inf for s in scales):
        raise ValueError(f"it needs sizes, or {len(axes)} scales above 0; got scales {scales}")
    pairs = zip(axes, np.asarray(scales, np.float32), strict=True)
    return {axis: (int(scale * np.float32(x.shape[axis])), float(scale)) for axis, scale in pairs}


def _by_sizes(x: Any, axes: Any, sizes: list[int], policy: str) -> dict[int, tuple[int, float]]:
    if min(sizes) < 0:
        raise ValueError(f"sizes cannot be negative, got {sizes}")
    wanted = {
        a: (n, n / x.shape[a] if n != x.shape[a] else 1) for a, n in zip(axes, sizes, strict=True)
    }
    if policy == "stretch":
        return wanted
    scale = (min if policy == "not_larger" else max)(scale for _, scale in wanted.values())
    return {axis: (math.floor(x.shape[axis] * scale + 0.5), scale) for axis in axes}


def _resized(x: Any, rules: dict[int, Resizing], fill: float = 0.0) -> Any:
    rules = {axis: rule for axis, rule in rules.items() if (rule.scale, rule.crop) != (1, (0, 1))}
    if all((rule.outputs, rule.crop) == (rule.size, (0, 1)) for rule in rules.values()):
        return x  # As in onnxruntime and PyTorch, whatever the scales.
    if x.dtype.kind == "f":
        return resampled("resize", x, rules, fill=fill)
    if all(rule.rounding for rule in rules.values()):  # float32 could not hold every integer.
        for axis, rule in rules.items():
            table = rule.table()
            x = index.taken(x, typed(table["start"], np.int64), axis)
            if not table["taps"].all():
                inside = table["taps"].reshape(-1, *[1] * (x.ndim - 1 - axis))
                x = where(typed(inside, bool), x, typed(fill, x.dtype))
        return x
    limits, y = np.iinfo(x.dtype), resampled("resize", floats(x, "resize", "X"), rules, fill=fill)
    rounded = call("clip", call("round", "a"), float(limits.min), float(limits.max))
    return evaluate("round", rounded, y, dtype=x.dtype)
