"""Decoding a clip: its frames with their times, and the packets of its other streams."""

import contextlib
import itertools
import math
import struct
from collections.abc import Generator, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from vkconv.cli import files
from vkconv.cli.clips import containers, planar
from vkconv.cli.clips.containers import AnyPacket
from vkconv.cli.clips.planar import Planar, Turn
from vkconv.cli.planes import Raster
from vkconv.core.dtypes import Array

_FULL_RANGE, _LIMITED_RANGE = 2, 1
_HIGHEST_RATE = 240  # A higher one is the clock of a clip whose rate varies.
_DAMAGED = "is damaged or cut short"


class ClipFrame(NamedTuple):
    raster: Raster
    pts: int
    duration: int
    packets: list[AnyPacket]
    """The packets of the other streams that were read with this frame."""


class Clip:
    def __init__(self, path: Path, smooth_chroma: bool, resources: contextlib.ExitStack) -> None:
        self.path, self._smooth_chroma = path, smooth_chroma
        self._notes, self._told = list[str](), 0
        self._last = -math.inf
        with files.blaming(path, "cannot be read as a clip"):
            self.container = resources.enter_context(containers.opened(path))
            self.video = containers.video_of(self.container)
            self.siting = containers.siting(self.container, self.video)
        with files.blaming(path, _DAMAGED):
            self.time_base = self.video.time_base or Fraction(1, 1000)
            rates = self.video.average_rate, self.video.guessed_rate
            self.rate = next((r for r in rates if r and r <= _HIGHEST_RATE), Fraction(30))
            self._decoded = resources.enter_context(contextlib.closing(self._decode()))
            self.first, self.first_packets = next(self._decoded)
        self.side_data = {each.type.name: bytes(each) for each in self.first.side_data[:]}
        matrix = self.side_data.get("DISPLAYMATRIX")
        self.display_matrix = struct.unpack("9i", matrix) if matrix else None
        with files.blaming(path, "cannot be converted"):
            self.coding = self._coding(_repacked(self.first))
        self.size = self.coding.turn.size((self.first.height, self.first.width))

    def frames(self) -> Iterator[ClipFrame]:
        pts, duration = None, 0
        with files.blaming(self.path, _DAMAGED):
            peeked = self.first, self.first_packets
            for decoded, packets in itertools.chain([peeked], self._decoded):
                frame = _repacked(decoded)
                coding, own = self._coding(frame), decoded.best_effort_timestamp
                if pts is None or own is None:
                    pts = (pts or own or 0) + duration
                else:  # Recorders give two frames one time, and encoders refuse that.
                    pts = max(own, pts + 1)
                duration = frame.duration or max(1, round(1 / self.rate / self.time_base))
                size = coding.turn.size((frame.height, frame.width))
                if size != self.size:
                    self.note("its frames change in size, and get that of the first")
                if frame.interlaced_frame:
                    self.note("it is interlaced, and the model mixes the fields")
                yield ClipFrame(Raster(planes_of(frame), coding, size), pts, duration, packets)

    def survey(self) -> int:
        """Count the frames without decoding them, so that most damage shows before the work."""
        with files.blaming(self.path, _DAMAGED):
            count, self._last, has_late_streams = containers.survey(self.path)
        if has_late_streams:
            self.note("streams that begin late in the file are left out")
        return count

    def note(self, warning: str) -> None:
        if warning not in self._notes:
            self._notes.append(warning)

    def new_notes(self) -> list[str]:
        new = self._notes[self._told :]
        self._told += len(new)
        return new

    def _decode(self) -> Generator[tuple[av.VideoFrame, list[AnyPacket]]]:
        """Each frame comes one late, so that the last can take the packets that follow it."""
        decoder, held, others = _decoder(self.video), None, []
        packets = (each for each in self.container.demux() if each.size)
        has_begun = False
        for packet in itertools.chain(packets, [None]):
            if packet is not None and packet.stream_index != self.video.index:
                others.append(packet)
                continue
            has_begun = has_begun or packet is None or packet.is_keyframe
            if not has_begun:
                self.note("the frames before its first key frame cannot be decoded")
                continue
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError:
                raise ValueError(self._bad_frame(held)) from None
            for frame in frames:
                if frame.is_corrupt:
                    raise ValueError(self._bad_frame(held))
                if held:
                    yield held, others
                    others = []
                held = frame
        # At the end of a stream, PyAV drops the decoder's error.
        if not held or max(held.pts or 0, held.best_effort_timestamp or 0) < self._last:
            raise ValueError(self._bad_frame(held))
        yield held, others

    def _bad_frame(self, before: av.VideoFrame | None) -> str:
        if not before or before.pts is None:
            return "a frame cannot be decoded"
        return f"a frame after {float(before.pts * self.time_base):.2f} s cannot be decoded"

    def _coding(self, frame: av.VideoFrame) -> Planar:
        format = planar.pixel_format(frame.format.name)
        assert format is not None
        matrix = frame.colorspace
        if format.family == "gbr":
            matrix = planar.RGB
        elif matrix in (planar.RGB, planar.UNSPECIFIED, 3):
            matrix = planar.usual_matrix((self.first.height, self.first.width))
        is_full = frame.color_range == _FULL_RANGE or "yuvj" in format.name
        is_full |= format.family != "yuv" and frame.color_range != _LIMITED_RANGE
        siting = (self.siting or "left") if self._smooth_chroma else None
        return Planar(format, matrix, is_full, _turn(self.display_matrix), siting)


