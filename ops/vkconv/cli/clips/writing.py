"""Writing a clip: new frames, with all else that the source has."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
from av.container import OutputContainer

from vkconv.cli import files
from vkconv.cli.clips import encoders, planar
from vkconv.cli.clips.containers import AnyPacket
from vkconv.cli.clips.formats import MOV, MP4, ClipFormat, ClipOptions, address
from vkconv.cli.clips.reading import Clip, ClipFrame, planes_of
from vkconv.cli.clips.streams import Copies, lasting_tags
from vkconv.cli.drawing import Canvas
from vkconv.cli.pictures.picture import Size
from vkconv.core.dtypes import Array
from vkrt.files import replacing

_HDR = {"MASTERING_DISPLAY_METADATA": "mastering display", "CONTENT_LIGHT_LEVEL": "light levels"}
_LOST = {
    "DOVI_RPU_BUFFER": "Dolby Vision data",
    "DYNAMIC_HDR_PLUS": "HDR10+ data",
    "DYNAMIC_HDR_VIVID": "HDR Vivid data",
    "A53_CC": "closed captions",
    "ICC_PROFILE": "ICC profile",
    "SPHERICAL": "mark as a panorama",
    "STEREO3D": "mark as 3D",
}
"""The side data that PyAV cannot write."""

_STATE_THEIR_ASPECT = ("h264", "hevc")


class _UnfinishedError(Exception):
    """It keeps a part of a clip from taking the result's name."""


