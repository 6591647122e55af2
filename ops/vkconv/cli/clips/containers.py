"""Opening a clip's file, and checking that it is whole."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import av
import av.logging
from av.container import InputContainer
from av.stream import Disposition

from vkconv.cli.clips.formats import address

AnyPacket: TypeAlias = "av.Packet[Any]"

# These demuxers read their own file alone. A playlist's would open whatever it names.
_DEMUXERS = (
    "mov,matroska,avi,flv,asf,ogg,mpeg,mpegts,mpegvideo,mxf,dv,nut,yuv4mpegpipe,ivf,h264,hevc"
)
_LONGEST_GROUP = 1000  # The most packets that are kept since a key frame.


def opened(path: Path) -> InputContainer:
    if path.exists() and not path.is_file():
        raise ValueError("it is no regular file")
    options = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "file"}
    try:
        return av.open(address(path), container_options=options, metadata_errors="surrogateescape")
    except (av.InvalidDataError, av.ArgumentError, av.EOFError):
        raise ValueError("it is damaged, cut short, or in no format that vkconv reads") from None


def video_of(container: InputContainer) -> av.VideoStream:
    for stream in container.streams.video:
        if not stream.disposition & Disposition.attached_pic:
            if stream.codec_context is None:
                raise ValueError("PyAV has no decoder for its video")
            return stream
    raise ValueError("it has no video")


def survey(path: Path) -> tuple[int, float, bool]:
    """Read through a file, and raise `ValueError` for the damage that shows without decoding.

    Returns the number of frames, the last one's time if the file states it, and whether some
    streams begin too late for PyAV to list them.
    """
    with _logged(av.logging.ERROR) as log, opened(path) as container:
        count, last = _counted(container, video_of(container))
        # This demuxer passes over damage, and tells only the log.
        if faults := [text for _, name, text in log if name == "matroska,webm"]:
            raise ValueError(faults[0].strip())
        return count, last, len(_described(container)) > len(container.streams)


def _counted(container: InputContainer, video: av.VideoStream) -> tuple[int, float]:
    ends = (each.pos + each.size for stream in container.streams for each in stream.index_entries)
    if max(ends, default=0) > (container.size or math.inf):
        raise ValueError("its index lists frames beyond its end")
    count, last, latest = 0, -math.inf, dict[int, int]()
    last_group = list[AnyPacket]()
    for packet in container.demux():
        if packet.is_corrupt:
            raise ValueError("a packet is incomplete")
        if packet.dts is not None and packet.stream.type in ("video", "audio"):
            if (latest.get(packet.stream_index, packet.dts) - packet.dts) * packet.time_base > 1:
                raise ValueError("its times jump back, as in files that were joined. Remux it")
            latest[packet.stream_index] = packet.dts
        if packet.stream_index == video.index and packet.size and not packet.is_discard:
            count += 1
            if container.format.name.startswith(("mov", "matroska")):
                last = last if packet.pts is None else max(last, packet.pts)
            elif packet.is_keyframe or 0 < len(last_group) < _LONGEST_GROUP:
                last_group = [packet] if packet.is_keyframe else [*last_group, packet]
    if 0 < len(last_group) < _LONGEST_GROUP and not _ends_whole(video, last_group):
        raise ValueError("its last frame is incomplete")
    return count, last


def _ends_whole(video: av.VideoStream, group: list[AnyPacket]) -> bool:
    """A transport stream does not state its length, so only its last frame shows a cut."""
    decoder, last = video.codec_context, group[-1]
    decoder.thread_count = 1
    frames = []
    for packet in [*group, None]:
        try:
            frames += [each for each in decoder.decode(packet) if each.pts == last.pts][-1:]
        except av.FFmpegError:
            if packet is last:  # Earlier frames may refer to the group before.
                return False
        del frames[:-1]
    return not (frames and frames[0].is_corrupt)


@contextlib.contextmanager
def _logged(level: int) -> Iterator[list[tuple[int, str, str]]]:
    """FFmpeg's messages in this thread. What other threads log meanwhile is dropped."""
    with av.logging.Capture(local=False), av.logging.Capture() as log:
        av.logging.set_skip_repeated(False)
        av.logging.set_level(level)
        try:
            yield log
        finally:
            av.logging.set_level(None)


def _described(container: InputContainer) -> dict[int, str]:
    """FFmpeg's line on each stream."""
    av.logging.set_libav_level(av.logging.VERBOSE)
    with _logged(av.logging.INFO):
        text = container.dumps_format()  # type: ignore[attr-defined]
    return {int(at): line for at, line in re.findall(r"^  Stream #0:(\d+)(.*)", text, re.M)}


def siting(container: InputContainer, video: av.VideoStream) -> str | None:
    """FFmpeg's name for where the chroma lies among its pixels. PyAV tells it in no other way."""
    line = _described(container).get(video.index, "")
    match = re.search(r"[( ](center|(?:top|bottom)?(?:left)?)\), \d+x\d+", line)
    return match[1] if match else None
