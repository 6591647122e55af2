"""Resizing and padding."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32
from vkconv.core.operands import constant, operand
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import evaluate, function
from vkconv.functional.operands import floats
from vkconv.functional.shape import along, concat, expand
from vkconv.ir.elementwise import call
from vkconv.ir.resample import Padding, Resample, Resizing, Rule
from vkconv.ir.sample import Sample

_LINEAR = ("linear", "bilinear", "trilinear")


def interpolate(
    x: ArrayLike,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Resize all axes after (N, C), to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", or "linear", "bilinear" or "trilinear" to suit x.
    """
    op, source = "interpolate", floats(x, "interpolate", "x")
    image = source.shape[2:]
    if not 1 <= len(image) <= 3 or 0 in image:
        raise ValueError(f"{op}: x must be (N, C) and 1 to 3 more axes, got shape {source.shape}")
    parsing.choice(op, "mode", mode, ("nearest", "nearest-exact", _LINEAR[len(image) - 1]))
    if align_corners is not None and mode not in _LINEAR:
        raise ValueError(f"{op}: align_corners is only for the linear modes")
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{op}: give either size or scale_factor")
    if size is None:
        scales = parsing.repeat(op, "scale_factor", scale_factor, len(image))
        if not all(0 < parsing.number(op, "scale_factor", s) < math.inf for s in scales):
            raise ValueError(f"{op}: scale_factor must be above 0, got {scale_factor!r}")
        size = [math.floor(n * float(scale)) for n, scale in zip(image, scales, strict=True)]
    outputs = parsing.per_axis(op, "size", size, len(image), 1)
    if scale_factor is None:
        scales = [m / n for m, n in zip(outputs, image, strict=True)]

    aligned = align_corners is not None and parsing.flag(op, "align_corners", align_corners)
    coordinates, rounding = f"pytorch_{mode}", "floor" if mode not in _LINEAR else None
    if mode in _LINEAR:
        coordinates = "align_corners" if aligned else "half_pixel"
    rules = {
        axis: Resizing(n, m, 1 if m == n else float(scale), coordinates, rounding)
        for axis, (n, m, scale) in enumerate(zip(image, outputs, scales, strict=True), 2)
    }
    return resampled(op, source, rules)


def pad(
    x: ArrayLike, pad_width: Any, mode: str = "constant", *, constant_values: float = 0
) -> Tensor:
    """As `numpy.pad`: `pad_width` is a number, (before, after), or such a pair for each axis.

    `mode` is "constant", "edge", "reflect", "symmetric" or "wrap".
    """
    source = operand(x, "pad", "x")
    parsing.choice("pad", "mode", mode, ("constant", "edge", "reflect", "symmetric", "wrap"))
    fill = parsing.number("pad", "constant_values", constant_values)
    try:
        pairs = np.broadcast_to(pad_width, (len(source.shape), 2)).tolist()
    except ValueError:
        raise ValueError(
            f"pad: pad_width must be a number, (before, after), or such a pair for each axis of "
            f"x {source.shape}; got {pad_width!r}"
        ) from None
    rules = {}
    for axis, (size, pair) in enumerate(zip(source.shape, pairs, strict=True)):
        before, after = parsing.per_axis("pad", "pad_width", pair, 2, 0)
        if before or after:
            if not size and mode != "constant":
                raise ValueError(f'pad: axis {axis} is empty, so only mode="constant" can pad it')
            rules[axis] = Padding(size, before + size + after, before, mode)
    if rules and source.dtype.kind == "f":
        return resampled("pad", source, rules, fill=fill)
    for axis, rule in rules.items():
        source = _joined_with_padding(source, axis, rule, constant_values)
    return function("identity", source)


def resampled(
    op: str, x: Tensor, rules: Mapping[int, Rule], maximum: bool = False, fill: float = 0.0
) -> Tensor:
    """x with a rule applied to each of some axes."""
    listed = tuple(map(rules.get, range(len(x.shape))))
    return apply(op, Resample(listed, maximum, fill), {"x": x})


def sampled(x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    """PyTorch's `grid_sample`, with one of the modes of `Sample`."""
    halves = (np.array(x.shape[:1:-1], np.float32) - align_corners) / 2
    to_pixels = call("add", call("mul", call("add", "a", 1.0), "b"), 0.0 if align_corners else -0.5)
    points = evaluate("grid_sample", to_pixels, grid, halves, dtype=FLOAT32)
    names = {"border": "edge", "reflection": "reflect" if align_corners else "symmetric"}
    op = Sample(mode, names.get(padding_mode, padding_mode))
    return apply("grid_sample", op, {"x": x, "points": points})


def _joined_with_padding(x: Tensor, axis: int, rule: Padding, fill: float) -> Tensor:
    """Integers are padded by slices and a concat, since float32 could not hold them."""
    sides: list[list[Tensor]] = []
    for outputs in (slice(rule.before), slice(rule.before + rule.size, None)):
        places = rule.table()["start"][outputs].tolist()
        if rule.mode == "constant":
            shape = (*x.shape[:axis], len(places), *x.shape[axis + 1 :])
            sides.append([expand(constant(fill, x.dtype), shape)])
        else:
            sides.append([along(x, axis, range(place, place + 1)) for place in places])
    return concat([*sides[0], x, *sides[1]], axis)
