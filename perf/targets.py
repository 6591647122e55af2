"""The speed goals that no peer sets (`make perf NAME=targets`). A miss gives the exit code 1."""

import functools
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple

import gguf
import numpy as np
import typer

import vkconv
from perf import processor, ratios, table
from perf.networks import seeded_input as normal
from vkconv import reference
from vkconv.cli import groups
from vkconv.core.weights import from_blocks
from vkconv.measure import timing
from vkconv.measure.op_checks import GROUPS


class Figure(NamedTuple):
    what: str
    value: float
    least: float = 0
    most: float = math.inf


def python_time(device: vkconv.Device, call: Callable[[], object]) -> timing.Timer:
    """This thread's time for one call, which counts its share of the submission."""

    def timer() -> float:
        device.synchronize()
        start = time.thread_time()
        for _ in range(200):
            call()
        return (time.thread_time() - start) / 200

    call()
    return timer


def overheads(device: vkconv.Device) -> Iterator[Figure]:
    x, w = vkconv.asarray(normal((1, 4, 6, 6))), vkconv.pack(normal((4, 4, 3, 3)) / 6)

    def steps(count: int, x: Any) -> Any:
        return functools.reduce(lambda y, _: vkconv.conv2d(y, w, padding=1), range(count), x)

    calls: dict[int, Callable[[], object]] = {1: lambda: vkconv.conv2d(x, w, padding=1)}
    for count in (2, 200):
        calls[count] = functools.partial(vkconv.compile(functools.partial(steps, count)), x)
    times = timing.interleave({n: python_time(device, call) for n, call in calls.items()}, 3)
    yield Figure("Python time of a warm conv2d, µs", times[1] * 1e6, most=40)
    yield Figure("Python time of a 2-step replay, µs", times[2] * 1e6)
    yield Figure("Python time of a 200-step replay, over that", times[200] / times[2], most=2)


