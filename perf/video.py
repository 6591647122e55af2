"""What a clip costs on the bus, on the host and in memory (`make perf NAME=video`)."""

import contextlib
import functools
import io
import resource
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import onnx
import typer

import vkconv
from perf import networks, processor, ratios, shim, table
from vkconv.cli.main import app


class ClipCosts(NamedTuple):
    """A process's totals, after it has run the command on one clip."""

    bus_bytes: int
    thread_seconds: float
    """The main thread's, which is not the encoder's."""
    peak_device_bytes: int
    peak_host_bytes: int


def compact(width: int, layers: int) -> onnx.ModelProto:
    """Real-ESRGAN's Compact 2× has 16 layers of 64 channels between its first and its last."""
    b, x = networks.Builder(), "x"
    for channels in (3, *[width] * layers):
        x = b.PRelu(b.conv(x, channels, width), np.full((width, 1, 1), 0.25))
    detail = b.DepthToSpace(b.conv(x, width, 12), blocksize=2, mode="CRD")
    return b.model({"x": [1, 3, "H", "W"]}, b.Add(detail, b.Resize("x", "", [1.0, 1, 2, 2])))


def write_clip(path: Path, frames: int, height: int, pixels: str) -> None:
    with av.open(path, "w") as output:
        width = height * 16 // 9
        stream = output.add_stream("h264", 30, {"preset": "ultrafast"}, width=width, height=height)
        stream.pix_fmt = pixels
        ramp = np.add.outer(np.arange(height), np.arange(width)).astype(np.uint8)
        for number in range(frames):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(ramp, number), "gray")))
        output.mux(stream.encode(None))


def costs(model: Path, clip: Path, *options: str) -> ClipCosts:
    arguments = ["run", str(model), str(clip), "-o", str(clip.with_name("result.mp4")), "--clip"]
    arguments += ["--codec-option", "preset=ultrafast", *options]
    with contextlib.redirect_stdout(io.StringIO()):
        if app(arguments, standalone_mode=False):
            raise SystemExit("the command failed")
    stats, host = vkconv.device().stats(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    bus = stats.bytes_uploaded + stats.bytes_downloaded
    return ClipCosts(bus, time.thread_time(), stats.peak_bytes, host)


def _measured(card: str | None, model: Path, clip: Path, *options: str) -> ClipCosts:
    from perf import video  # The worker has to find the function by name.

    return shim.call(card, functools.partial(video.costs, model, clip, *options))


def _frame_rows(folder: Path, card: str, runs: int) -> list[list[str]]:
    """A frame's costs are the difference between a long clip's and a short one's."""
    onnx.save(compact(64, 16), model := folder / "compact.onnx")
    rows, counts = [], (10, 110)
    cases = (("yuv420p", ()), ("yuv420p10le", ()), ("yuv420p", ("--memory", "4G")))
    for pixels, options in cases:
        clips = [folder / f"{pixels}-{count}.mp4" for count in counts]
        for clip, count in zip(clips, counts, strict=True):
            write_clip(clip, count, 1080, pixels)
        found = [
            [_measured(card, model, c, "--half", *options) for c in clips] for _ in range(runs)
        ]
        bus, seconds, *_ = np.diff(found, axis=1)[:, 0].T / np.diff(counts)
        name = f"{card}, Compact 2× on 1080p, {' '.join([pixels, *options])}"
        rows += [
            [f"{name}: MB over the bus for a frame", ratios.spread([*bus / 1e6], unit="")],
            [f"{name}: main thread's ms for a frame", ratios.spread([*seconds * 1e3], unit="")],
        ]
    return rows


def _memory_rows(folder: Path) -> list[list[str]]:
    onnx.save(compact(4, 0), model := folder / "small.onnx")
    rows = []
    for count in (200, 2000):
        write_clip(clip := folder / "long.mp4", count, 180, "yuv420p")
        found = _measured(None, model, clip)
        peaks = f"{found.peak_host_bytes / 2**20:.1f} and {found.peak_device_bytes / 2**20:.1f}"
        rows.append([f"{count:,} frames of 320×180: peak MiB on the host and the device", peaks])
    return rows


def main(runs: int = ratios.RUNS, card: str = "navi31") -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = _frame_rows(Path(folder), card, runs) + _memory_rows(Path(folder))
    print(processor.heading(vkconv.device().info), end="\n\n")
    print(table.markdown(["Figure", f"Median and range of {runs} runs"], rows))


if __name__ == "__main__":
    typer.run(main)
