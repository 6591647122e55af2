"""The gradients of the ops in `sampling.py`. No sum is atomic, so each run gives the same bits."""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from vkconv.core.dtypes import FLOAT32, INT32, Shape
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import clip, function, maximum, where
from vkconv.functional.index import gathered, scattered
from vkconv.functional.known import filled, iota
from vkconv.functional.matmul import matmul
from vkconv.functional.operands import as_type
from vkconv.functional.shape import stack

_CUBIC = -0.75
_FAR = 8e6  # As in the shader, a coordinate goes no further.
_NEAR_A_PIXEL = 6  # A bin's own samples lie over half a pixel apart, so no more touch one pixel.
_MOST_SPREAD = 1 << 25  # The elements of the gradients of boxes that are spread at a time.


class _Taps(NamedTuple):
    """The pixels that each point reads on one axis, as (N, taps, points)."""

    places: Tensor
    weights: Tensor
    slopes: Tensor
    """How the weights change with the grid's coordinate."""


def of_grid_sample(
    dy: Tensor, x: Tensor, grid: Tensor, mode: str, padding: str, aligned: bool
) -> tuple[Tensor, Tensor]:
    """The gradients of x and of the grid, in float32."""
    batch, channels, *image = x.shape
    if not dy.size:
        return filled(x.shape, 0, FLOAT32), filled(grid.shape, 0, FLOAT32)
    rank, count = len(image), math.prod(grid.shape[1:-1])
    points = as_type(grid, FLOAT32).reshape(batch, 1, count, rank)
    axes = [_taps(points[..., at], n, mode, padding, aligned) for at, n in enumerate(image[::-1])]

    def corners(parts: list[Tensor], combine: Callable[..., Tensor] = operator.mul) -> Tensor:
        """For each combination of the axes' taps, as (N, 1, corners, points)."""
        apart = [
            each.reshape(batch, *[1] * (rank - 1 - at), -1, *[1] * at, count)
            for at, each in enumerate(parts)
        ]
        return functools.reduce(combine, apart).reshape(batch, 1, -1, count)

    steps = [own.places * math.prod(image[rank - at :]) for at, own in enumerate(axes)]
    places = corners(steps, operator.add).reshape(batch, 1, -1)
    weights = [own.weights for own in axes]
    rows, given = x.reshape(batch, channels, -1), as_type(dy, FLOAT32)
    given = given.reshape(batch, channels, 1, count)
    shares = (given * corners(weights)).reshape(batch, channels, -1)
    dx = scattered(filled(rows.shape, 0, FLOAT32), places, shares, 2, "sum")
    read = gathered(rows, places, 2).reshape(batch, channels, -1, count)
    pulls = (read * given).sum(1, keepdims=True)
    slopes = [[*weights[:at], own.slopes, *weights[at + 1 :]] for at, own in enumerate(axes)]
    dgrid = stack([(pulls * corners(each)).sum((1, 2)) for each in slopes], -1)
    return dx.reshape(x.shape), dgrid.reshape(grid.shape)


def _taps(coordinates: Tensor, size: int, mode: str, padding: str, aligned: bool) -> _Taps:
    half = (size - aligned) / 2
    at = clip(function("muladd", coordinates + 1, half, 0.0 if aligned else -0.5), -_FAR, _FAR)
    if mode == "bilinear":  # PyTorch pads the point, which decides the slope at a pixel's centre.
        at, slope = _padded(at, size, padding, aligned)
        taps = function("floor", at) + iota(2, 1, FLOAT32)
        weights, slopes = 1 - abs(at - taps), (2 * iota(2, 1, FLOAT32) - 1) * slope
    else:
        if mode == "nearest":
            taps, weights = function("round", at), filled(at.shape, 1, FLOAT32)
            slopes = filled(at.shape, 0, FLOAT32)
        else:
            taps = function("floor", at) + (iota(4, 1, FLOAT32) - 1)
            weights, slopes = _cubic(at - taps)
        taps = function("round", _padded(taps, size, padding, aligned)[0])
    inside = (taps >= 0) & (taps < size)
    places = as_type(where(inside, taps, 0), INT32)
    return _Taps(places, where(inside, weights, 0), where(inside, slopes * half, 0))