def family(device: vkconv.Device) -> Iterator[Figure]:
    """Each op beside a direct conv2d whose GEMM has the same channels, terms and pixels."""
    up, direct = {"stride": 2, "padding": 1}, "register" if device.info.kind == "cpu" else "gemm"
    races: list[tuple[Any, Any, Any, dict[str, Any], int]] = [
        (vkconv.conv1d, (64, 3136), (64, 64, 9), {"padding": 4}, 3),
        (vkconv.conv3d, (12, 4, 28, 28), (64, 12, 3, 3, 3), {"padding": 1}, 3),
        (vkconv.conv_transpose1d, (64, 784), (64, 64, 16), {"stride": 4, "padding": 6}, 2),
        (vkconv.conv_transpose2d, (64, 28, 28), (64, 64, 4, 4), up, 2),
        (vkconv.conv_transpose3d, (32, 2, 14, 14), (32, 64, 4, 4, 4), up, 2),
    ]
    for op, x_shape, w_shape, options, side in races:
        # Useful multiply-adds for each output: a transposed op has only its phase's taps.
        terms = math.prod(w_shape) // 64 // options.get("stride", 1) ** (len(w_shape) - 2)
        sides = {
            "own": (op, x_shape, w_shape, options),
            "conv2d": (
                vkconv.conv2d,
                (terms // side**2, 56, 56),
                (64, terms // side**2, side, side),
                {"padding": "same", "algorithm": direct},
            ),
        }
        timers = {}
        for name, (function, x, w, settings) in sides.items():
            call = functools.partial(
                function, vkconv.asarray(normal(x)), vkconv.pack(normal(w)), **settings
            )
            out = call()
            assert math.prod(out.shape) == 64 * 56 * 56
            timers[name] = timing.on_device(device, functools.partial(call, out=out))
        times = timing.interleave(timers, 2)
        yield Figure(f"{op.__name__}, GFLOPS over conv2d's", times["conv2d"] / times["own"], 0.7)


def large_image(device: vkconv.Device) -> Iterator[Figure]:
    w, timers, extra = vkconv.pack(normal((32, 32, 3, 3))), {}, 0
    for side in (648, 2048):  # The first is a tenth of the area.
        x = vkconv.asarray(np.broadcast_to(normal((side, side)), (1, 32, side, side)))
        out = vkconv.conv2d(x, w, padding=1)
        before = device.stats().bytes_in_use
        device.reset_peak()
        timers[side] = timing.on_device(
            device, functools.partial(vkconv.conv2d, x, w, padding=1, out=out)
        )
        extra = device.stats().peak_bytes - before
    each = {side: t / side**2 for side, t in timing.interleave(timers, 5, 5).items()}
    yield Figure(
        "3×3 32→32 at 2048², time per pixel over a tenth's", each[2048] / each[648], most=1.3
    )
    yield Figure("its memory beyond input and output, MiB", extra / 2**20, most=64)


def fusions(device: vkconv.Device) -> Iterator[Figure]:
    for example in GROUPS["fusion"]:
        if example.needs_gpu and device.info.kind == "cpu":
            continue
        times, _ = groups.race(device, example, "float32", {"fused": True, "unfused": False}, 1)
        least = 1.6 if example.name == "rms_norm × weight + bias" else 1
        yield Figure(
            f"{example.name}, fused over unfused", times["unfused"] / times["fused"], least
        )


def quantized(device: vkconv.Device) -> Iterator[Figure]:
    shape, x = (4096, 4096), normal((1, 4096))
    blocks = gguf.quantize(normal(shape), gguf.GGMLQuantizationType.Q4_0)
    timers, held = {}, {}
    for layout in ("repacked", "plain"):
        twin = device.with_feature("repack", layout == "repacked")
        w, row = from_blocks(blocks, "Q4_0", shape), vkconv.asarray(x, device=twin)
        before = device.stats().bytes_in_use
        if not reference.error(vkconv.linear(row, w), x @ np.asarray(w, np.float64).T) <= 1e-5:
            raise SystemExit(f"{layout} Q4_0 gives a wrong result")
        held[layout] = device.stats().bytes_in_use - before
        timers[layout] = timing.on_device(device, functools.partial(vkconv.linear, row, w))
    times = timing.interleave(timers, 2)
    yield Figure("Q4_0 linear 4096², repacked over plain", times["plain"] / times["repacked"], 1.3)
    yield Figure("its bytes over float32's", held["repacked"] / (4 * math.prod(shape)), most=0.2)
    rows = vkconv.asarray(normal((256, 4096)), device=device)
    calls = {
        name: functools.partial(vkconv.linear, rows, each)
        for name, each in (("Q4_0", w), ("float32", vkconv.pack(np.asarray(w))))
    }
    times = timing.interleave({n: timing.on_device(device, call) for n, call in calls.items()}, 2)
    yield Figure("its speed on 256 rows over float32's", times["float32"] / times["Q4_0"], 0.5)


def main(runs: Annotated[int, typer.Option(min=1)] = ratios.RUNS) -> None:
    """Each figure is the median of the runs, with its range."""
    device, missed, rows = vkconv.device(), False, []
    for measure in (overheads, family, large_image, fusions, quantized):
        for figures in zip(*([*measure(device)] for _ in range(runs)), strict=True):
            (what, _, least, most), values = figures[0], [figure[1] for figure in figures]
            goal = f"≥ {least:g}" if least else f"≤ {most:g}" if most < math.inf else ""
            missed |= (misses := not least <= statistics.median(values) <= most)
            rows.append(
                [what, ratios.spread(values, unit=""), f"{goal} MISSED" if misses else goal]
            )
    print(f"{processor.heading(device.info)}\n")
    print(table.markdown(["Figure", "Measured", "Goal"], rows))
    sys.exit(int(missed))


if __name__ == "__main__":
    typer.run(main)
