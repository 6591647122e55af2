"""Resizing and padding."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from vkconv.core import parsing
from vkconv.core.dtypes import BOOL, INT8, INT64, UINT8, Array, Dtype, Shape
from vkconv.core.operands import constant, operand
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.core.varying import applied
from vkconv.functional.elementwise import evaluate, function, where
from vkconv.functional.index import taken
from vkconv.functional.known import filled
from vkconv.functional.operands import floats
from vkconv.functional.shape import concat
from vkconv.functional.windows import (
    KERNEL_TYPES,
    adaptive_rules,
    pooled,
    resampled,
    resampled_gradient,
)
from vkconv.ir.chain import call
from vkconv.ir.op import with_size
from vkconv.ir.rules import Filtering, Padding, Resizing

ResizedAxes: TypeAlias = dict[int, tuple[int, float]]
"""The outputs and the scale of each axis."""

_NEAREST = ("nearest", "nearest-exact")
_SMOOTH = {1: ("linear",), 2: ("bilinear", "bicubic"), 3: ("trilinear",)}
"""The modes that interpolate, by the number of axes."""


def interpolate(
    x: ArrayLike,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize all axes after (N, C), to `size` or by `scale_factor`, as PyTorch does.

    `mode` is "nearest", "nearest-exact" or "area", or "linear", "bilinear", "bicubic" or
    "trilinear" to suit x. With `antialias`, those four filter a picture that they shrink.
    """
    op, source = "interpolate", floats(x, "interpolate", "x")
    image = source.shape[2:]
    if not 1 <= len(image) <= 3 or 0 in image:
        raise ValueError(f"{op}: x must be (N, C) and 1 to 3 more axes, got shape {source.shape}")
    smooth = _SMOOTH[len(image)]
    parsing.choice(op, "mode", mode, (*_NEAREST, "area", *smooth))
    antialias = parsing.flag(op, "antialias", antialias)
    if (align_corners is not None or antialias) and mode not in smooth:
        name = "antialias" if antialias else "align_corners"
        raise ValueError(f"{op}: {name} is only for the linear modes and bicubic")
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{op}: give either size or scale_factor")
    scales = parsing.repeat(op, "scale_factor", scale_factor, len(image))
    if size is None:
        if not all(0 < parsing.number(op, "scale_factor", s) < math.inf for s in scales):
            raise ValueError(f"{op}: scale_factor must be above 0, got {scale_factor!r}")
        size = [math.floor(n * float(scale)) for n, scale in zip(image, scales, strict=True)]
    outputs = parsing.per_axis(op, "size", size, len(image), 1)
    if mode == "area":
        return pooled(op, source, adaptive_rules(op, source.shape, outputs), maximum=False)
    aligned = align_corners is not None and parsing.flag(op, "align_corners", align_corners)
    used = [None] * len(image) if recompute_scale_factor else scales
    return resampled(op, source, resize_rules(mode, image, outputs, used, aligned, antialias))


def resize_rules(
    mode: str,
    image: Sequence[int],
    outputs: Sequence[int],
    scales: Sequence[float | None],
    aligned: bool,
    antialias: bool,
) -> dict[int, Resizing]:
    """The rules of `interpolate`. A scale of None follows from the sizes."""
    rules: dict[int, Resizing] = {}
    for axis, (n, m, given) in enumerate(zip(image, outputs, scales, strict=True), 2):
        scale = float(given or m / n)
        if m == n and (antialias or mode != "bicubic"):
            scale = 1
        rule = Resizing(n, m, scale, "align_corners" if aligned else "half_pixel")
        if mode in _NEAREST:
            rule = Resizing(n, m, scale, f"pytorch_{mode}", "floor")
        elif antialias:
            if aligned:  # Here PyTorch changes only the scale, so the corners do not align.
                rule = Resizing(
                    n, m, (m - 1) / (n - 1) if min(m, n) > 1 else math.inf, "half_pixel"
                )
            rule = rule.filtered(-0.5 if mode == "bicubic" else None, True, excludes_outside=True)
        elif mode == "bicubic":
            rule = rule.filtered(-0.75, antialias=False, excludes_outside=False)
        rules[axis] = rule
    return rules


def outputs_by_scales(shape: Shape, axes: Shape, scales: Array | None) -> ResizedAxes:
    """The products are taken in float32 and rounded down."""
    if scales is None or len(scales) != len(axes) or not all(0 < s < math.inf for s in scales):
        raise ValueError(f"it needs sizes, or {len(axes)} scales above 0; got scales {scales}")
    pairs = zip(axes, np.asarray(scales, np.float32), strict=True)
    return {axis: (applied(_scaled, shape[axis], float(s)), float(s)) for axis, s in pairs}


def _scaled(size: int, scale: float) -> int:
    return int(np.float32(scale) * np.float32(size))


def outputs_by_sizes(shape: Shape, axes: Shape, sizes: list[int], policy: str) -> ResizedAxes:
    """Unless the policy is "stretch", all axes get the smallest or the largest of the scales."""
    if min(sizes) < 0:
        raise ValueError(f"sizes cannot be negative, got {sizes}")
    pairs = zip(axes, sizes, strict=True)
    wanted = {axis: (n, n / shape[axis] if n != shape[axis] else 1) for axis, n in pairs}
    if policy == "stretch":
        return wanted
    scale = (min if policy == "not_larger" else max)(scale for _, scale in wanted.values())
    return {axis: (math.floor(shape[axis] * scale + 0.5), scale) for axis in axes}


