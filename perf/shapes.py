"""What a new shape costs, and how planning grows with a graph (`make perf NAME=shapes`)."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import typer

import vkconv.onnx
from perf import backbones, networks, processor, ratios, shim, table

_SEEN = 4


class Widths(NamedTuple):
    """The line recognizer's figures, over all widths but the first four."""

    first_seconds: float
    repeats: float
    """The median time of a first run, divided by that of a repeat."""
    pipelines: float
    memory: float
    """The memory in use after all widths, divided by that after the widest alone."""


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def new_widths(seed: int, count: int = 50) -> Widths:
    device, model = vkconv.device(), backbones.recognizer().SerializeToString()
    widths = np.random.default_rng(seed).choice(np.arange(300, 901), count, replace=False)
    lines = [{"x": networks.seeded_input((1, 3, 48, width))} for width in widths]
    empty, session = device.stats().bytes_in_use, vkconv.onnx.InferenceSession(model)
    firsts, repeats, pipelines = [], [], []
    for feed in lines:
        run, built = functools.partial(session.run, None, feed), device.stats().pipelines
        firsts.append(_seconds(run))
        pipelines.append(device.stats().pipelines - built)
        repeats.append(firsts[-1] / statistics.median(_seconds(run) for _ in range(3)))
    held = device.stats().bytes_in_use
    alone = vkconv.onnx.InferenceSession(model)
    alone.run(None, lines[widths.argmax()])
    memory = (held - empty) / (device.stats().bytes_in_use - held)
    medians = (statistics.median(each[_SEEN:]) for each in (firsts, repeats))
    return Widths(next(medians), next(medians), statistics.mean(pipelines[_SEEN:]), memory)


def planning_growth() -> float:
    """The time to plan a chain of 10,000 nodes, over that of 1,000."""

    def chain(x: Any, length: int) -> Any:
        for _ in range(length // 2):
            x = vkconv.softmax(x + 1)
        return x

    x = np.zeros((4, 8), np.float32)
    _, short, long = (
        _seconds(functools.partial(vkconv.compile(chain), x, length))
        for length in (10, 1000, 10000)
    )
    return long / short


def dispatches() -> dict[str, int]:
    found, device = {}, vkconv.device()
    for build in (backbones.densenet121, backbones.shufflenet_v2):
        session = vkconv.onnx.InferenceSession(build())
        for _ in range(2):  # The first run packs the weights too.
            before = device.stats().dispatches
            session.run(None, {"x": networks.seeded_input((1, 3, 128, 128))})
        found[build.__name__] = device.stats().dispatches - before
    return found


def _spread(values: list[float]) -> str:
    return ratios.spread(values, unit="")


def main(runs: int = ratios.RUNS, card: str = "navi31") -> None:
    """Each run has a new process, and widths of its own."""
    from perf import shapes  # The workers have to find these functions by name.

    seeds = [functools.partial(shapes.new_widths, seed) for seed in range(runs)]
    own, on_card = ([shim.call(where, each) for each in seeds] for where in (None, card))
    rows = [["Planning 10,000 nodes over 1,000", _spread([planning_growth() for _ in range(runs)])]]
    for where, found in ((vkconv.device().info.name, own), (card, on_card)):
        first, repeats, pipelines, memory = map(list, zip(*found, strict=True))
        rows += [
            [f"{where}: first run at a new width, ms", _spread([1e3 * each for each in first])],
            [f"{where}: pipelines for a new width", _spread(pipelines)],
            [f"{where}: memory of 50 widths over the widest's", _spread(memory)],
        ]
        if where != card:
            rows.append([f"{where}: first run over a repeat", _spread(repeats)])
    counts = shim.call(card, shapes.dispatches)
    rows += [[f"{card}: dispatches of {name} at 128×128", str(n)] for name, n in counts.items()]
    print(processor.heading(vkconv.device().info), end="\n\n")
    print(table.markdown(["Figure", f"Median and range of {runs} runs"], rows))


if __name__ == "__main__":
    typer.run(main)
