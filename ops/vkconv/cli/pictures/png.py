"""PNG and animated PNG. libvips codes each frame, and knows neither animation nor gamma."""

import functools
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import BinaryIO, NamedTuple, TypeAlias

import numpy as np

from vkconv.cli.pictures import exif
from vkconv.cli.pictures.picture import (
    Metadata,
    Page,
    Picture,
    Resolution,
    Samples,
    as_floats,
    as_levels,
    from_bands,
    upright_size,
)

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_Chunk: TypeAlias = tuple[bytes, bytes]
"""A chunk's type and content."""

_COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV")
_INCHES_PER_METRE = 1 / 0.0254
_FRAME_CONTROL = struct.Struct(">5I2H2B")
_CLEAR, _RESTORE = 1, 2


class _FrameControl(NamedTuple):
    number: int
    width: int
    height: int
    x: int = 0
    y: int = 0
    delay: int = 0
    delay_unit: int = 0
    """The delay is in this fraction of a second. 0 stands for 100."""
    disposal: int = 0
    blends: int = 0


def pages(data: bytes) -> list[Page]:
    chunks = [*_chunks(data)]
    named = dict(chunks)
    from_exif, orientation = exif.decoded(named.get(b"eXIf", b""))
    metadata = _metadata(named, from_exif)
    width, height = struct.unpack_from(">II", named[b"IHDR"])
    size = upright_size((height, width), orientation)
    if b"acTL" not in named:
        return [Page(size, lambda: from_bands(_decoded(data), metadata).upright(orientation))]

    frames = _frames(chunks)
    count, plays = struct.unpack(">II", named[b"acTL"])
    if len(frames) != count:
        raise ValueError(f"it has {len(frames)} of its {count} frames")
    shown = functools.cache(lambda: [*_composed(named, frames, (height, width))])

    def load(index: int) -> Picture:
        control = frames[index][0]
        milliseconds = 1000 * control.delay / (control.delay_unit or 100)
        timed = replace(metadata, milliseconds=milliseconds, plays=plays)
        return from_bands(shown()[index], timed).upright(orientation)

    return [Page(size, functools.partial(load, index)) for index in range(count)]


def write(file: BinaryIO, pictures: Sequence[Picture]) -> None:
    file.write(SIGNATURE)
    file.writelines(map(_packed, _encoded(pictures)))


def _chunks(data: bytes) -> Iterator[_Chunk]:
    start, kind = len(SIGNATURE), b""
    while kind != b"IEND" and start + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        content = data[start + 8 : start + 8 + length]
        start += 12 + length
        if start > len(data):
            raise ValueError("it is cut short")
        if kind in (b"IDAT", b"fdAT") and _packed((kind, content))[-4:] != data[start - 4 : start]:
            raise ValueError("its pixels do not match their checksum")
        yield kind, content


def _packed(chunk: _Chunk) -> bytes:
    body = b"".join(chunk)
    return len(chunk[1]).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)


def _metadata(named: Mapping[bytes, bytes], from_exif: Metadata) -> Metadata:
    profile, resolution = from_exif.profile, from_exif.resolution
    if b"iCCP" in named:
        compressed = named[b"iCCP"].partition(b"\0")[2][1:]
        profile = zlib.decompressobj().decompress(compressed, 1 << 26)
    x, y, is_per_metre = struct.unpack(">II?", named.get(b"pHYs", bytes(9)))
    if x and y:
        unit = _INCHES_PER_METRE if is_per_metre else 1
        resolution = Resolution(x / unit, y / unit, is_per_metre)
    chunks = {kind: named[kind] for kind in _COLOUR_CHUNKS if kind in named}
    return replace(from_exif, profile=profile, colour_chunks=chunks, resolution=resolution)


def _decoded(data: bytes) -> Samples:
    import pyvips

    image = pyvips.Image.pngload_buffer(data, access="sequential", fail_on="error")
    samples: Samples = image.numpy().reshape(image.height, image.width, image.bands)
    return samples


def _frames(chunks: Sequence[_Chunk]) -> list[tuple[_FrameControl, list[_Chunk]]]:
    """Each frame's control and pixels. Pixels before the first control are only a stand-in."""
    frames: list[tuple[_FrameControl, list[_Chunk]]] = []
    for kind, content in chunks:
        if kind == b"fcTL":
            frames.append((_FrameControl(*_FRAME_CONTROL.unpack(content)), []))
        elif kind in (b"IDAT", b"fdAT") and frames:
            frames[-1][1].append((b"IDAT", content if kind == b"IDAT" else content[4:]))
    return frames


