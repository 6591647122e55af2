"""`vkconv check MODEL` and `vkconv bench MODEL`."""

import functools
import importlib.util
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vkconv
from vkconv.cli import common, feeding
from vkconv.measure import timing

_LEAST_RUNS = 5


def is_model(argument: str) -> bool:
    """Whether an argument that names no suite or group is meant as a file."""
    return bool(Path(argument).suffix) or Path(argument).exists()


def bench(
    path: Path, inputs: feeding.MadeUpInputs, seconds: float, precision: str, device: str | None
) -> None:
    start = time.perf_counter()
    session = feeding.open_model(path, device, precision)
    loading, feed = time.perf_counter() - start, _shown(inputs.for_session(session))
    timer = timing.on_host(functools.partial(session.run, None, feed))
    first, repeats = timer(), list[float]()
    while len(repeats) < _LEAST_RUNS or sum(repeats) < seconds:
        repeats.append(timer())
    spread = f" ({min(repeats) * 1e3:.2f} to {max(repeats) * 1e3:.2f})"
    rows = [
        ["loading", f"{loading * 1e3:.2f}"],
        ["first run, which plans", f"{first * 1e3:.2f}"],
        [f"median of {len(repeats)} runs", f"{statistics.median(repeats) * 1e3:.2f}{spread}"],
    ]
    common.print_table(["from host array to host array", "ms"], rows)


def check(path: Path, inputs: feeding.MadeUpInputs, device: str | None) -> bool:
    try:
        session = feeding.open_model(path, device, "full")
    except vkconv.UnsupportedError as error:
        for line in str(error).split("\n"):
            common.say(line.strip())
        return False
    feed = _shown(inputs.for_session(session))
    results = session.run(None, feed)
    common.say("The model runs here.")
    if importlib.util.find_spec("onnxruntime") is None:
        common.say("To compare its results, run: pip install onnxruntime")
        return True
    from vkconv.onnx import comparison

    difference = comparison.first_difference(path, feed, results, device)
    common.say(difference or f"Its outputs are within {comparison.TOLERANCE:g} of onnxruntime's.")
    return difference is None


def _shown(feed: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    for name, array in feed.items():
        common.say(f"Input {name!r}: {array.dtype} {[*np.shape(array)]}")
    return feed
