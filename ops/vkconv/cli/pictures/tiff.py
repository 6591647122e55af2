"""TIFF, through tifffile."""

import functools
import io
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from vkconv.cli.pictures import colours, geotiff
from vkconv.cli.pictures.picture import (
    Metadata,
    Page,
    Picture,
    Samples,
    are_levels,
    as_floats,
    as_levels,
    full_range,
    resolution,
)

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

_PREMULTIPLIED, _ALPHA = 1, 2
_JPEG = (6, 7, 33007, 34892)
_DNG_VERSION = 50706


def pages(data: bytes) -> list[Page]:
    """Thumbnails, the smaller levels of a pyramid and masks are no pages of their own."""
    import tifffile

    logging.getLogger("tifffile").disabled = True  # It would print the faults of tags.
    file = tifffile.TiffFile(io.BytesIO(data))
    stored = [page.aspage() for page in file.pages]
    if not _is_whole(data, file, stored):
        raise ValueError("it is damaged or cut short")
    if (count := (file.imagej_metadata or {}).get("images", 0)) > len(stored):
        raise ValueError(f"it lists only {len(stored)} of its {count} pages. Save it as BigTIFF")
    if stored and _DNG_VERSION in stored[0].tags:
        raise ValueError("it is a camera's raw file. Develop it first")
    return [
        Page(
            (page.imagelength, page.imagewidth),
            functools.partial(_load, data, page, plane),
            page.tags.valueof("Orientation"),
        )
        for page in stored
        if not (page.is_reduced or page.is_mask)
        for plane in range(page.imagedepth)
    ]


def write(file: BinaryIO, pictures: Sequence[Picture]) -> None:
    import tifffile

    is_big = sum(picture.samples.nbytes for picture in pictures) > 1 << 30
    with tifffile.TiffWriter(file, bigtiff=is_big) as writer:
        for picture in pictures:
            metadata, samples = picture.metadata, picture.with_alpha()
            is_rgb = picture.bands == 3 or (picture.is_rgb and picture.bands > 3)
            extras = [0] * (picture.bands - (3 if is_rgb else 1))
            if picture.alpha is not None:
                extras.append(_ALPHA)
            geo = [(tag, geotiff.TYPES[tag], len(v), v, False) for tag, v in metadata.geo.items()]
            dots = metadata.resolution
            writer.write(
                samples if samples.shape[2] > 1 else samples[..., 0],
                photometric="rgb" if is_rgb else "minisblack",
                planarconfig="contig" if samples.shape[2] > 1 else None,
                extrasamples=extras,
                compression="adobe_deflate",
                predictor=are_levels(samples),
                iccprofile=metadata.profile,
                resolution=dots and (dots.x, dots.y),
                resolutionunit="inch" if dots and dots.is_per_inch else "none",
                extratags=geo,
                metadata=None,
                software=False,
            )


def _is_whole(data: bytes, file: "TiffFile", stored: Sequence["TiffPage"]) -> bool:
    """tifffile leaves out the pages that it cannot find, and fills in the pixels."""
    link = data[file.pages.next_page_offset :][: file.tiff.offsetsize]
    return not any(link) and all(
        len(page.dataoffsets) >= math.prod(page.chunked)
        and max(page.dataoffsets, default=0) <= len(data)
        for page in stored
    )


def _load(data: bytes, page: "TiffPage", plane: int) -> Picture:
    from PIL import Image
    from tifffile import PHOTOMETRIC

    space, metadata = PHOTOMETRIC(page.photometric), _metadata(page)
    if space == PHOTOMETRIC.YCBCR and page.compression in _JPEG:
        if page.planarconfig == 1 and not page.extrasamples:
            space = PHOTOMETRIC.RGB  # The JPEG decoder converts it.
    elif space == PHOTOMETRIC.YCBCR and page.is_subsampled:
        import pyvips  # tifffile reads subsampled colour only from JPEG data.

        image = pyvips.Image.tiffload_buffer(data, page=page.index, fail_on="error")
        return Picture(image.numpy()[..., :3], None, metadata)

    # The stored axes are planes of bands, depth, height, width and interleaved bands.
    stored = np.moveaxis(page.asarray(squeeze=False)[:, plane], 0, -1)
    stored = stored.reshape(page.imagelength, page.imagewidth, page.samplesperpixel)
    if stored.dtype.kind == "c":
        raise ValueError("its samples are complex numbers")
    samples = full_range(stored, _white(page))
    picture = Picture(samples, None, metadata, is_rgb=space == PHOTOMETRIC.RGB)
    if page.extrasamples and page.extrasamples[-1] in (_PREMULTIPLIED, _ALPHA):
        picture = _alpha_apart(picture, page.extrasamples[-1] == _PREMULTIPLIED)

    if space == PHOTOMETRIC.MINISWHITE and are_levels(samples):
        picture = replace(picture, samples=~picture.samples)
    elif space == PHOTOMETRIC.PALETTE:
        picture = replace(picture, samples=_palette(page)[stored[..., 0]])
    elif space == PHOTOMETRIC.SEPARATED and picture.bands == 4 and are_levels(samples):
        picture = colours.to_srgb(picture)
    elif space in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB) and picture.bands in (1, 3):
        picture = colours.lab_to_srgb(picture, is_signed=space == PHOTOMETRIC.CIELAB)
    elif space == PHOTOMETRIC.YCBCR and picture.bands == 3 and samples.dtype == np.uint8:
        image = Image.frombytes("YCbCr", picture.size[::-1], picture.samples.tobytes())
        picture = replace(picture, samples=np.asarray(image.convert("RGB")))
    elif space > PHOTOMETRIC.RGB:
        raise ValueError(
            f"its colours are {space.name}, in {picture.bands} bands of {stored.dtype}"
        )
    return picture


def _white(page: "TiffPage") -> int:
    """The largest sample. It differs among the bands of RGB565, which tifffile widens to 8 bits."""
    return (1 << page.bitspersample) - 1 if isinstance(page.bitspersample, int) else 255


def _palette(page: "TiffPage") -> Samples:
    """Its entries have 16 bits, but most palettes were made from 8, and some store only those."""
    palette = np.asarray(page.colormap).T
    if palette.max() < 256:
        return palette.astype(np.uint8)
    is_shallow = not (palette % 257).any() or not (palette % 256).any()
    return (palette >> 8).astype(np.uint8) if is_shallow else palette


def _alpha_apart(picture: Picture, is_premultiplied: bool) -> Picture:
    samples, alpha = picture.samples[..., :-1], picture.samples[..., -1:]
    if alpha.dtype.kind != "f" and not are_levels(alpha):
        alpha = alpha / np.iinfo(alpha.dtype).max
    if is_premultiplied:
        plain = as_floats(samples) / np.where(alpha > 0, as_floats(alpha), 1)
        samples = as_levels(plain, samples.dtype.type) if are_levels(samples) else plain
    return replace(picture, samples=samples, alpha=alpha)


def _metadata(page: "TiffPage") -> Metadata:
    tags = page.tags
    geo = {tag: tags.valueof(tag) for tag in geotiff.TYPES if tag in tags}
    geo = {tag: v if isinstance(v, str) else np.ravel(v).tolist() for tag, v in geo.items()}
    x, y = (tags.valueof(name, (0, 1)) for name in ("XResolution", "YResolution"))
    dots = resolution(x[0] / max(x[1], 1), y[0] / max(y[1], 1), page.resolutionunit)
    return Metadata(page.iccprofile, resolution=dots, geo=geo)