def _composed(
    named: Mapping[bytes, bytes],
    frames: Sequence[tuple[_FrameControl, list[_Chunk]]],
    size: tuple[int, int],
) -> Iterator[Samples]:
    """The canvas after each frame. Pillow and imagecodecs blend partial alpha wrongly."""
    palette = [(kind, named[kind]) for kind in (b"PLTE", b"tRNS") if kind in named]
    canvas = None
    for control, pixels in frames:
        if control.y + control.height > size[0] or control.x + control.width > size[1]:
            raise ValueError("a frame lies outside the picture")
        header = b"IHDR", struct.pack(">II", control.width, control.height) + named[b"IHDR"][8:]
        part = _decoded(
            SIGNATURE + b"".join(map(_packed, [header, *palette, *pixels, (b"IEND", b"")]))
        )
        if canvas is None:
            canvas = np.zeros((*size, part.shape[2]), part.dtype)
        region = canvas[control.y :, control.x :][: control.height, : control.width]
        before = region.copy()
        region[...] = _over(part, before) if control.blends and part.shape[2] in (2, 4) else part
        yield canvas.copy()
        if control.disposal in (_CLEAR, _RESTORE):
            region[...] = 0 if control.disposal == _CLEAR else before


def _over(top: Samples, bottom: Samples) -> Samples:
    upper, lower = as_floats(top), as_floats(bottom)
    shows = lower[..., -1:] * (1 - upper[..., -1:])
    alpha = upper[..., -1:] + shows
    colour = (upper[..., :-1] * upper[..., -1:] + lower[..., :-1] * shows) / np.maximum(alpha, 1e-9)
    return as_levels(np.dstack([colour, alpha]), top.dtype.type)


def _encoded(pictures: Sequence[Picture]) -> Iterator[_Chunk]:
    metadata, number = pictures[0].metadata, 0
    for index, picture in enumerate(pictures):
        header, *chunks = _chunks(_plain(picture))
        if index == 0:
            yield header
            yield from _described(metadata)
            if len(pictures) > 1:
                yield b"acTL", struct.pack(">II", len(pictures), metadata.plays)
        if len(pictures) > 1:
            height, width = picture.size
            control = _FrameControl(number, width, height, 0, 0, *_delay(picture.metadata))
            yield b"fcTL", _FRAME_CONTROL.pack(*control)
            number += 1
        for pixels in (content for kind, content in chunks if kind == b"IDAT"):
            if index == 0:
                yield b"IDAT", pixels
            else:
                yield b"fdAT", number.to_bytes(4) + pixels
                number += 1
    yield b"IEND", b""


def _plain(picture: Picture) -> bytes:
    import pyvips

    spaces = ("b-w", "grey16") if picture.bands == 1 else ("srgb", "rgb16")
    space = spaces[picture.samples.itemsize - 1]
    image = pyvips.Image.new_from_array(picture.with_alpha(), interpretation=space)
    return bytes(image.pngsave_buffer(compression=3))


def _described(metadata: Metadata) -> Iterator[_Chunk]:
    yield from metadata.colour_chunks.items()
    if metadata.profile:
        yield b"iCCP", b"icc\0\0" + zlib.compress(metadata.profile)
    if (dots := metadata.resolution) and (dots.is_per_inch or dots.x != dots.y):
        unit = _INCHES_PER_METRE if dots.is_per_inch else 10_000 / min(dots.x, dots.y)
        yield (
            b"pHYs",
            struct.pack(">II?", round(dots.x * unit), round(dots.y * unit), dots.is_per_inch),
        )
    if block := exif.encoded(replace(metadata, resolution=None)):
        yield b"eXIf", block.removeprefix(b"Exif\0\0")


def _delay(metadata: Metadata) -> tuple[int, int]:
    """Seconds as a fraction of two 16-bit numbers."""
    seconds = (metadata.milliseconds or 0) / 1000
    delay = Fraction(seconds).limit_denominator(max(1, int(65535 / max(seconds, 1))))
    return delay.numerator, delay.denominator
