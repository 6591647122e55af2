"""A result as pictures, in the narrowest type that holds its values.

The device makes the likeliest form, which is levels, and measures whether the values suit it. Only
if they do not does it make another.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import vkconv
from vkconv.cli import drawing, files
from vkconv.cli.converting import Converter, Values, fetched
from vkconv.cli.drawing import Canvas
from vkconv.cli.feeding import Feeder
from vkconv.cli.pictures import geotiff, writing
from vkconv.cli.pictures.picture import Metadata, Picture, are_levels, as_levels
from vkconv.cli.planes import levels, luma, stretched, to_bytes
from vkconv.cli.results import Destination, Output
from vkconv.cli.sinks import InputFrame
from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor

# A result may go so far outside 0 to 1, and still be a picture that overshoots at its edges.
_PEAK_OVERSHOOT = 1
_PEAK_OVERSHOOT_OF_AN_UPSCALER = 2
_PEAK_OVERSHOOT_OF_A_MAP = 0.1
_NOISE = 0.02  # A network's black may be so far from 0, and its grey's channels so far apart.
_PEAK_TINT = 0.2  # A speck of colour in a denoiser's grey may be so strong.


class _PictureForm(NamedTuple):
    """All frames of a result stay grey or none does, and likewise they all become levels."""

    keeps_grey: bool = True
    takes_levels: bool = True


class PictureSink:
    def __init__(
        self,
        feeder: Feeder,
        converter: Converter,
        output: Output,
        destination: Destination,
        clips: bool,
    ) -> None:
        self._feeder, self._convert, self._clips = feeder, converter, clips
        self._output, self._destination = output, destination
        asked = output.format
        self._asked = asked if isinstance(asked, writing.PictureFormat) else None
        self._form, self._forms = _PictureForm(), dict[int, _PictureForm]()
        self._pictures: dict[int, Picture] = {}
        self._has_integers = False

    def start(self, frame: InputFrame, parts: Sequence[Values]) -> Callable[[], Picture]:
        canvas, form = drawing.canvas(self._feeder, parts, frame.raster, frame.fit.size), self._form
        planes = drawing.needed(self._feeder, canvas, frame.raster)
        bits = self._bits(frame, canvas) if form.takes_levels else None
        arguments = self._feeder, canvas, parts, planes, form.keeps_grey, bits
        made = self._convert(frame.fit.session, _rendered, *arguments)
        self._has_integers = "overshoot" not in made and made["samples"].dtype.kind != "f"
        downloads = fetched([*made.values()])

        def wait() -> Picture:
            arrays = dict(zip(made, downloads(), strict=True))
            if "tint" in arrays and _is_coloured(arrays["tint"]):
                self._form = self._form._replace(keeps_grey=False)
            elif "overshoot" in arrays and not self._fits_levels(canvas, arrays["overshoot"]):
                self._form = self._form._replace(takes_levels=False)
            if self._form != form:
                return self.start(frame, parts)()
            self._forms[frame.number] = form
            return _picture(canvas, frame.metadata, arrays["samples"], arrays.get("alpha"))

        return wait

    def stale(self) -> set[int]:
        """The frames that were made before a later one changed the form."""
        return {number for number, form in self._forms.items() if form != self._form}

    def add(self, frame: InputFrame, made: Picture) -> None:
        self._pictures[frame.number] = made

    def finish(self) -> str:
        pictures = [*self._pictures.values()]
        pictures = _narrowed(pictures) if self._has_integers else pictures
        format = self._asked or writing.default_format(pictures)
        self._output.protect(target := self._destination[format])
        files.make_folder(target.parent)
        writing.write(target, format, pictures)
        height, width = pictures[0].size
        count = f"{len(pictures)} frames of " if pictures[1:] else ""
        return f"{target}, {count}{width}×{height} {pictures[0].samples.dtype}"

    def _bits(self, frame: InputFrame, canvas: Canvas) -> int | None:
        """A picture of floats gives floats, unless the format that was asked for needs levels."""
        if canvas.source is None or canvas.source.stored == np.uint8:
            return 8
        wants_levels = self._asked not in (None, writing.TIFF)
        is_rounded = self._clips or (wants_levels and (canvas.is_map or frame.looks_like_levels))
        return 16 if is_rounded or canvas.source.stored == np.uint16 else None

    def _fits_levels(self, canvas: Canvas, overshoot: Array) -> bool:
        peak, cut, negative, positive = overshoot
        if self._clips or peak <= 0:
            return not np.isnan(peak)
        limit = _PEAK_OVERSHOOT_OF_AN_UPSCALER if canvas.enlarges else _PEAK_OVERSHOOT
        is_signed = negative > positive / 2  # An edge filter's result may be faint.
        is_low = peak <= (_PEAK_OVERSHOOT_OF_A_MAP if canvas.is_map else limit)
        return bool(is_low and cut <= drawing.MEAN_OVERSHOOT and not is_signed)


def _rendered(
    feeder: Feeder,
    canvas: Canvas,
    parts: Sequence[Tensor],
    planes: Sequence[Tensor],
    keeps_grey: bool,
    bits: int | None,
) -> dict[str, Tensor]:
    """The samples and the alpha with their bands last, and the measures of this form."""
    (x, alpha), made = drawing.drawn(feeder, canvas, parts, planes), {}
    if canvas.is_rgb_of_grey and keeps_grey:
        if not canvas.is_grey:
            made["tint"] = _tint(drawing.in_unit_range(x))
        x = luma(x) if x.dtype.kind == "f" else x[1:2]
    if x.dtype.kind != "f":
        bits = None
    elif bits:
        made["overshoot"] = _overshoot(canvas, x)
    for name, layer in (("samples", x), ("alpha", alpha)):
        if layer is not None:
            last = vkconv.moveaxis(layer, 0, -1)
            made[name] = to_bytes(last * (2**bits - 1), bits) if bits else last
    return made


def _tint(x: Tensor) -> Tensor:
    """The mean and the peak of the channels' spread, and the largest value."""
    red, green, blue = x[0], x[1], x[2]
    high = vkconv.maximum(vkconv.maximum(red, green), blue)
    spread = vkconv.nan_to_num(high - vkconv.minimum(vkconv.minimum(red, green), blue))
    return vkconv.stack([spread.mean(), spread.max(), vkconv.fmax(high, 1).max()])


