"""A frame's samples as they cross the bus, and as floats of (bands, H, W) on the device.

The functions of tensors run inside the command's compiled conversions.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

import vkconv
from vkconv.cli.pictures.picture import Picture, Samples, Size, are_levels
from vkconv.core.dtypes import Array, Dtype
from vkconv.core.tensor import Tensor
from vkconv.functional.resample import resize_rules, resized

LUMA = (0.299, 0.587, 0.114)


class Layers(NamedTuple):
    colour: Tensor
    """Levels go from 0 to 1, and other values are as they were stored."""
    alpha: Tensor | None


class Coding(Hashable, Protocol):
    """How a frame's planes hold its samples. It is a part of the conversions' signatures."""

    @property
    def bands(self) -> int: ...

    @property
    def has_alpha(self) -> bool: ...

    @property
    def is_rgb(self) -> bool:
        """Whether the first three of more than three bands are red, green and blue."""

    @property
    def stored(self) -> Dtype:
        """The samples' type in the file. uint8 and uint16 are levels."""

    def decoded(self, planes: Sequence[Tensor]) -> Layers: ...


class Raster(NamedTuple):
    """One frame of a clip, or one picture."""

    planes: Sequence[Array | Tensor]
    coding: Coding
    size: Size


@dataclass(frozen=True)
class Interleaved:
    """A picture's samples of (H, W, bands), and then its alpha."""

    stored: Dtype
    bands: int
    has_alpha: bool
    is_rgb: bool

    def decoded(self, planes: Sequence[Tensor]) -> Layers:
        colour, *alpha = (vkconv.moveaxis(_values(plane), -1, 0) for plane in planes)
        return Layers(colour, alpha[0] if alpha else None)


def raster(picture: Picture) -> Raster:
    planes = [_for_the_bus(each) for each in (picture.samples, picture.alpha) if each is not None]
    stored = picture.samples.dtype.newbyteorder("=")
    coding = Interleaved(stored, picture.bands, picture.alpha is not None, picture.is_rgb)
    return Raster(planes, coding, picture.size)


def _for_the_bus(samples: Samples) -> Array:
    """A device has no uint16, so each level gets a last axis of its bytes, the low one first."""
    if are_levels(samples):
        return samples.astype(samples.dtype.newbyteorder("<"), copy=False)[..., None].view(np.uint8)
    if samples.dtype.kind != "f":
        return samples
    with np.errstate(over="ignore"):
        floats = samples.astype(np.float32, copy=False)
    if samples.itemsize > floats.itemsize and (np.isinf(floats) != np.isinf(samples)).any():
        raise ValueError("a device computes in float32, which cannot hold these values")
    return floats


def _values(plane: Tensor) -> Tensor:
    return from_bytes(plane) / (256 ** plane.shape[-1] - 1) if plane.ndim == 4 else plane


def from_bytes(x: Tensor) -> Tensor:
    """The numbers whose one or two bytes lie along the last axis, as floats."""
    low = floats(x[..., 0])
    return low if x.shape[-1] == 1 else low + 256 * floats(x[..., 1])


def to_bytes(x: Tensor, bits: int) -> Tensor:
    """The inverse of `from_bytes`. It rounds, and cuts off what so many bits cannot hold."""
    whole = vkconv.round(vkconv.clip(x, 0, 2**bits - 1))[..., None]
    if bits > 8:
        shifted = vkconv.floor(whole * np.array([1, 1 / 256], np.float32))
        whole = shifted - 256 * vkconv.floor(shifted * (1 / 256))
    return whole.astype(np.uint8)


def levels(data: Array) -> Array:
    """The host's view of what `to_bytes` gave."""
    return np.ascontiguousarray(data).view(f"<u{data.shape[-1]}")[..., 0]


def floats(x: Tensor) -> Tensor:
    return x if x.dtype == np.float32 else x.astype(np.float32)


def per_band(numbers: Sequence[float] | Array) -> Array:
    return np.array(numbers, np.float32).reshape(-1, 1, 1)


def luma(x: Tensor, weights: Sequence[float] = LUMA) -> Tensor:
    """Equal channels give that very value."""
    if len(x) == 1:
        return x
    red, green, blue = x[0:1], x[1:2], x[2:3]
    return green + weights[0] * (red - green) + weights[2] * (blue - green)


def with_channels(layers: Layers, channels: int, is_rgb: bool) -> Tensor:
    """A frame with these channels: grey, grey and alpha, RGB, RGBA, or its own bands."""
    x, bands = layers.colour, len(layers.colour)
    if bands == channels:
        return x
    if not (1 <= channels <= 4 and (bands in (1, 3) or is_rgb)):
        raise ValueError(f"the picture has {bands} bands, and the weights take {channels}")
    x = floats(x[:3])
    x = luma(x) if channels < 3 else vkconv.broadcast_to(x, (3, *x.shape[1:]))
    if channels in (1, 3):
        return x
    alpha = vkconv.ones_like(x[:1]) if layers.alpha is None else floats(layers.alpha)
    return vkconv.concat([x, alpha])


def stretched(x: Tensor, size: Size) -> Tensor:
    """Floats are resized bicubically. Integers may be labels, so they take the nearest value."""
    if x.shape[1:] == size:
        return x
    is_smooth = x.dtype.kind == "f"
    mode = "bicubic" if is_smooth else "nearest-exact"
    y = resized(x[None], resize_rules(mode, x.shape[1:], size, (None, None), False, is_smooth))[0]
    if not is_smooth:
        return y
    # The filter's ringing must not leave 0 to 1, or the wider range that x has.
    low, high = vkconv.fmin(x, 0).min(), vkconv.fmax(x, 1).max()
    return vkconv.minimum(vkconv.maximum(y, low), high)