def planes_of(frame: av.VideoFrame) -> list[Array]:
    """Views of the frame's own memory, each of (rows, columns, bytes of a sample)."""
    width = 1 if frame.format.components[0].bits == 8 else 2
    rows = [np.asarray(plane).reshape(plane.height, -1, width) for plane in frame.planes]
    return [each[:, : plane.width] for each, plane in zip(rows, frame.planes, strict=True)]


def _decoder(video: av.VideoStream) -> av.VideoCodecContext:
    decoder = video.codec_context
    tags = {key.lower(): text for key, text in video.metadata.items()}
    if tags.get("alpha_mode") == "1" and decoder.name in ("vp8", "vp9"):
        # FFmpeg's own decoders pass over the transparency.
        decoder = av.CodecContext.create("libvpx" if decoder.name == "vp8" else "libvpx-vp9", "r")
    decoder.thread_type = decoder.thread_type.AUTO
    # H.264's decoder marks the frames that it has patched, and would explode on a valid cut.
    decoder.options["err_detect"] = "crccheck" if decoder.name == "h264" else "crccheck+explode"
    return decoder


def _turn(matrix: Sequence[int] | None) -> Turn:
    """The turn by right angles that is nearest to a display matrix."""
    a, b, _, c, d, *_ = matrix or (1, 0, 0, 0, 1)
    swaps = abs(b) > abs(a)
    signs = {-2: b, -1: c} if swaps else {-2: d, -1: a}
    return Turn(swaps, tuple([axis for axis, sign in signs.items() if sign < 0]))


def _repacked(frame: av.VideoFrame) -> av.VideoFrame:
    """A frame with a plane for each component. Few decoders give another kind."""
    format = frame.format
    if planar.pixel_format(format.name) and frame.planes[0].line_size > 0:
        return frame
    parts = format.components
    alpha = "a" if format.has_palette or any(each.is_alpha for each in parts) else ""
    depth = "16le" if any(each.bits > 8 for each in parts) else ""
    if format.is_rgb or format.has_palette or len(parts) < 3:
        return frame.reformat(format=f"gbr{alpha}p{depth}")
    steps = {(2, 2): "420", (1, 2): "422"}
    own = steps.get((2 // format.chroma_height(2), 2 // format.chroma_width(2)), "444")
    return frame.reformat(format=f"yuv{alpha}{own}p{depth}")
