"""The formats whose headers Pillow reads. Where it would lose pixels, another library decodes."""

import contextlib
import functools
import io
import struct
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from vkconv.cli.pictures import colours
from vkconv.cli.pictures.picture import (
    Metadata,
    Page,
    Picture,
    Resolution,
    from_bands,
    full_range,
    resolution,
)

if TYPE_CHECKING:
    from PIL.Image import Exif, Image
    from PIL.ImageFile import ImageFile

_COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV")
_MP_ENTRIES = 0xB002


def pages(data: bytes) -> list[Page]:
    from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

    Image.MAX_IMAGE_PIXELS = None  # The caller has a limit of its own.
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
    try:
        image = Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        raise ValueError("it is damaged, or in no format that vkconv reads") from None
    if image.format == "EPS":  # Pillow would hand it to Ghostscript.
        raise ValueError("it is a PostScript program")
    if (image.format == "SGI" and data[3] > 1) or (image.format == "FITS" and image.mode != "L"):
        raise ValueError(f"{image.format} can be read only with 8 bits. Save it as TIFF")
    chunks, exif = _colour_chunks(image, data), Image.Exif()
    with contextlib.suppress(SyntaxError, struct.error):  # Viewers pass over damaged EXIF too.
        exif.load(image.info.get("exif", b""))
    metadata = Metadata(_profile(image, data, exif), chunks, _resolution(image, exif))
    numbers = _frame_numbers(image)
    if max(numbers) > 0 and _bits(image, data) > 8:
        raise ValueError("an animation can be read only with 8 bits. Save its frames apart")
    frames = functools.cache(lambda: [*_decoded(image, data, numbers, metadata)])
    size, orientation = (image.height, image.width), exif.get(ExifTags.Base.Orientation)

    def load(index: int) -> Picture:
        return frames()[index]

    return [Page(size, functools.partial(load, n), orientation) for n in range(len(numbers))]


def _frame_numbers(image: "ImageFile") -> Sequence[int]:
    if image.format == "MPO":  # A photograph's further pictures are previews, or maps for HDR.
        types = [entry["Attribute"]["MPType"] for entry in vars(image)["mpinfo"][_MP_ENTRIES]]
        return [n for n, kind in enumerate(types) if n == 0 or kind.startswith("Multi-Frame")]
    if image.format == "PSD":  # Pillow counts its layers, and starts with their sum.
        return [image.tell()]
    first = 1 if image.info.get("default_image") else 0  # An animated PNG's stand-in is no frame.
    return range(first, getattr(image, "n_frames", 1))


def _bits(image: "ImageFile", data: bytes) -> int:
    """The depth of the formats that Pillow cuts to 8 bits. No library tells it."""
    if image.format == "AVIF":
        return {0x40: 10, 0x60: 12}.get(data[data.index(b"av1C") + 6] & 0x60, 8)
    if image.format == "JPEG2000":
        return data[data.index(b"\xff\x4f\xff\x51") + 42] % 128 + 1
    return data[24] if image.format == "PNG" else 8


def _decoded(
    image: "ImageFile", data: bytes, numbers: Sequence[int], metadata: Metadata
) -> Iterator[Picture]:
    import imagecodecs
    import pyvips

    bits = _bits(image, data)
    if image.format == "PNG" and max(numbers) == 0:
        still = pyvips.Image.pngload_buffer(data, access="sequential", fail_on="error")
        yield from_bands(still.numpy().reshape(image.height, image.width, -1), metadata)
    elif image.format == "GIF":  # Pillow would drop transparency that the first frame lacks.
        strip = pyvips.Image.gifload_buffer(data, n=-1, fail_on="error")
        frames = strip.numpy().reshape(-1, image.height, image.width, strip.bands)
        for samples, delay in zip(frames, strip.get("delay"), strict=True):
            yield from_bands(samples, metadata.timed(delay, strip.get("loop")))
    elif image.format in ("AVIF", "JPEG2000") and bits != 8:
        decode = imagecodecs.avif_decode if image.format == "AVIF" else imagecodecs.jpeg2k_decode
        yield from_bands(full_range(decode(data), 2**bits - 1), metadata)
    else:
        blends = image.format == "PNG" and image.has_transparency_data
        for frame in _blended(image, numbers) if blends else (_sought(image, n) for n in numbers):
            timed = metadata.timed(image.info.get("duration"), image.info.get("loop", 0))
            yield _picture(frame, timed)


