"""Small clips for the tests of the command, and what a decoder finds in one."""

from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

TICK = Fraction(1, 1000)
TIMES = (500, 533, 567, 700, 733, 1500, 1533, 1541, 1600, 2400)
"""A varying rate, from a late start."""

HDR = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
_OPTIONS = {
    "libx265": {"x265-params": f"log-level=none:chromaloc=2:{HDR}:max-cll=1000,400"},
    "libvpx-vp9": {"cpu-used": "8"},
}


def codes(frame):
    """Views of a planar frame's samples."""
    dtype = np.uint8 if frame.format.components[0].bits == 8 else np.uint16
    return [np.frombuffer(p, dtype).reshape(p.height, -1)[:, : p.width] for p in frame.planes]


def noise(pixels, size, seed):
    """Every code, so that most colours lie outside RGB, and all edges are sharp."""
    frame, random = av.VideoFrame(*size[::-1], pixels), np.random.default_rng(seed)
    for plane in codes(frame):
        plane[:] = random.integers(0, 1 << frame.format.components[0].bits, plane.shape)
    return frame


def save_clip(
    name, codec="libx264", pixels="yuv420p", size=(32, 64), times=TIMES, *,
    make=None, sound=None, sound_start=24_000, subtitles=None, rotation=0, **tags,
):  # fmt: skip
    options = {"movflags": "faststart"} if name.endswith(".mp4") else {}
    with av.open(f"file:{name}", "w", container_options=options) as output:
        video = output.add_stream(codec, 30, _OPTIONS.get(codec), time_base=TICK, pix_fmt=pixels)
        video.height, video.width = size
        for tag, value in tags.items():
            setattr(video.codec_context, tag, value)
        if rotation:
            video.set_display_rotation(rotation)
        audio = sound and output.add_stream(sound, 48_000, layout="mono")
        text = subtitles and output.add_mux_stream(subtitles, time_base=TICK)
        if audio:
            audio.metadata["language"], output.metadata["title"] = "deu", "Größe"
            chapter = {"id": 1, "start": 0, "end": 900, "time_base": TICK}
            output.set_chapters([{**chapter, "metadata": {"title": "One"}}])
        for number, time in enumerate(times):
            frame = make(number) if make else noise(pixels, size, number)
            frame.pts, frame.time_base = time, TICK
            output.mux(video.encode(frame))
        for packet in video.encode(None):
            packet.dts = packet.dts if len(times) > 2 else packet.pts  # x265 leaves it unset.
            output.mux(packet)
        if audio:
            tone = np.sin(np.arange(9600, dtype=np.float32) / 9)[None]
            samples = av.AudioFrame.from_ndarray(tone, "flt", "mono")
            samples.sample_rate, samples.pts = 48_000, sound_start
            output.mux([*audio.encode(samples), *audio.encode(None)])
        if text:
            line = av.Packet("Hällo".encode())
            line.stream, line.time_base, line.pts, line.dts, line.duration = (
                text,
                TICK,
                600,
                600,
                90,
            )
            output.mux(line)


class Contents(NamedTuple):
    frames: list
    times: list
    packets: list
    """Those of the sound and the subtitles."""
    about: dict


def contents(name):
    with av.open(f"file:{Path(name).absolute()}") as clip:
        video, frames, packets = clip.streams.video[0], [], []
        for packet in clip.demux():
            if packet.stream is video:
                frames += packet.decode()
            elif packet.size and packet.stream.type != "data":
                packets.append((packet.stream.type, packet.pts * packet.time_base, bytes(packet)))
        first = frames[0]
        side_data = {each.type.name: bytes(each) for each in first.side_data[:]}
        about = {
            "codec": video.codec.canonical_name,
            "pixels": first.format.name,
            "colours": (first.colorspace, first.color_primaries, first.color_trc),
            "is full range": first.color_range == 2,
            "aspect": video.sample_aspect_ratio or 1,
            "rotation": first.rotation,
            "HDR": [
                side_data.get(n) for n in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL")
            ],
            "title": clip.metadata.get("title"),
            "languages": [each.language for each in clip.streams.audio],
            "chapters": [(c["start"] * c["time_base"], c["metadata"]) for c in clip.chapters()],
        }
        return Contents(frames, [f.pts * f.time_base for f in frames], sorted(packets), about)