class ClipWriter:
    """The file gets its name only in `finish`. Until then, closing `resources` removes it."""

    def __init__(
        self,
        path: Path,
        format: ClipFormat,
        clip: Clip,
        canvas: Canvas,
        options: ClipOptions,
        resources: contextlib.ExitStack,
    ) -> None:
        self.path, self._clip, self._is_map = path, clip, canvas.is_map
        self._durations: dict[int, int] = {}
        self._count, self._is_whole = 0, False
        copies = self._copies = Copies(clip, format, options.dropped)
        encoder = self._choose(format, canvas, options.codec)
        side_data = {} if canvas.is_map else clip.side_data
        lost = _LOST if encoders.keeps_hdr(encoder) else _LOST | _HDR
        for name in side_data.keys() & lost.keys():
            clip.note(f"the result lacks its {lost[name]}")
        settings = encoders.settings(encoder, options, side_data)

        files.make_folder(path.parent)
        self._file = resources.enter_context(contextlib.ExitStack())
        with files.blaming(path, "cannot be written"):
            self._output = self._file.enter_context(self._opened(format))
            self._stream = self._add_video(encoder.name, settings, format)
            copies.add_to(self._output)
            self._output.start_encoding()

    def add(self, planes: Sequence[Array], source: ClipFrame) -> None:
        stream = self._stream
        frame = av.VideoFrame(stream.width, stream.height, self.coding.format.name)
        for target, plane in zip(planes_of(frame), planes, strict=True):
            target[...] = plane
        for tag in ("colorspace", "color_range", "color_primaries", "color_trc"):
            setattr(frame, tag, getattr(stream, tag))
        frame.pts, frame.time_base = source.pts, self._clip.time_base
        self._durations[source.pts] = frame.duration = source.duration
        self._count += 1
        with files.blaming(self.path, "cannot be written"):
            self._mux(stream.encode(frame))
            for packet in self._copies.packets(source.packets):
                self._output.mux(packet)

    def finish(self) -> str:
        """Returns what the file holds, in words."""
        stream = self._stream
        about = f"{stream.width}×{stream.height} {stream.codec.canonical_name} {stream.pix_fmt}"
        with files.blaming(self.path, "cannot be written"):
            packets = stream.encode(None)
            for packet in packets if self._count <= 2 else ():
                packet.dts = packet.pts  # x265 leaves it unset in so short a clip.
            self._mux(packets)
            self._output.close()
            self._is_whole = True
            self._file.close()
        return f"{self._count} frames of {about}"

    @contextlib.contextmanager
    def _opened(self, format: ClipFormat) -> Iterator[OutputContainer]:
        with contextlib.suppress(_UnfinishedError), replacing(self.path) as scratch:
            output = _created(scratch, format, self._clip)
            try:
                yield output
            finally:
                with contextlib.suppress(av.FFmpegError):
                    output.close()
            if not self._is_whole:
                raise _UnfinishedError

    def _mux(self, packets: Sequence[AnyPacket]) -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts or 0, packet.duration)
            self._output.mux(packet)

    def _choose(
        self, format: ClipFormat, canvas: Canvas, codec: str | None
    ) -> encoders.VideoEncoder:
        """Settle the `size` of the upright frames, their `coding` and the shape of their pixels."""
        clip, source = self._clip, self._clip.coding
        wanted = source.format._replace(has_alpha=canvas.has_alpha)
        if wanted.family == "gray" and not canvas.is_grey:
            wanted = wanted._replace(family="yuv", steps=(2, 2))
        (height, width), old = source.turn.size(canvas.size), source.turn.size(clip.size)
        own = clip.video.codec.canonical_name
        encoder, pixels = encoders.choose(format, codec, own, wanted, (height, width))
        if wanted.has_alpha and not pixels.has_alpha:
            raise ValueError(
                f"{codec or format.name} cannot hold its transparency: use .mov, .webm or .mkv, "
                "with prores, vp9 or ffv1"
            )
        if pixels.bits < wanted.bits:
            clip.note(f"the result has {pixels.bits} bits of its {wanted.bits}")
        if pixels.steps < wanted.steps and (height % 2 or width % 2):
            clip.note(f"its odd size needs {pixels.name}, which not all players take")

        self._aspect = (clip.video.sample_aspect_ratio or 1) * Fraction(
            height * old[1], width * old[0]
        )
        is_stated = av.Codec(encoder.name, "w").canonical_name in _STATE_THEIR_ASPECT
        if self._aspect != 1 and not is_stated and format not in (MP4, MOV):
            # PyAV cannot reach the field that Matroska's muxer reads.
            width = 2 * max(1, round(width * self._aspect / 2))
            clip.note(f"the result is stretched to {width}×{height}, for square pixels")
            self._aspect = Fraction(1)
        self.size: Size = source.turn.size((height, width))
        if pixels.family == "gbr":
            self.coding = replace(source, format=pixels, matrix=planar.RGB, is_full_range=True)
        elif source.matrix == planar.RGB:
            self.coding = replace(source, format=pixels, matrix=planar.BT709, is_full_range=False)
        else:
            self.coding = replace(source, format=pixels)
        return encoder

    def _add_video(
        self, codec: str, settings: dict[str, str], format: ClipFormat
    ) -> av.VideoStream:
        clip, coding, first = self._clip, self.coding, self._clip.first
        height, width = coding.turn.size(self.size)
        if clip.siting and coding.format.steps != (1, 1):
            settings = {"chroma_sample_location": clip.siting, **settings}
        stream = self._output.add_stream(
            codec, clip.rate, settings, width=width, height=height, time_base=clip.time_base
        )
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        context.pix_fmt, context.thread_type = coding.format.name, context.thread_type.AUTO
        context.sample_aspect_ratio = self._aspect.limit_denominator(10_000)
        # A clip without a tag stays so, unless players would guess otherwise at its new size.
        is_usual = coding.matrix == planar.usual_matrix((height, width))
        is_untagged = is_usual and first.colorspace == planar.UNSPECIFIED
        context.colorspace = planar.UNSPECIFIED if is_untagged else coding.matrix
        context.color_range = 2 if coding.is_full_range else 1
        if not self._is_map:
            context.color_primaries, context.color_trc = first.color_primaries, first.color_trc
        if stream.codec.canonical_name == "hevc" and format in (MP4, MOV):
            context.codec_tag = "hvc1"  # Apple's players refuse the other tag.
        stream.set_display_matrix(_scaled(clip.display_matrix, width / first.width))
        stream.metadata.update(lasting_tags(clip.video.metadata))
        stream.disposition = clip.video.disposition
        try:
            context.open()
        except av.FFmpegError as error:
            about = f"{width}×{height} {coding.format.name}, with {settings}"
            raise ValueError(f"{codec} refuses {about}: {error.strerror}") from None
        if unknown := [*context.options]:
            raise ValueError(f"{codec} has no option {unknown[0]!r}")
        return stream


def _created(path: Path, format: ClipFormat, clip: Clip) -> OutputContainer:
    options, tags = {}, lasting_tags(clip.container.metadata)
    if format in (MP4, MOV):
        # The streams' starts are rounded to the movie's ticks, which are milliseconds by default.
        ticks = clip.time_base.denominator if clip.time_base.denominator <= 90_000 else 90_000
        options["movie_timescale"] = str(ticks * math.ceil(30_000 / ticks))
        # Phones have tags such as com.apple.quicktime.make, which only this flag keeps.
        has_own_tags = any(key.startswith("com.") for key in tags)
        options["movflags"] = "+faststart" + ("+use_metadata_tags" if has_own_tags else "")
    elif (clip.first.pts or 0) >= 0:
        # Sound may start before 0, to prime its decoder. The muxer would delay all streams for it.
        options["avoid_negative_ts"] = "disabled"
    output = av.open(
        address(path), "w", format.muxer, None, options, metadata_errors="surrogateescape"
    )
    output.metadata.update(tags)
    output.set_chapters(clip.container.chapters())
    return output


def _scaled(matrix: Sequence[int] | None, factor: float) -> list[int] | None:
    """A display matrix also moves the turned frame back into view, by its own size."""
    if matrix is None:
        return None
    shift = [max(-(2**31), min(round(each * factor), 2**31 - 1)) for each in matrix[6:8]]
    return [*matrix[:6], *shift, matrix[8]]
