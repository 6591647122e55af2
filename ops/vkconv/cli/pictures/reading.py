"""Opening a file of pictures. Its first bytes choose the reader, whatever its name is."""

import functools
import io
import math
import re
import warnings
from pathlib import Path

import numpy as np

from vkconv.cli.files import FileError, blaming
from vkconv.cli.pictures import pillow, tiff
from vkconv.cli.pictures.picture import Metadata, Page, Picture, Samples, from_bands, full_range

MAX_PIXELS = 1 << 30

_SUFFIXES = re.compile(
    r"\.(a?png|jpe?g?|jfif|mpo|webp|gif|avifs?|tiff?|btf|tf8|p[abfgnp]m|bmp|dib|tga|j[p2][2cfkx]"
    r"|qoi|[dp]cx|psd|ico|sgi|ras|dds|x[bp]m|hei[cf]|jxl|exr|hdr)",
    re.IGNORECASE,
)
_UNREADABLE = "cannot be read as an image"


def is_picture(path: Path) -> bool:
    """Whether the name is a picture's. That says nothing of whether its format can be read."""
    return bool(_SUFFIXES.fullmatch(path.suffix))


def pages(path: Path) -> list[Page]:
    """Every page or frame of a file, upright."""
    with blaming(path, _UNREADABLE):
        found = _pages(path.read_bytes())
        if not found or not all(math.prod(page.size) for page in found):
            raise ValueError("it has no pixels")
    for height, width in (page.size for page in found):
        if height * width > MAX_PIXELS:
            raise FileError(
                f"{str(path)!r} claims {width}×{height} pixels, and the limit is {MAX_PIXELS:,}"
            )
    return [Page(page.upright_size, functools.partial(_load, path, page)) for page in found]


def _pages(data: bytes) -> list[Page]:
    import imagecodecs
    import pyvips

    pyvips.cache_set_max(0)  # It would keep the pictures of a whole folder.
    if imagecodecs.tiff_check(data):
        return tiff.pages(data)
    if imagecodecs.jpegxl_check(data):
        samples = _jpeg_xl(data)
    elif re.match(rb"P[1-7Ff]\s", data):
        samples = _netpbm(data)
    else:
        return pillow.pages(data)
    return [Page(samples.shape[:2], lambda: from_bands(samples, Metadata()))]


def _load(path: Path, page: Page) -> Picture:
    with blaming(path, _UNREADABLE):
        return page.load().upright(page.orientation)


def _netpbm(data: bytes) -> Samples:
    """Pillow would keep only 8 bits of colour."""
    import netpbmfile

    file = netpbmfile.NetpbmFile(io.BytesIO(data))
    samples = file.asarray()
    rest = data[file.dataoffset + samples.nbytes :]
    if samples.size > file.height * file.width * file.depth or rest.lstrip().startswith(b"P"):
        raise ValueError("it holds several pictures. Split it, or save it as TIFF")
    if samples.dtype.kind == "f":
        return samples[::-1]  # PFM's rows go upward.
    return full_range(~samples if samples.dtype.kind == "b" else samples, file.maxval)


def _jpeg_xl(data: bytes) -> Samples:
    """imagecodecs gives the samples, and nothing of the header."""
    import imagecodecs

    samples = np.atleast_3d(imagecodecs.jpegxl_decode(data))
    if samples.ndim > 3 or samples.shape[2] > 4:
        raise ValueError("JPEG XL's frames and extra bands cannot be read. Save it as PNG or TIFF")
    if samples.dtype == np.uint16 and samples.max() < 1 << 15:
        raise ValueError("this JPEG XL may have any depth from 9 to 16 bits. Save it as PNG")
    warnings.warn("JPEG XL is read without its colour profile and resolution", stacklevel=1)
    return samples