def _padded(at: Tensor, size: int, padding: str, aligned: bool) -> tuple[Tensor, Tensor]:
    """The coordinate that the padding leads to, and its slope."""
    slope = filled(at.shape, 1, FLOAT32)
    if padding == "zeros":
        return at, slope
    if padding == "reflection" and (span := size - aligned):
        edge = 0.0 if aligned else -0.5
        turned = function("fmod", abs(at - edge), 2.0 * span)
        slope = where((at < edge) == (turned < span), -slope, slope)
        at = where(turned < span, turned, 2 * span - turned) + edge
    return clip(at, 0, size - 1), where((at > 0) & (at < size - 1), slope, 0)


def _cubic(offsets: Tensor) -> tuple[Tensor, Tensor]:
    d, a = abs(offsets), _CUBIC
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    slopes = where(d <= 1, (3 * (a + 2) * d - 2 * (a + 3)) * d, a * ((3 * d - 10) * d + 8))
    return where(d <= 1, near, far), where(offsets < 0, -slopes, slopes)


def of_roi_align(
    dy: Tensor, boxes: Tensor, shape: Shape, scale: float, samples: int, shifted: bool
) -> Tensor:
    """The gradient of x, in float32. A bin's weights are a column times a row, so two matrix
    products spread them.
    """
    (batch, channels, height, width), (count, _, rows, columns) = shape, dy.shape
    if not dy.size:
        return filled(shape, 0, FLOAT32)
    corners = as_type(boxes[:, 1:], FLOAT32) * scale - (0.5 if shifted else 0.0)
    extents = corners[:, 2:] - corners[:, :2]
    extents = extents if shifted else maximum(extents, 1)
    across = _bin_weights(corners[:, 0], extents[:, 0], columns, width, samples)
    down = _bin_weights(corners[:, 1], extents[:, 1], rows, height, samples)
    is_own = as_type(boxes[:, 0], INT32).reshape(count, 1, 1, 1) == iota(batch, 1)
    down = where(is_own, down[:, :, None], 0).reshape(count, rows, batch * height)
    given = as_type(dy, FLOAT32).swapaxes(1, 2).reshape(count, rows * channels, columns)
    step, parts = max(_MOST_SPREAD // (rows * channels * width), 1), []
    for own in (slice(first, first + step) for first in range(0, count, step)):
        spread = matmul(given[own], across[own]).reshape(-1, channels * width)
        parts.append(matmul(down[own].reshape(-1, batch * height).mT, spread))
    total = functools.reduce(operator.add, parts)
    return total.reshape(batch, height, channels, width).swapaxes(1, 2)


def _bin_weights(start: Tensor, extent: Tensor, bins: int, size: int, samples: int) -> Tensor:
    """On one axis, each pixel's share in each bin of each box: (boxes, bins, size)."""
    start, extent = start.reshape(-1, 1, 1, 1), extent.reshape(-1, 1, 1, 1) / bins
    corner, pixels = start + extent * iota(bins, 2, FLOAT32), iota(size, 1, FLOAT32)
    if samples:
        counts = filled(extent.shape, samples, FLOAT32)
        turns = iota(samples, 0, FLOAT32)
    else:
        counts = function("ceil", extent)
        first = function("floor", (pixels - 1 - corner) * counts / extent - 0.5)
        turns = clip(first, 0, maximum(counts - _NEAR_A_PIXEL, 0)) + iota(_NEAR_A_PIXEL, 0, FLOAT32)
    at = corner + (turns + 0.5) * extent / counts
    weights = maximum(1 - abs(clip(at, 0, size - 1) - pixels), 0) / counts
    return where((turns < counts) & (at >= -1) & (at <= size), weights, 0).sum(-1)
