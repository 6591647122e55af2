"""Choosing a clip's encoder, its pixel format and its settings."""

import os
import struct
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

import av

from vkconv.cli.clips import planar
from vkconv.cli.clips.formats import MP4, ClipFormat, ClipOptions
from vkconv.cli.clips.planar import PixelFormat
from vkconv.cli.pictures.picture import Size


class VideoEncoder(NamedTuple):
    name: str
    """FFmpeg's name for it."""
    quality: int | None = None
    """The default. It is far finer than the encoder's own, to keep what the model has made."""
    parameters: str = ""
    """The option that takes the library's own settings, and those that make it lossless."""
    lossless: str = ""
    options: Mapping[str, str] = {}
    has_alpha: bool = False
    needs_whole_chroma: bool = False
    """Whether the size has to be a multiple of the chroma's steps."""
    least_width: int = 1


ENCODERS = {
    "h264": VideoEncoder("libx264", 10, "x264-params", "qp=0", needs_whole_chroma=True),
    # x265 writes past its buffers at a width such as 48.
    "hevc": VideoEncoder(
        "libx265", 10, "x265-params", "lossless=1", needs_whole_chroma=True, least_width=64
    ),
    "vp9": VideoEncoder("libvpx-vp9", 8, options={"row-mt": "1", "cpu-used": "2"}, has_alpha=True),
    "av1": VideoEncoder("libsvtav1", 8, "svtav1-params", "lossless=1"),
    "prores": VideoEncoder("prores_ks", has_alpha=True),
    "ffv1": VideoEncoder("ffv1", options={"level": "3"}, has_alpha=True),
}
_QUALITY_OPTIONS = ("crf", "cq", "qp")
_LIGHT = {"libx264": "cll", "libx265": "max-cll", "libsvtav1": "content-light"}


def named(codec: str) -> VideoEncoder:
    """One of `ENCODERS`, or any other of FFmpeg's that has a constant quality."""
    codec = {"h265": "hevc"}.get(codec.lower(), codec.lower())
    for name, encoder in ENCODERS.items():
        if codec in (name, encoder.name):
            return encoder
    try:
        if av.Codec(codec, "w").type == "video" and _quality_option(codec):
            return VideoEncoder(codec, 10, needs_whole_chroma=True)
    except ValueError:
        pass
    raise ValueError(
        f"--codec takes {', '.join(ENCODERS)}, or one of FFmpeg's encoders with a constant "
        f"quality, such as h264_nvenc; got {codec!r}"
    )


def choose(
    format: ClipFormat, asked: str | None, own: str, wanted: PixelFormat, size: Size
) -> tuple[VideoEncoder, PixelFormat]:
    """The first codec that loses the least. The source's `own` codec is tried first."""
    names = [asked] if asked else sorted(format.codecs, key=lambda name: name != own)
    if asked and size[1] < (least := named(asked).least_width):
        raise ValueError(f"{asked} needs a width of {least}, and the result has {size[1]}")
    choices = [
        (encoder, pixels)
        for encoder in map(named, names)
        if encoder.name in av.codecs_available and size[1] >= encoder.least_width
        for pixels in _pixel_formats(encoder, format, size)
    ]
    if not choices:
        raise ValueError(f"PyAV's {names[0]} takes no planar frames of {size[1]}×{size[0]}")
    encoder, _ = min(choices, key=lambda choice: _losses(choice[1], wanted))
    formats = [pixels for each, pixels in choices if each is encoder]
    return encoder, min(formats, key=lambda pixels: _distance(pixels, wanted))


def settings(
    encoder: VideoEncoder, given: ClipOptions, side_data: Mapping[str, bytes]
) -> dict[str, str]:
    os.environ.setdefault("SVT_LOG", "0")  # It would print a page of settings, as x265 would.
    own = ["log-level=none"] if encoder.name == "libx265" else []
    options, quality = dict(encoder.options), given.quality
    if encoder.quality is None and quality is not None:
        raise ValueError(f"--quality does not apply to {encoder.name}")
    if quality == 0 and encoder.lossless:
        own.append(encoder.lossless)
    elif quality == 0 and encoder.name == "libvpx-vp9":
        options["lossless"] = "1"
    elif encoder.quality is not None:
        options[_quality_option(encoder.name)] = str(
            encoder.quality if quality is None else quality
        )
    options |= given.codec_options
    if encoder.parameters:
        own += [*_hdr(encoder.name, side_data), options.get(encoder.parameters, "")]
        options[encoder.parameters] = ":".join(filter(None, own))
    return options


def keeps_hdr(encoder: VideoEncoder) -> bool:
    return encoder.name in _LIGHT


def _quality_option(encoder: str) -> str:
    own = {each.name for each in av.CodecContext.create(encoder, "w").supported_options.private}
    return next((name for name in _QUALITY_OPTIONS if name in own), "")


def _pixel_formats(encoder: VideoEncoder, format: ClipFormat, size: Size) -> list[PixelFormat]:
    listed = av.Codec(encoder.name, "w").video_formats or ()
    return [
        pixels
        for pixels in (planar.pixel_format(each.name) for each in listed)
        if pixels
        and "yuvj" not in pixels.name
        and (not pixels.has_alpha or (encoder.has_alpha and format is not MP4))
        and not (encoder.needs_whole_chroma and any(map(int.__mod__, size, pixels.steps)))
    ]


def _losses(pixels: PixelFormat, wanted: PixelFormat) -> tuple[bool, int, bool]:
    """Transparency, bits and colour, in order of weight."""
    is_coarser = any(map(int.__gt__, pixels.steps, wanted.steps)) or pixels.family == "gray"
    loses_colour = is_coarser and wanted.family != "gray"
    return wanted.has_alpha > pixels.has_alpha, max(0, wanted.bits - pixels.bits), loses_colour


def _distance(pixels: PixelFormat, wanted: PixelFormat) -> tuple[object, ...]:
    samples = -pixels.steps[0] * pixels.steps[1]
    is_other = pixels.family != wanted.family
    return _losses(pixels, wanted), pixels.has_alpha, is_other, pixels.bits, samples


def _hdr(encoder: str, side_data: Mapping[str, bytes]) -> list[str]:
    """The mastering display and the light levels as settings. PyAV cannot add side data."""
    found = []
    if data := side_data.get("MASTERING_DISPLAY_METADATA"):
        *pairs, has_primaries, has_luminance = struct.unpack_from("22i", data)
        numbers = [Fraction(n, d or 1) for n, d in zip(pairs[::2], pairs[1::2], strict=True)]
        if encoder == "libsvtav1":
            texts = [f"{float(each):.5f}" for each in numbers]
        else:
            texts = [str(round(n * (50_000 if at < 8 else 10_000))) for at, n in enumerate(numbers)]
        key = "master-display" if encoder == "libx265" else "mastering-display"
        if has_primaries and has_luminance:
            found.append(
                key + "=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*texts)
            )
    if data := side_data.get("CONTENT_LIGHT_LEVEL"):
        found.append("{}={},{}".format(_LIGHT[encoder], *struct.unpack_from("2I", data)))
    return found
