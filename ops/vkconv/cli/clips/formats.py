"""The containers of clips, and the command's options for them. This module needs no PyAV."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

_SUFFIXES = re.compile(
    r"\.(mp4|m4v|mov|qt|3g[p2]|mkv|webm|avi|divx|flv|f4v|wmv|asf|ogv|mpe?g|vob|m2v|m?ts|m2ts|mxf|dv"
    r"|nut|y4m|ivf|h?26[45]|hevc)",
    re.IGNORECASE,
)


class ClipFormat(NamedTuple):
    name: str
    suffix: str
    muxer: str
    codecs: tuple[str, ...]
    """The codecs to choose from, in order of preference."""


MP4 = ClipFormat("MP4", ".mp4", "mp4", ("h264", "hevc", "vp9", "av1"))
MOV = ClipFormat("QuickTime", ".mov", "mov", ("h264", "hevc", "prores"))
MKV = ClipFormat("Matroska", ".mkv", "matroska", ("h264", "hevc", "vp9", "av1", "ffv1", "prores"))
WEBM = ClipFormat("WebM", ".webm", "webm", ("vp9", "av1"))
FORMATS = {"mp4": MP4, "m4v": MP4, "mov": MOV, "mkv": MKV, "webm": WEBM}


class ClipOptions(NamedTuple):
    codec: str | None = None
    quality: int | None = None
    codec_options: Mapping[str, str] = {}
    dropped: Collection[int] = ()
    """The numbers of the streams to leave out."""
    smooth_chroma: bool = False


def is_clip(path: Path) -> bool:
    return bool(_SUFFIXES.fullmatch(path.suffix))


def default_format(source: Path) -> ClipFormat:
    """The source's own, or else Matroska, which holds the most."""
    return FORMATS.get(source.suffix.lower().lstrip("."), MKV)


def address(path: Path) -> str:
    """FFmpeg would take a name such as `concat:a.mp4` for a protocol."""
    return f"file:{path.absolute()}"
