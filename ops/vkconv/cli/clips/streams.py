"""The streams that are copied beside the video: sound, subtitles, covers and attachments."""

import contextlib
import io
from collections.abc import Collection, Iterable

import av
from av.container import OutputContainer
from av.rational import AVRational
from av.stream import Discard, Disposition, Stream

from vkconv.cli.clips.containers import AnyPacket
from vkconv.cli.clips.formats import FORMATS, MKV, MOV, MP4, ClipFormat
from vkconv.cli.clips.reading import Clip

# These tags describe the old file's encoding. Matroska's statistics may have a language added.
_STALE = ("encoder", "major_brand", "minor_version", "compatible_brands", "duration", "alpha_mode")
_STATISTICS = ("bps", "number_of_", "_statistics_")
_KINDS = {"audio": "sound", "subtitle": "subtitles"}
_PRIMING_SECONDS = 0.1  # A decoder needs no more of the sound that lies before the start.


def lasting_tags(tags: dict[str, str], is_encoded_anew: bool = True) -> dict[str, str]:
    stale = _STALE + _STATISTICS if is_encoded_anew else ("duration",)
    return {key: text for key, text in tags.items() if not key.lower().startswith(stale)}


class Copies:
    def __init__(self, clip: Clip, format: ClipFormat, dropped: Collection[int]) -> None:
        """It refuses sound or subtitles that the format cannot hold, and notes any other loss."""
        self._clip, self._format, self._chosen = clip, format, list[Stream]()
        self._targets: dict[int, Stream] = {}
        self._latest: dict[int, int] = {}
        others = [each.index for each in clip.container.streams if each is not clip.video]
        if not {*dropped} <= {*others}:
            raise ValueError(f"--drop takes the streams beside its video, which are {others}")
        for stream in clip.container.streams:
            if stream.index in dropped or stream is clip.video or _is_made_anew(stream):
                continue
            if _holds(format, stream):
                self._chosen.append(stream)
            elif stream.type not in _KINDS:
                clip.note(f"{_name(stream)} is left out")
            else:
                fit = [each.suffix for each in (MKV, *FORMATS.values()) if _holds(each, stream)]
                remedy = f"use {fit[0]}, or " if fit else ""
                raise ValueError(
                    f"{format.name} cannot hold {_name(stream)}: {remedy}leave it out with "
                    f"--drop {stream.index}"
                )

    def add_to(self, output: OutputContainer) -> None:
        for stream in self._chosen:
            if _is_cover(stream) and self._format is MKV:
                self._attach(output, stream)
                continue
            self._targets[stream.index] = target = _added(output, stream)
            target.metadata.update(lasting_tags(stream.metadata, is_encoded_anew=False))

    def packets(self, given: Iterable[AnyPacket]) -> Iterable[AnyPacket]:
        """Those that are kept, for the new streams. A muxer refuses times that go back."""
        is_quicktime = self._format in (MP4, MOV)
        step = int(is_quicktime)  # These refuse equal times too.
        for packet in given:
            if (target := self._targets.get(index := packet.stream_index)) is None:
                continue
            if _was_trimmed(packet) and not is_quicktime:  # Only these can mark it so.
                continue
            if packet.stream.type == "audio" and target.time_base:
                packet.rescale_ts(AVRational(*target.time_base.as_integer_ratio()))
                if packet.dts is not None:
                    latest = self._latest.get(index, packet.dts - step)
                    packet.pts = packet.dts = self._latest[index] = max(packet.dts, latest + step)
            packet.stream = target
            yield packet

    def _attach(self, output: OutputContainer, cover: Stream) -> None:
        """Matroska has a cover as an attachment, which its demuxer shows as a stream."""
        (packet,) = (each for each in self._clip.first_packets if each.stream_index == cover.index)
        kind = cover.codec.canonical_name.replace("mjpeg", "jpeg")
        name = cover.metadata.get("filename", f"cover.{kind}")
        output.add_attachment(name, cover.metadata.get("mimetype", f"image/{kind}"), bytes(packet))


def _was_trimmed(packet: AnyPacket) -> bool:
    end = (packet.pts or 0) + (packet.duration or 0)
    return packet.is_discard and end * packet.time_base < -_PRIMING_SECONDS


def _is_made_anew(stream: Stream) -> bool:
    """QuickTime keeps chapters and timecodes as streams, which its muxer makes from the tags."""
    return stream.type == "data" and (
        stream.discard == Discard.all or "timecode" in stream.metadata
    )


def _name(stream: Stream) -> str:
    kind = "a cover" if _is_cover(stream) else _KINDS.get(stream.type, stream.type)
    codec = f" in {stream.codec_context.codec.canonical_name}" if stream.codec_context else ""
    return f"stream {stream.index} ({kind}{codec})"


def _is_cover(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def _holds(format: ClipFormat, stream: Stream) -> bool:
    if stream.type == "attachment":
        return format is MKV
    if stream.type not in _KINDS:
        return _is_cover(stream) and format in (MP4, MKV)
    trial = av.open(io.BytesIO(), "w", format.muxer)
    try:  # Some muxers tell only when they write the header.
        _added(trial, stream)
        trial.start_encoding()
    except (ValueError, av.FFmpegError):
        return False
    finally:
        with contextlib.suppress(av.FFmpegError):
            trial.close()
    return True


def _added(output: OutputContainer, stream: Stream) -> Stream:
    target = output.add_stream_from_template(stream, opaque=True)
    target.disposition = stream.disposition
    return target