def _sought(image: "ImageFile", number: int) -> "Image":
    image.seek(number)
    image.load()  # WebP gives a frame's duration only now.
    return image


def _blended(image: "ImageFile", numbers: Sequence[int]) -> Iterator["Image"]:
    """The frames of a transparent PNG. Pillow's own blending makes holes in opaque pixels."""
    from PIL import Image
    from PIL.PngImagePlugin import Blend, Disposal

    canvas = Image.new("RGBA", image.size)
    for number in numbers:
        image.seek(number)
        vars(image)["blend_op"] = Blend.OP_SOURCE
        box, shown = image.info["bbox"], canvas.copy()
        draw = shown.alpha_composite if image.info["blend"] == Blend.OP_OVER else shown.paste
        draw(image.convert("RGBA").crop(box), box[:2])
        yield shown.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
        if image.info["disposal"] != Disposal.OP_PREVIOUS:
            canvas = shown
        if image.info["disposal"] == Disposal.OP_BACKGROUND:
            canvas.paste(0, box)


def _picture(frame: "Image", metadata: Metadata) -> Picture:
    if frame.mode == "CMYK":
        return colours.to_srgb(Picture(np.asarray(frame), None, metadata))
    if frame.mode[0] not in "IF":
        mode = "L" if frame.mode in ("1", "L", "LA") else "RGB"
        frame = frame.convert(mode + "A" if frame.has_transparency_data else mode)
    return from_bands(np.asarray(frame), metadata)


def _colour_chunks(image: "ImageFile", data: bytes) -> dict[bytes, bytes]:
    import png

    if image.format == "AVIF" and (start := data.find(b"colrnclx")) >= 0:
        code_points = bytes([data[start + 9], data[start + 11], 0, 1])
        return {} if colours.is_srgb(code_points) else {b"cICP": code_points}
    if image.format != "PNG":
        return {}
    chunks = dict(png.Reader(bytes=data).chunks())
    image.info.setdefault("exif", chunks.get(b"eXIf", b""))  # It may follow the pixels.
    return {kind: chunks[kind] for kind in _COLOUR_CHUNKS if kind in chunks}


def _profile(image: "ImageFile", data: bytes, exif: "Exif") -> bytes | None:
    import imagecodecs
    from PIL.ExifTags import IFD

    if profile := image.info.get("icc_profile"):
        return bytes(profile)
    if image.format == "JPEG2000" and (at := data.find(b"colr\2", 0, data.find(b"jp2c") + 1)) > 0:
        return data[at + 7 : at - 4 + int.from_bytes(data[at - 4 : at])]  # Pillow passes over it.
    if IFD.Interop in exif.get_ifd(IFD.Exif) and exif.get_ifd(IFD.Interop).get(1) == "R03":
        return imagecodecs.cms_profile("adobergb")  # Cameras name it in this way.
    return None


def _resolution(image: "ImageFile", exif: "Exif") -> Resolution | None:
    from PIL.ExifTags import Base

    info = image.info
    if "dpi" in info and (image.format not in ("JPEG", "MPO") or info.get("jfif_unit")):
        x, y = info["dpi"]  # Pillow makes up 72 dpi for other JPEGs.
        return resolution(x, y, unit=2)
    x, y = exif.get(Base.XResolution, 0), exif.get(Base.YResolution, 0)
    wide, tall = info.get("aspect") or info.get("jfif_density", (0, 0))
    return resolution(x, y, exif.get(Base.ResolutionUnit, 2)) or resolution(wide, tall, 1)