def _is_coloured(tint: Array) -> bool:
    mean, peak, scale = tint
    return bool(mean > _NOISE * scale or peak > _PEAK_TINT * scale)


def _overshoot(canvas: Canvas, x: Tensor) -> Tensor:
    """Its peak and its mean, and the means of what is clearly negative and clearly positive."""
    peak = drawing.overshoot(x).max()
    if canvas.enlarges and not canvas.is_map:
        x = stretched(x, canvas.source_size)  # Its ringing cancels at this size.
    signed = [vkconv.maximum(x * sign - _NOISE, 0).mean() for sign in (-1, 1)]
    return vkconv.stack([peak, drawing.overshoot(x).mean(), *signed])


def _picture(canvas: Canvas, metadata: Metadata, samples: Array, alpha: Array | None) -> Picture:
    if samples.ndim == 4:
        samples, alpha = levels(samples), None if alpha is None else levels(alpha)
    if (source := canvas.source) is None:
        return Picture(samples, alpha)
    metadata = metadata.scaled(canvas.source_size, canvas.size)
    if canvas.is_map:
        geo = {tag: value for tag, value in metadata.geo.items() if tag != geotiff.NO_DATA}
        metadata = replace(metadata.without_colour_space(), geo=geo)
    if samples.shape[2] != source.bands:  # A profile is for so many bands.
        return Picture(samples, alpha, replace(metadata, profile=None))
    return Picture(samples, alpha, metadata, source.is_rgb)


def _narrowed(pictures: list[Picture]) -> list[Picture]:
    """Integers, such as class numbers, take the narrowest type that holds those of all frames."""
    ends = [end for each in pictures for end in (each.samples.min(), each.samples.max())]
    dtype = np.result_type(*{np.min_scalar_type(end) for end in ends})
    narrowed = []
    for picture in pictures:
        samples, alpha = picture.samples.astype(dtype), picture.alpha
        if alpha is not None and are_levels(samples):
            alpha = as_levels(alpha, dtype.type)
        elif alpha is not None:
            samples = samples.astype(np.float32)
        narrowed.append(replace(picture, samples=samples, alpha=alpha))
    return narrowed
