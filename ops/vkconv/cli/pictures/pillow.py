"""The formats whose headers Pillow reads. Where it would lose bits, another library decodes."""

import functools
import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from vkconv.cli.pictures import colours, exif
from vkconv.cli.pictures.picture import (
    Metadata,
    Page,
    Picture,
    Resolution,
    Samples,
    from_bands,
    full_range,
    upright_size,
)

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_Decoder: TypeAlias = Callable[[], Sequence[Samples]]
"""Gives all frames of a file."""

_MP_ENTRIES = 0xB002


def pages(data: bytes) -> list[Page]:
    from PIL import Image, UnidentifiedImageError

    Image.MAX_IMAGE_PIXELS = None  # The caller has a limit of its own.
    try:
        image = Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        raise ValueError("it is in no format that vkconv reads") from None
    if image.format == "EPS":  # Pillow would hand it to Ghostscript.
        raise ValueError("it is a PostScript program")
    if (image.format == "SGI" and data[3] > 1) or (image.format == "FITS" and image.mode != "L"):
        raise ValueError(f"{image.format} can be read only with 8 bits. Save it as TIFF")
    from_exif, orientation = exif.decoded(image.info.get("exif", b""))
    numbers, decoder = _frame_numbers(image), _decoder(image, data)
    decoded = decoder and functools.cache(decoder)

    def load(number: int) -> Picture:
        image.seek(number)
        image.load()  # WebP gives a frame's duration only now.
        metadata = _metadata(image, data, from_exif, is_animated=len(numbers) > 1)
        picture = from_bands(decoded()[number], metadata) if decoded else _picture(image, metadata)
        return picture.upright(orientation)

    size = upright_size((image.height, image.width), orientation)
    return [Page(size, functools.partial(load, number)) for number in numbers]


def _frame_numbers(image: "ImageFile") -> Sequence[int]:
    if image.format == "MPO":  # A photograph's further pictures are previews, or maps for HDR.
        types = [entry["Attribute"]["MPType"] for entry in vars(image)["mpinfo"][_MP_ENTRIES]]
        return [n for n, kind in enumerate(types) if n == 0 or kind.startswith("Multi-Frame")]
    if image.format == "PSD":  # Pillow counts its layers, and starts with their sum.
        return [image.tell()]
    return range(getattr(image, "n_frames", 1))


def _decoder(image: "ImageFile", data: bytes) -> _Decoder | None:
    if image.format == "GIF":
        return functools.partial(_gif, data)
    if image.format == "AVIF":
        flags = data[data.index(b"av1C") + 6]
        if flags & 0x40:
            return functools.partial(_avif, data, 12 if flags & 0x20 else 10, image.size)
    if image.format == "JPEG2000":
        depth = data[data.index(b"\xff\x4f\xff\x51") + 42]  # The sign, and the bits less 1.
        if depth != 7:
            return functools.partial(_jpeg2000, data, depth % 128 + 1)
    return None


def _gif(data: bytes) -> list[Samples]:
    """Pillow would drop transparency that the first frame does not have."""
    import pyvips

    strip = pyvips.Image.gifload_buffer(data, n=-1, fail_on="error")
    return [*strip.numpy().reshape(strip.get("n-pages"), -1, strip.width, strip.bands)]


def _avif(data: bytes, bits: int, size: tuple[int, int]) -> list[Samples]:
    import imagecodecs

    decoded = imagecodecs.avif_decode(data)
    bands = 1 if decoded.shape[-2:] == size[::-1] else decoded.shape[-1]
    return [full_range(frame, 2**bits - 1) for frame in decoded.reshape(-1, *size[::-1], bands)]


def _jpeg2000(data: bytes, bits: int) -> list[Samples]:
    import imagecodecs

    samples = imagecodecs.jpeg2k_decode(data)
    is_levels = samples.dtype.kind == "u" and bits <= 16
    return [full_range(samples, 2**bits - 1) if is_levels else samples]


def _picture(image: "ImageFile", metadata: Metadata) -> Picture:
    if image.mode == "CMYK":
        return colours.to_srgb(Picture(np.asarray(image), None, metadata))
    if image.mode == "LAB":
        return colours.lab_to_srgb(Picture(np.asarray(image), None, metadata), is_signed=True)
    if image.mode[0] in "IF":
        return from_bands(np.asarray(image), metadata)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    converted = image.convert(mode + "A" if image.has_transparency_data else mode)
    return from_bands(np.asarray(converted), metadata)


def _metadata(image: "ImageFile", data: bytes, from_exif: Metadata, is_animated: bool) -> Metadata:
    info = image.info
    metadata = replace(
        from_exif,
        profile=info.get("icc_profile") or from_exif.profile,
        resolution=_resolution(image, from_exif.resolution),
    )
    if (
        image.format == "JPEG2000"
        and (start := data.find(b"colr\2", 0, data.find(b"jp2c") + 1)) > 0
    ):
        end = start - 4 + int.from_bytes(data[start - 4 : start])
        metadata = replace(metadata, profile=data[start + 7 : end])  # Pillow passes over it.
    if image.format == "AVIF" and (start := data.find(b"colrnclx")) >= 0:
        primaries, transfer = data[start + 9], data[start + 11]
        if not colours.is_srgb(primaries, transfer):
            metadata = replace(
                metadata, colour_chunks={b"cICP": bytes([primaries, transfer, 0, 1])}
            )
    if is_animated and image.format in ("GIF", "WEBP", "AVIF", "FLI"):
        plays = info.get("loop", 0)
        if image.format == "GIF":  # It counts the repeats, and has none unless it says so.
            plays = 1 if "loop" not in info else plays and plays + 1
        metadata = replace(metadata, milliseconds=info.get("duration", 0), plays=plays)
    return metadata


def _resolution(image: "ImageFile", from_exif: Resolution | None) -> Resolution | None:
    if image.format not in ("JPEG", "MPO"):
        x, y = image.info.get("dpi", (0, 0))
        return exif.resolution(x, y, 2) or from_exif
    # For a JPEG that gives no resolution, Pillow makes up 72 dpi. JFIF's units are EXIF's less 1.
    x, y = image.info.get("jfif_density", (0, 0))
    from_jfif = exif.resolution(x, y, image.info.get("jfif_unit", 0) + 1)
    return from_jfif if from_jfif and from_jfif.is_per_inch else from_exif or from_jfif
