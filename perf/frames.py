"""What a 1080p frame of an upscaler costs the host (`make perf NAME=frames`)."""

import itertools
import statistics
import time
from collections.abc import Iterable
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import onnx
import typer

import vkconv.onnx
from perf import networks, ratios, shim, table
from vkrt import binding

SHAPE = (1, 3, 1080, 1920)
MOST_MILLISECONDS = 8
_WARM, _TIMED = 6, 20


class FrameCosts(NamedTuple):
    run_milliseconds: float
    map_milliseconds: float
    late_submissions: int
    """The submissions that follow a run's first wait."""


def compact(features: int = 64, layers: int = 16) -> onnx.ModelProto:
    """Real-ESRGAN's Compact network, which doubles a picture's size."""
    b, x, channels = networks.Builder(), "x", 3
    for _ in range(1 + layers):
        x = b.PRelu(b.conv(x, channels, features), b.normal(features, 1, 1, scale=0.2))
        channels = features
    details = b.DepthToSpace(b.conv(x, features, 12), blocksize=2, mode="CRD")
    doubled = b.Resize("x", "", np.array([1, 1, 2, 2], np.float32), mode="nearest")
    return b.model({"x": SHAPE}, b.Add(details, doubled))


def costs() -> FrameCosts:
    session = vkconv.onnx.InferenceSession(compact(), precision="half")
    feeds = [{"x": networks.seeded_input(SHAPE)}] * (_WARM + _TIMED + _WARM)
    alone = _milliseconds_each(session.run(None, feed) for feed in feeds)
    in_flight = _milliseconds_each(session.map(None, feeds))
    with mock.patch.object(binding, "call", wraps=binding.call) as spy:
        session.run(None, feeds[0])
    names = [call.args[0] for call in spy.call_args_list]
    late = names[names.index("vkWaitSemaphores") :].count("vkQueueSubmit")
    return FrameCosts(alone, in_flight, late)


def _milliseconds_each(results: Iterable[Any]) -> float:
    """The median, over the results that come while memory is warm and the pipeline is full."""
    times = [time.perf_counter() for _ in results][_WARM:-_WARM]
    return 1e3 * statistics.median(b - a for a, b in itertools.pairwise(times))


def main(runs: int = ratios.RUNS, card: str = "navi31") -> None:
    """Nothing executes on a shim, so the times are the host's share alone."""
    from perf import frames  # The workers have to find the function by name.

    found = [shim.call(card, frames.costs) for _ in range(runs)]
    alone, in_flight, late = map(list, zip(*found, strict=True))
    rows = [
        ["`session.run`, ms", ratios.spread(alone, unit="")],
        ["`session.map`, ms", ratios.spread(in_flight, unit="")],
        ["Submissions after a run's first wait", max(late)],
    ]
    print(table.markdown(["Figure", f"{card}'s shim, median and range of {runs} runs"], rows))
    if max(map(statistics.median, (alone, in_flight))) > MOST_MILLISECONDS or any(late):
        raise SystemExit(f"The goal is at most {MOST_MILLISECONDS} ms, and no such submission.")


if __name__ == "__main__":
    typer.run(main)
