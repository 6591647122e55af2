"""A picture in memory, whatever file it is from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vkconv.cli.pictures import geotiff

Size: TypeAlias = tuple[int, int]
"""Height and width."""

Samples: TypeAlias = NDArray[Any]
"""An array of (H, W, bands)."""

_UNITS_PER_INCH = {2: 1, 3: 2.54, 4: 25.4, 5: 25_400}
_SIDEWAYS = (5, 6, 7, 8)
_STRIP = 1 << 20  # A large picture is converted so many values at a time, to spare memory.


class Resolution(NamedTuple):
    x: float
    y: float
    is_per_inch: bool = True
    """Otherwise the two numbers give only the shape of a pixel."""


def resolution(x: float, y: float, unit: int) -> Resolution | None:
    """The unit has the codes of TIFF and EXIF, in which 1 is none."""
    if not all(isinstance(each, Real) and float(each) > 0 for each in (x, y)):
        return None
    factor = _UNITS_PER_INCH.get(unit, 1)
    return Resolution(float(x) * factor, float(y) * factor, unit in _UNITS_PER_INCH)


@dataclass(frozen=True)
class Metadata:
    """What a file says of a picture beside its samples."""

    profile: bytes | None = None
    colour_chunks: Mapping[bytes, bytes] = field(default_factory=dict)
    """PNG's other ways to name a colour space, such as gAMA, by chunk type."""
    resolution: Resolution | None = None
    geo: geotiff.GeoTags = field(default_factory=dict)
    milliseconds: float | None = None
    """How long the picture is shown, if it is a frame of an animation."""
    plays: int = 0
    """How often its animation is shown. 0 is forever."""

    def scaled(self, old: Size, new: Size) -> Self:
        """For the picture at a new size, which covers the same paper or the same ground."""
        y, x = new[0] / old[0], new[1] / old[1]
        dots = self.resolution
        dots = dots and dots._replace(x=dots.x * x, y=dots.y * y)
        return replace(self, resolution=dots, geo=geotiff.scaled(self.geo, x, y))

    def timed(self, milliseconds: float | None, plays: int) -> Self:
        return replace(self, milliseconds=milliseconds, plays=plays)

    def without_colour_space(self) -> Self:
        return replace(self, profile=None, colour_chunks={})


@dataclass(frozen=True)
class Picture:
    """Samples of uint8 or uint16 are levels from black to white. Other types are plain values."""

    samples: Samples
    alpha: Samples | None = None
    """One band, which the samples are not multiplied by."""
    metadata: Metadata = field(default_factory=Metadata)
    is_rgb: bool = False
    """Whether the first three of more than three bands are red, green and blue."""

    @property
    def size(self) -> Size:
        return self.samples.shape[0], self.samples.shape[1]

    @property
    def bands(self) -> int:
        return int(self.samples.shape[2])

    def with_alpha(self) -> Samples:
        """All bands in one array, as a file holds them."""
        return self.samples if self.alpha is None else np.dstack([self.samples, self.alpha])

    def upright(self, orientation: int | None) -> Self:
        """The picture as it is shown under this orientation of EXIF or TIFF."""
        flips = {2: (1,), 3: (0, 1), 4: (0,), 6: (0,), 7: (0, 1), 8: (1,)}.get(orientation or 1, ())

        def turned(samples: Samples) -> Samples:
            flipped = np.flip(samples, flips)
            return flipped.swapaxes(0, 1) if orientation in _SIDEWAYS else flipped

        metadata = self.metadata
        if orientation in _SIDEWAYS and (dots := metadata.resolution):
            metadata = replace(metadata, resolution=dots._replace(x=dots.y, y=dots.x))
        alpha = None if self.alpha is None else turned(self.alpha)
        return replace(self, samples=turned(self.samples), alpha=alpha, metadata=metadata)


class Page(NamedTuple):
    """A picture of a file that is not decoded yet: a page, a frame, or the only one."""

    size: Size
    load: Callable[[], Picture]
    orientation: int | None = None

    @property
    def upright_size(self) -> Size:
        return self.size[::-1] if self.orientation in _SIDEWAYS else self.size


def from_bands(samples: Samples, metadata: Metadata) -> Picture:
    """A picture from grey, grey and alpha, RGB or RGBA."""
    samples = np.atleast_3d(samples)
    if samples.shape[2] in (2, 4):
        return Picture(samples[..., :-1], samples[..., -1:], metadata)
    return Picture(samples, None, metadata)


def are_levels(samples: Samples) -> bool:
    return samples.dtype.type in (np.uint8, np.uint16)


def as_floats(samples: Samples) -> Samples:
    """A copy in which levels go from 0 to 1, and other values are unchanged."""
    floats = samples.astype(np.result_type(samples.dtype, np.float32))
    if are_levels(samples):
        floats /= np.iinfo(samples.dtype).max
    return floats


def as_levels(samples: Samples, dtype: type[np.unsignedinteger[Any]]) -> Samples:
    """Floats from 0 to 1, or other levels, as levels of this type. Floats outside are clipped."""
    if samples.dtype.type is dtype:
        return samples
    levels = np.empty(samples.shape, dtype)
    for rows in strips(samples):
        levels[rows] = np.rint(np.iinfo(dtype).max * as_floats(samples[rows]).clip(0, 1))
    return levels


def full_range(samples: Samples, white: int) -> Samples:
    """Levels whose white is a number such as 4095, with 8 or 16 bits. Other values are kept."""
    if samples.dtype.kind != "b" and not are_levels(samples):
        return samples
    if samples.max() > white:
        raise ValueError(f"its samples exceed its maximum of {white}")
    dtype = np.uint8 if 255 % white == 0 else np.uint16
    if white == np.iinfo(dtype).max:
        return samples.astype(dtype, copy=False)
    return as_levels(np.divide(samples, white, dtype=np.float32), dtype)


def strips(samples: Samples) -> Iterator[slice]:
    step = max(1, _STRIP // samples[0].size)
    return (slice(start, start + step) for start in range(0, len(samples), step))
