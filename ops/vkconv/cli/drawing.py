"""Turning a model's results into pictures, in the narrowest type that holds their values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkconv.cli.feeding import Feeder
from vkconv.cli.pictures import geotiff
from vkconv.cli.pictures.picture import (
    Metadata,
    Picture,
    Samples,
    Size,
    are_levels,
    as_floats,
    as_levels,
    luma,
    stretched,
    strips,
)

# A result may go so far outside 0 to 1, and still be a picture that overshoots at its edges.
_MEAN_OVERSHOOT = 0.05
_PEAK_OVERSHOOT = 1
_PEAK_OVERSHOOT_OF_AN_UPSCALER = 2
_PEAK_OVERSHOOT_OF_A_MAP = 0.1
_NOISE = 0.02  # A network's black may be so far from 0, and its grey's channels so far apart.
_PEAK_TINT = 0.2  # A speck of colour in a denoiser's grey may be so strong.


class Drawing(NamedTuple):
    """One result as a picture, before its samples get the type that they are stored in."""

    picture: Picture
    source: Picture | None
    is_map: bool
    """Whether it is one channel that was made from several, as a mask or a depth map is."""

    def with_samples(self, samples: Samples) -> "Drawing":
        return self._replace(picture=replace(self.picture, samples=samples))


def draw(feeder: Feeder, result: NDArray[Any], source: Picture | None, size: Size) -> Drawing:
    """`source` is None for a result of an array."""
    is_map, samples = feeder.is_map(result), stretched(feeder.samples(result, source), size)
    has_many_bands = source is not None and source.bands not in (1, 3)
    alpha, metadata = None, Metadata()
    if source is not None:
        metadata = source.metadata.scaled(source.size, size)
        if source.alpha is not None and not is_map:
            alpha = stretched(as_floats(source.alpha), size)
    if samples.shape[2] in (2, 4) and not has_many_bands:
        samples, alpha = samples[..., :-1], as_floats(samples[..., -1:])
    if source is None:
        return Drawing(Picture(samples, alpha), None, is_map)

    enlarges = _enlarges(source, size)
    if enlarges and (feeder.channels, samples.shape[2], source.bands) == (1, 1, 3):
        colour = stretched(as_floats(source.samples), size)  # The model enlarged only the luma.
        samples = colour + (as_floats(samples) - luma(colour))
    if is_map:
        geo = {tag: value for tag, value in metadata.geo.items() if tag != geotiff.NO_DATA}
        metadata = replace(metadata.without_colour_space(), geo=geo)
    is_rgb = source.is_rgb and samples.shape[2] == source.bands
    return Drawing(Picture(samples, alpha, metadata, is_rgb), source, is_map)


def finish(drawings: Sequence[Drawing], wants_levels: bool, clips: bool) -> list[Picture]:
    """The frames of one result, which all stay grey or none does, and likewise for floats.

    A picture of floats gives floats, unless the format that was asked for `wants_levels`.
    """
    if not any(map(_has_gained_colour, drawings)):
        drawings = [*map(_grey_again, drawings)]
    if all(each.picture.samples.dtype.kind != "f" for each in drawings):
        widest = np.result_type(*{each.picture.samples.dtype for each in drawings})
        drawings = [each.with_samples(each.picture.samples.astype(widest)) for each in drawings]
    rounded = [_takes_levels(each, wants_levels, clips) for each in drawings]
    chosen = (each for each, is_rounded in zip(drawings, rounded, strict=True) if is_rounded)
    fits = all(_fits_levels(each, clips) for each in chosen)
    return [
        _typed(each, fits and is_rounded)
        for each, is_rounded in zip(drawings, rounded, strict=True)
    ]


def _enlarges(source: Picture, size: Size) -> bool:
    return all(new > old for new, old in zip(size, source.size, strict=True))


def _is_rgb_of_grey(drawing: Drawing) -> bool:
    return drawing.source is not None and (drawing.source.bands, drawing.picture.bands) == (1, 3)


def _has_gained_colour(drawing: Drawing) -> bool:
    """An upscaler's colour does not count, though on black and white it can be strong."""
    source, samples = drawing.source, drawing.picture.samples
    if source is None or not _is_rgb_of_grey(drawing) or _enlarges(source, drawing.picture.size):
        return False
    tint = np.concatenate([np.ptp(as_floats(samples[rows]), axis=2) for rows in strips(samples)])
    scale = max(1, np.fmax.reduce(samples, None)) if samples.dtype.kind == "f" else 1
    tint = np.nan_to_num(tint, copy=False)
    return bool(tint.mean() > _NOISE * scale or tint.max() > _PEAK_TINT * scale)


def _grey_again(drawing: Drawing) -> Drawing:
    if not _is_rgb_of_grey(drawing):
        return drawing
    samples = drawing.picture.samples
    # Equal channels must give that very value, which the luma's rounding would not.
    green = samples[..., 1:2]
    grey = green + luma(samples - green) if samples.dtype.kind == "f" else green
    return drawing.with_samples(grey)


def _takes_levels(drawing: Drawing, wants_levels: bool, clips: bool) -> bool:
    if drawing.picture.samples.dtype.kind != "f":
        return False
    if drawing.source is None or are_levels(stored := drawing.source.samples):
        return True
    looks_like_levels = stored.min() >= 0 and 1 / 255 <= stored.max() <= 1
    return clips or (wants_levels and (drawing.is_map or bool(looks_like_levels)))


def _fits_levels(drawing: Drawing, clips: bool) -> bool:
    samples, source = drawing.picture.samples, drawing.source
    peak = np.maximum(-samples.min(), samples.max() - 1)
    if clips or peak <= 0:
        return not np.isnan(peak)
    limit = _PEAK_OVERSHOOT_OF_A_MAP if drawing.is_map else _PEAK_OVERSHOOT
    if source is not None and not drawing.is_map and _enlarges(source, drawing.picture.size):
        limit = _PEAK_OVERSHOOT_OF_AN_UPSCALER
        samples = stretched(samples, source.size)  # Its ringing cancels at this size.
    if not peak <= limit:
        return False
    cut = negative = positive = 0.0
    for strip in (samples[rows] for rows in strips(samples)):
        cut += abs(strip - strip.clip(0, 1)).sum()
        negative += np.maximum(-strip - _NOISE, 0).sum()
        positive += np.maximum(strip - _NOISE, 0).sum()
    is_signed = negative > positive / 2  # An edge filter's result may be faint.
    return bool(cut <= _MEAN_OVERSHOOT * samples.size and not is_signed)


def _typed(drawing: Drawing, is_rounded: bool) -> Picture:
    picture, source = drawing.picture, drawing.source
    samples, alpha, metadata = picture.samples, picture.alpha, picture.metadata
    if is_rounded:
        is_deep = source is not None and source.samples.dtype != np.uint8
        samples = as_levels(samples, np.uint16 if is_deep else np.uint8)
    if alpha is not None and are_levels(samples):
        alpha = as_levels(alpha, samples.dtype.type)
    elif alpha is not None:
        samples, alpha = samples.astype(np.float32, copy=False), alpha.astype(np.float32)
    if source is not None and picture.bands != source.bands:  # A profile is for so many bands.
        metadata = replace(metadata, profile=None)
    return replace(picture, samples=samples, alpha=alpha, metadata=metadata)
