"""Opening a file of pictures. Its first bytes choose the reader, whatever its name is."""

import functools
import math
import re
from pathlib import Path

from vkconv.cli.files import FileError, blaming
from vkconv.cli.pictures import netpbm, pillow, png, tiff
from vkconv.cli.pictures.picture import Page, Picture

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
        import pyvips

        pyvips.cache_set_max(0)  # It would keep the pictures of a whole folder.
        found = _pages(path.read_bytes())
        if not found or not all(math.prod(page.size) for page in found):
            raise ValueError("it has no pixels")
    for height, width in (page.size for page in found):
        if height * width > MAX_PIXELS:
            raise FileError(
                f"{str(path)!r} claims {width}×{height} pixels, and the limit is {MAX_PIXELS:,}"
            )
    return [page._replace(load=functools.partial(_load, path, page)) for page in found]


def _pages(data: bytes) -> list[Page]:
    if data.startswith(png.SIGNATURE):
        return png.pages(data)
    if re.match(tiff.SIGNATURE, data):
        return tiff.pages(data)
    if re.match(netpbm.SIGNATURE, data):
        return netpbm.pages(data)
    return pillow.pages(data)


def _load(path: Path, page: Page) -> Picture:
    with blaming(path, _UNREADABLE):
        return page.load()
