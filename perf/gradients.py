"""ResNet-50's gradients beside its forward convolutions (`make perf NAME=gradients`)."""

import statistics
from collections import defaultdict
from typing import Annotated

import typer

import vkconv
from perf import processor, ratios, table
from vkconv.measure import benchmark, suites, timing
from vkconv.measure.trial import Trial

_SIDES = {"forward": None, "input": "input", "weight": "weight"}


def main(
    half: Annotated[bool, typer.Option(help="Use float16.")] = False,
    channels_last: bool = False,
    runs: Annotated[int, typer.Option(min=1)] = ratios.RUNS,
    seconds: Annotated[float, typer.Option(help="For timing each layer in each run.")] = 0.15,
) -> None:
    """Give each gradient's GFLOPS as a share of the forward convolution's."""
    device, dtype = vkconv.device(), "float16" if half else "float32"
    batch = 1 if device.info.kind == "cpu" else 32
    cases = [case for case in suites.SUITES["nets"] if case.name.startswith(f"resnet50 n{batch} ")]
    timers = {
        case: {
            side: benchmark.enter(
                Trial(device, benchmark.problem_of(case, dtype, channels_last, gradient)), "auto"
            ).timer
            for side, gradient in _SIDES.items()
        }
        for case in cases
    }
    times = {case: defaultdict[str, list[float]](list) for case in cases}
    for _ in range(runs):
        for case in cases:
            for side, taken in timing.interleave(timers[case], seconds).items():
                times[case][side].append(taken)

    def shares(side: str) -> list[list[float]]:
        return [ratios.speedups(own, side, "forward") for own in times.values()]

    rows = [
        [case.name, f"{case.flops / statistics.median(times[case]['forward']) / 1e9:.0f}"]
        + [ratios.spread(each) for each in both]
        for case, *both in zip(cases, shares("input"), shares("weight"), strict=True)
    ]
    means = (
        map(statistics.geometric_mean, zip(*shares(s), strict=True)) for s in ("input", "weight")
    )
    rows.append(["geometric mean", "", *(ratios.spread(list(each)) for each in means)])
    print(processor.heading(device.info))
    print(table.markdown(["", "forward GFLOPS", "input gradient", "weight gradient"], rows))


if __name__ == "__main__":
    typer.run(main)
