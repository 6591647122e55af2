"""The formats that are written, and what each of them can hold."""

import io
import itertools
import struct
import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from vkconv.cli.files import FileError, writing
from vkconv.cli.pictures import colours, tiff
from vkconv.cli.pictures.picture import (
    Metadata,
    Picture,
    Resolution,
    Size,
    are_levels,
    as_floats,
    as_levels,
    strips,
)


class PictureFormat(NamedTuple):
    name: str
    suffix: str
    write: Callable[[BinaryIO, Sequence[Picture]], None]
    longest: int = 10_000_000
    bits: int = 8


def _png(file: BinaryIO, pictures: Sequence[Picture]) -> None:
    import imagecodecs
    import png

    metadata, plain = pictures[0].metadata, io.BytesIO()
    if len(pictures) > 1:
        durations = [each.metadata.milliseconds for each in pictures]
        _save(plain, "PNG", pictures, duration=durations, compress_level=3)
    else:  # Pillow would keep only 8 bits of colour.
        plain.write(imagecodecs.png_encode(np.ascontiguousarray(pictures[0].with_alpha()), level=3))
    chunks = dict(metadata.colour_chunks)
    if metadata.profile:
        chunks[b"iCCP"] = b"icc\0\0" + zlib.compress(metadata.profile)
    if dots := _stated_resolution(metadata):
        unit = 1 / 0.0254 if dots.is_per_inch else 10_000 / min(dots.x, dots.y)
        x, y = round(dots.x * unit), round(dots.y * unit)
        chunks[b"pHYs"] = struct.pack(">II?", x, y, dots.is_per_inch)
    header, *pixels = png.Reader(bytes=plain.getvalue()).chunks()
    png.write_chunks(file, [header, *chunks.items(), *pixels])


def _jpeg(file: BinaryIO, pictures: Sequence[Picture]) -> None:
    dots = pictures[0].metadata.resolution
    dpi = dots[:2] if dots and dots.is_per_inch and max(dots.x, dots.y) < 65535 else (0, 0)
    _save(file, "JPEG", [*map(_on_white, pictures)], quality=95, subsampling="4:4:4", dpi=dpi)


def _webp(file: BinaryIO, pictures: Sequence[Picture]) -> None:
    if pictures[0].bands == 1 and pictures[0].metadata.profile:  # WebP has no grey.
        pictures = [*map(colours.to_srgb, pictures)]
    durations = _durations(pictures, 1)
    _save(file, "WEBP", pictures, duration=durations, lossless=True, exact=True, method=2)


def _gif(file: BinaryIO, pictures: Sequence[Picture]) -> None:
    import pyvips

    frames = [colours.to_srgb(each) if each.metadata.profile else each for each in pictures]
    strip = pyvips.Image.new_from_array(
        np.concatenate([each.with_alpha() for each in frames]),
        interpretation="b-w" if frames[0].bands == 1 else "srgb",
    )
    strip.set_type(pyvips.GValue.gint_type, "loop", frames[0].metadata.plays)
    strip.set_type(pyvips.GValue.array_int_type, "delay", _durations(frames, 10))
    file.write(strip.gifsave_buffer(page_height=frames[0].size[0]))


def _save(file: BinaryIO, name: str, pictures: Sequence[Picture], **options: object) -> None:
    from PIL import ExifTags, Image

    metadata, exif = pictures[0].metadata, Image.Exif()
    if dots := _stated_resolution(metadata):
        exif[ExifTags.Base.XResolution], exif[ExifTags.Base.YResolution] = dots.x, dots.y
        exif[ExifTags.Base.ResolutionUnit] = 2 if dots.is_per_inch else 1
    if name != "PNG":
        options |= {"icc_profile": metadata.profile, "exif": exif if exif else b""}
    planes = (each.with_alpha() for each in pictures)
    first, *others = (Image.fromarray(x if x.shape[2] > 1 else x[..., 0]) for x in planes)
    first.save(file, name, append_images=others, loop=metadata.plays, **options)


PNG = PictureFormat("PNG", ".png", _png, 1_000_000, bits=16)
TIFF = PictureFormat("TIFF", ".tif", tiff.write, bits=64)
JPEG = PictureFormat("JPEG", ".jpg", _jpeg, 65_500)
WEBP = PictureFormat("WebP", ".webp", _webp, 16_383)
GIF = PictureFormat("GIF", ".gif", _gif, 65_535)
FORMATS = {
    "png": PNG,
    "apng": PNG,
    "jpg": JPEG,
    "jpeg": JPEG,
    "webp": WEBP,
    "gif": GIF,
    "tif": TIFF,
    "tiff": TIFF,
}


