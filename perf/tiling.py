"""What tiles cost (`make perf NAME=tiling`)."""

import functools
import time
from collections.abc import Callable

import onnx
import typer

import vkconv.onnx
from perf import models, networks, processor, ratios, shim, table
from vkconv.measure import timing

_MODELS: dict[str, tuple[Callable[[], onnx.ModelProto], tuple[int, ...]]] = {
    "RRDB, 2 blocks, 192×192": (networks.esrgan, (1, 3, 192, 192)),
    "U-Net, 1024×1024": (networks.unet, (1, 3, 1024, 1024)),
    "VAE decoder, 96×96": (networks.vae_decoder, (1, 4, 96, 96)),
}
_GROWING: dict[str, Callable[[], onnx.ModelProto]] = {
    "RRDB, 2 blocks of 16 channels": functools.partial(networks.esrgan, 16),
    "U-Net": networks.unet,
}
_SIDES = 512, 1620


def _warmed(
    model: onnx.ModelProto, shape: tuple[int, ...], memory: int | None
) -> tuple[timing.Timer, int]:
    """A timer of the model, and the most bytes that its first run added to the device."""
    device, session = vkconv.device(), vkconv.onnx.InferenceSession(model, memory=memory)
    feed, before = {"x": networks.seeded_input(shape)}, device.stats().bytes_in_use
    device.reset_peak()
    timer = timing.on_host(functools.partial(session.run, None, feed))  # It runs once.
    peak = device.stats().peak_bytes - before
    if memory and peak > memory:
        raise SystemExit(f"{peak:,} bytes were taken, of a budget of {memory:,}")
    return timer, peak


def _ratio(first: timing.Timer, second: timing.Timer, runs: int, scale: float = 1) -> str:
    times = models.race({"": {"first": first, "second": second}}, runs, seconds=0)[""]
    return ratios.spread([scale * each for each in ratios.speedups(times, "second", "first")])


def with_a_quarter(name: str, runs: int) -> list[str]:
    build, shape = _MODELS[name]
    whole, peak = _warmed(build(), shape, None)
    tiled, _ = _warmed(build(), shape, peak // 4)
    return [
        f"{name}: time in a quarter of {peak >> 20} MiB, over untiled",
        _ratio(tiled, whole, runs),
    ]


def growth(name: str, runs: int) -> list[str]:
    small, large = ((1, 3, side, side) for side in _SIDES)
    budget = _warmed(model := _GROWING[name](), small, None)[1] // 4
    timers = _warmed(model, large, budget)[0], _warmed(model, small, budget)[0]
    label = f"{name}: time per pixel at {_SIDES[1]}² over {_SIDES[0]}², in {budget >> 20} MiB"
    return [label, _ratio(*timers, runs, (_SIDES[0] / _SIDES[1]) ** 2)]


def planning(height: int, width: int) -> tuple[float, str, int]:
    """The seconds that planning takes, the plan's last line, and the number of pipelines."""
    session = vkconv.onnx.InferenceSession(networks.esrgan(blocks=23), memory=2 << 30)
    feed, start = {"x": networks.seeded_input((1, 3, height, width))}, time.perf_counter()
    summary = session.explain(feed).splitlines()[-1]
    return time.perf_counter() - start, summary, vkconv.device().stats().pipelines


def main(runs: int = ratios.RUNS, card: str = "navi31") -> None:
    """The sides take turns, from host array to host array. Each plan is made in a new process."""
    from perf import tiling  # The workers have to find these functions by name.

    rows = [with_a_quarter(name, runs) for name in _MODELS]
    rows += [growth(name, runs) for name in _GROWING]
    for size in (1080, 1920), (2160, 3840):
        plans = [shim.call(card, functools.partial(tiling.planning, *size)) for _ in range(runs)]
        label = f"{card}: RRDB, 23 blocks, {size[1]}×{size[0]}, in 2 GiB"
        rows += [
            [f"{label}: seconds to plan", ratios.spread([plan[0] for plan in plans], unit="")],
            [label, f"{plans[0][1]} {plans[0][2]} pipelines."],
        ]
    print(processor.heading(vkconv.device().info), end="\n\n")
    print(table.markdown(["Figure", f"Median and range of {runs} runs"], rows))


if __name__ == "__main__":
    typer.run(main)
