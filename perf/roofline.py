"""Whole networks beside their floors, planned on GPUs' real drivers (`make perf NAME=roofline`).

Nothing executes. The figures are counts and estimates, except for the time to build the pipelines.
"""

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from unittest import mock

import numpy as np
import typer

import vkconv.onnx
from perf import shim, table
from perf.floors import CARDS, QUANTIZED, TRAINING, WORKLOADS, Workload
from vkconv.compiler.replay import Replay
from vkconv.compiler.roofline import Ceilings, Totals
from vkrt.pipelines import Pipelines

_WARM_UPS = 2  # A training step is planned again once its weights have changed.
_IN_FULL = {"VKCONV_DISABLE": "plans"}  # A stored plan has no layers to count.
_MOST_DISPATCHES = {"swinir": 400, "vit": 115, "efficientnet": 105, "unet": 330}
_MOST_DISPATCHES |= {QUANTIZED: 85, TRAINING: 750}
_MOST_MEGABYTES = {QUANTIZED: 130, TRAINING: 24_000}
_MOST_IN_MEAN, _MOST_OVER_FLOOR = 1.35, 2


class CountedRun(NamedTuple):
    totals: Totals
    pipelines: int
    building_seconds: float
    """The processor time in the driver's compiler, with no cache."""


class CountGoal(NamedTuple):
    figure: str
    counted: float
    most: float


def counted(run: Callable[[], object]) -> CountedRun:
    """The totals of all the plans that a warm call replays."""
    device, seconds = vkconv.device(), list[float]()
    build = Pipelines._build  # noqa: SLF001

    def timed_build(*arguments: Any) -> None:
        start = time.thread_time()
        build(*arguments)
        seconds.append(time.thread_time() - start)

    with mock.patch.object(Pipelines, "_build", timed_build):
        for _ in range(_WARM_UPS):
            run()
    before = device.stats().dispatches
    with mock.patch.object(Replay, "run", autospec=True, side_effect=Replay.run) as replayed:
        run()
    limits = Ceilings.nominal(device.info)
    totals = Totals.of(limits.totals(call.args[0]) for call in replayed.call_args_list)
    if (ran := device.stats().dispatches - before) != totals.dispatches:
        raise RuntimeError(f"{ran} dispatches ran, and the plans have {totals.dispatches}")
    return CountedRun(totals, len(seconds), sum(seconds))


def inference(path: Path, precision: str) -> CountedRun:
    session = vkconv.onnx.InferenceSession(path, precision=precision)
    return counted(functools.partial(session.run, None, dict(np.load(path.with_suffix(".npz")))))


def training() -> CountedRun:
    from perf import workloads

    return counted(workloads.training_step())


def _on_shim(card: str, workload: Workload) -> CountedRun:
    """In a process of its own, which starts with no cache of pipelines or shaders."""
    from perf import roofline, workloads  # The worker has to find the function by name.

    typer.echo(f"Planning {workload.title} for {card}", err=True)
    if workload.name == TRAINING:
        return shim.call(card, roofline.training, settings=_IN_FULL)
    path = workloads.stored(workload.name)
    return shim.call(
        card, functools.partial(roofline.inference, path, workload.precision), settings=_IN_FULL
    )


def _over_floor(workload: Workload, run: CountedRun) -> float:
    return run.totals.moved_bytes / 1e6 / workload.floor_megabytes


def _mean(runs: Mapping[Workload, CountedRun]) -> float | None:
    """None unless all its workloads were planned."""
    members = [each for each in WORKLOADS if each.is_in_mean]
    if not runs.keys() >= {*members}:
        return None
    return statistics.geometric_mean(_over_floor(each, runs[each]) for each in members)


def markdown(card: str, runs: Mapping[Workload, CountedRun]) -> str:
    headings = [f"On {card}", "Precision", "Dispatches", "Barriers", "MB moved (floor)"]
    headings += ["Over the floor", "Estimate, ms (floor)", "Pipelines", "Building them, s"]
    rows = [
        [
            workload.title,
            workload.precision,
            f"{run.totals.dispatches:,}",
            f"{run.totals.barriers:,}",
            f"{run.totals.moved_bytes / 1e6:,.0f} ({workload.floor_megabytes:,.0f})",
            f"{_over_floor(workload, run):.2f}",
            f"{run.totals.estimated_seconds * 1e3:.2f} "
            f"({workload.floor_milliseconds[CARDS.index(card)]:.2f})",
            str(run.pipelines),
            f"{run.building_seconds:.1f}",
        ]
        for workload, run in runs.items()
    ]
    if mean := _mean(runs):
        members = sum(each.is_in_mean for each in runs)
        rows.insert(members, ["**Geometric mean**", *[""] * 4, f"**{mean:.2f}**", *[""] * 3])
    return table.markdown(headings, rows)


def goals(runs: Mapping[Workload, CountedRun]) -> Iterator[CountGoal]:
    """The goals for the large card, as far as their workloads were planned."""
    if mean := _mean(runs):
        yield CountGoal("Bytes over the floor, geometric mean", mean, _MOST_IN_MEAN)
    if ratios := [_over_floor(each, run) for each, run in runs.items() if each.is_in_mean]:
        yield CountGoal("Bytes over the floor, worst case", max(ratios), _MOST_OVER_FLOOR)
    for workload, run in runs.items():
        if most := _MOST_DISPATCHES.get(workload.name):
            yield CountGoal(f"{workload.title}: dispatches", run.totals.dispatches, most)
        if most := _MOST_MEGABYTES.get(workload.name):
            yield CountGoal(f"{workload.title}: MB moved", run.totals.moved_bytes / 1e6, most)


def main(
    names: Annotated[list[str] | None, typer.Argument(help="Only these workloads.")] = None,
    card: Annotated[str | None, typer.Option(help=f"Only {' or '.join(CARDS)}.")] = None,
) -> None:
    """Count what each network moves and launches. It fails if the large card misses a goal."""
    known = dict.fromkeys(each.name for each in WORKLOADS)
    if unknown := set(names or ()) - known.keys():
        raise typer.BadParameter(f"{', '.join(sorted(unknown))} is none of {', '.join(known)}")
    if card not in (None, *CARDS):
        raise typer.BadParameter(f"there are floors only for {' and '.join(CARDS)}, not for {card}")
    chosen = [each for each in WORKLOADS if each.name in (names or known)]
    held: list[CountGoal] = []
    for own in [card] if card else CARDS:
        runs = {workload: _on_shim(own, workload) for workload in chosen}
        print(markdown(own, runs), end="\n\n", flush=True)
        held += goals(runs) if own == CARDS[0] else []
    if held:
        rows = [
            (figure, f"{round(count, 2):,}", f"≤ {most}" + (", missed" if count > most else ""))
            for figure, count, most in held
        ]
        print(table.markdown([f"On {CARDS[0]}", "Counted", "Goal"], rows))
    raise typer.Exit(any(goal.counted > goal.most for goal in held))


if __name__ == "__main__":
    typer.run(main)