def default_format(pictures: Sequence[Picture]) -> PictureFormat:
    """PNG if it holds everything, and otherwise TIFF, unless that lacks the timing."""
    if _is_animation(pictures):
        return PNG
    return TIFF if _lack(PNG, pictures) or any(each.metadata.geo for each in pictures) else PNG


def check_size(path: Path, format: PictureFormat, size: Size, count: int) -> None:
    """The refusals that need no result, and so can come before the work."""
    if max(size) > format.longest:
        raise FileError(
            f"{str(path)!r} would be {size[1]}×{size[0]}, and {format.name} ends at "
            f"{format.longest:,} pixels a side: use TIFF"
        )
    if count > 1 and format is JPEG:
        raise FileError(
            f"{str(path)!r} would have {count} frames, and JPEG holds one: leave the format open"
        )


def write(path: Path, format: PictureFormat, pictures: Sequence[Picture]) -> None:
    check_size(path, format, pictures[0].size, len(pictures))
    if lack := _lack(format, pictures):
        raise FileError(f"{str(path)!r} is not written, since {format.name} cannot hold {lack}")
    for loss in _roundings(format, pictures):
        warnings.warn(f"{format.name} has no {loss} in {str(path)!r}", stacklevel=1)
    if format.bits == 8:
        pictures = [_with_8_bits(each) for each in pictures]
    with writing(path) as file:
        format.write(file, pictures if format is PNG else [*map(colours.with_profile, pictures)])


def _is_animation(pictures: Sequence[Picture]) -> bool:
    return len(pictures) > 1 and pictures[0].metadata.milliseconds is not None


def _lack(format: PictureFormat, pictures: Sequence[Picture]) -> str | None:
    """What the format cannot hold of these pictures, and the remedy."""
    if format is not PNG and colours.needs_png(pictures[0].metadata):
        return "their colour space: use PNG"
    if format is TIFF:
        return "the frames' timing: use PNG, WebP or GIF" if _is_animation(pictures) else None
    if values := [each.samples for each in pictures if not are_levels(each.samples)]:
        low, high = np.min([*map(np.min, values)]), np.max([*map(np.max, values)])
        others = "--npy" if _is_animation(pictures) else "TIFF or --npy"
        if np.isnan(low):
            return f"NaN: use {others}"
        return f"values from {low:g} to {high:g}: use {others}, or --clip to cut them to 0 to 1"
    if bands := [each.bands for each in pictures if each.bands not in (1, 3)]:
        return f"{bands[0]} bands: use TIFF"
    if len(pictures) > 1 and not _is_animation(pictures):
        return f"{len(pictures)} pages: use TIFF"
    if format is PNG and len(pictures) > 1 and pictures[0].samples.itemsize > 1:
        return "an animation of 16 bits: use --npy"
    return None


def _roundings(format: PictureFormat, pictures: Sequence[Picture]) -> list[str]:
    """What is lost by asking for a format that is made for showing pictures."""
    alphas = [each.alpha for each in pictures if each.alpha is not None]
    losses = {
        "16 bits: there are 8": format.bits == 8 and pictures[0].samples.itemsize > 1,
        "transparency: white shows through": (
            format is JPEG and any(as_floats(alpha.min()) < 1 for alpha in alphas)
        ),
        "place on a map: there is none": format is not TIFF and pictures[0].metadata.geo,
    }
    return [loss for loss, applies in losses.items() if applies]


def _with_8_bits(picture: Picture) -> Picture:
    alpha = None if picture.alpha is None else as_levels(picture.alpha, np.uint8)
    return replace(picture, samples=as_levels(picture.samples, np.uint8), alpha=alpha)


def _on_white(picture: Picture) -> Picture:
    if picture.alpha is None:
        return picture
    flat = np.empty_like(picture.samples)
    for rows in strips(flat):
        ink = (1 - as_floats(picture.samples[rows])) * as_floats(picture.alpha[rows])
        flat[rows] = as_levels(1 - ink, np.uint8)
    return replace(picture, samples=flat, alpha=None)


def _stated_resolution(metadata: Metadata) -> Resolution | None:
    """Square pixels of no size need no stating."""
    dots = metadata.resolution
    return dots if dots and (dots.is_per_inch or dots.x != dots.y) else None


def _durations(pictures: Sequence[Picture], step: int) -> list[int]:
    """Milliseconds in whole steps. The frames' ends are rounded, so that no error adds up."""
    ends = itertools.accumulate((each.metadata.milliseconds or 0 for each in pictures), initial=0.0)
    return [b - a for a, b in itertools.pairwise(step * round(end / step) for end in ends)]