def changing(rules: Mapping[int, Resizing]) -> dict[int, Resizing]:
    """The rules that change x. As in onnxruntime, x stays as it is if it keeps its shape."""
    if all((rule.outputs, rule.crop) == (rule.size, (0, 1)) for rule in rules.values()):
        return {}
    return {axis: rule for axis, rule in rules.items() if (rule.scale, rule.crop) != (1, (0, 1))}


def resized(x: Tensor, rules: Mapping[int, Resizing], fill: float = 0.0) -> Tensor:
    """x resized in its own type. `fill` is the value of outputs that a crop puts outside x."""
    if not rules:
        return x
    picks = all(rule.rounding for rule in rules.values())
    if picks and x.dtype not in (*KERNEL_TYPES, INT8, UINT8):
        for axis, rule in rules.items():  # float32 could not hold every value.
            table = rule.table()
            x = taken(x, constant(table["start"], INT64), axis)
            if not table["taps"].all():
                inside = table["taps"].reshape(-1, *[1] * (x.ndim - 1 - axis))
                x = where(constant(inside, BOOL), x, constant(fill, x.dtype))
        return x
    if picks or x.dtype.kind == "f":
        return resampled("resize", x, rules, fill=fill)
    y = floats(x, "resize", "x")
    if not any(isinstance(rule, Filtering) for rule in rules.values()):
        return _truncated(resampled("resize", y, rules, fill=fill), x.dtype)
    # As in onnxruntime and Pillow, a filter rounds after each axis, from the last to the first.
    limits = np.iinfo(x.dtype)
    rounded = call("clip", call("round", "a"), float(limits.min), float(limits.max))
    for axis in sorted(rules, reverse=True):
        y = resampled("resize", y, {axis: rules[axis]}, fill=fill)
        y = evaluate("round", rounded, y, dtype=x.dtype if axis == min(rules) else None)
    return y


def pad(
    x: ArrayLike, pad_width: ArrayLike, mode: str = "constant", *, constant_values: float = 0
) -> Tensor:
    """As `numpy.pad`: `pad_width` is a number, (before, after), or such a pair for each axis.

    `mode` is "constant", "edge", "reflect", "symmetric" or "wrap".
    """
    source = operand(x, "pad", "x")
    parsing.choice("pad", "mode", mode, ("constant", "edge", "reflect", "symmetric", "wrap"))
    fill = parsing.number("pad", "constant_values", constant_values)
    try:
        pairs = np.broadcast_to(pad_width, (source.ndim, 2))
    except ValueError:
        raise ValueError(
            f"pad: pad_width must be a number, (before, after), or such a pair for each axis of "
            f"x {source.shape}; got {pad_width!r}"
        ) from None
    if not (rules := _pad_rules(source.shape, pairs, mode)):
        return function("identity", source)
    if source.dtype in KERNEL_TYPES:
        return resampled("pad", source, rules, fill=fill)
    for axis, rule in rules.items():
        source = _padded_exactly(source, axis, rule, constant_values)
    return source


def padded(
    x: Tensor, pairs: Array, mode: str = "constant", fill: float = 0, crops_last: bool = False
) -> Tensor:
    """`pad`, where a negative width crops. With `crops_last`, padding may repeat what is cut."""
    if any(size + added < 0 for size, added in zip(x.shape, pairs.sum(1), strict=True)):
        raise ValueError(f"pads {pairs.tolist()} remove more than all of {x.shape}")
    widths, cuts = np.maximum(pairs, 0), np.maximum(-pairs, 0)
    if not widths.any():
        return _cropped(x, cuts)
    if crops_last or (mode == "constant" and any(map(operator.gt, cuts.sum(1), x.shape))):
        return _cropped(pad(x, widths, mode, constant_values=fill), cuts)
    return pad(_cropped(x, cuts), widths, mode, constant_values=fill)


def padded_gradient(dy: Tensor, shape: Shape, pairs: Array, mode: str) -> Tensor:
    """The gradient of `padded` with `crops_last`, for x of this shape."""
    uncropped = padded(dy, np.maximum(-pairs, 0))
    return resampled_gradient(uncropped, _pad_rules(shape, np.maximum(pairs, 0), mode))


def _truncated(y: Tensor, dtype: Dtype) -> Tensor:
    """Rounding may leave a whole number a little short, so y first moves away from zero."""
    nudge = call("clip", call("mul", "a", 2.0**-21), -0.25, 0.25)
    limits = np.iinfo(dtype)
    held = call("clip", call("add", "a", nudge), float(limits.min), float(limits.max))
    return evaluate("truncate", held, y, dtype=dtype)


def _pad_rules(shape: Shape, pairs: Array, mode: str) -> dict[int, Padding]:
    rules = {}
    for axis, (size, pair) in enumerate(zip(shape, pairs.tolist(), strict=True)):
        before, after = parsing.per_axis("pad", "pad_width", pair, 2, 0)
        if before or after:
            if not size and mode != "constant":
                raise ValueError(f'pad: axis {axis} is empty, so only mode="constant" can pad it')
            rules[axis] = Padding(size, before + size + after, before, mode)
    return rules


def _padded_exactly(x: Tensor, axis: int, rule: Padding, fill: float) -> Tensor:
    """Padding by a gather or a concat, for values that float32 could not hold."""
    if rule.mode != "constant":
        return taken(x, constant(rule.table()["start"], INT64), axis)
    widths = rule.before, rule.outputs - rule.size - rule.before
    before, after = (filled(with_size(x.shape, axis, width), fill, x.dtype) for width in widths)
    return concat([before, x, after], axis)


def _cropped(x: Tensor, cuts: Array) -> Tensor:
    ends = zip(cuts.tolist(), x.shape, strict=True)
    return x[*(slice(before, max(size - after, 0)) for (before, after), size in ends), ...]
