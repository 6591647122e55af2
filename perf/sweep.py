"""Time a suite with several algorithms, switches and peers, taking turns (`make perf`)."""

import fnmatch
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console
from rich.progress import track

import vkconv
from perf import peers, ratios, report
from vkconv.cli.common import GradientOption
from vkconv.core.settings import Switches
from vkconv.kernels.conv import records, select
from vkconv.measure import benchmark, suites, timing, tuning
from vkconv.measure.trial import Trial

_PEER_TOLERANCE = {"float32": 1e-4, "float16": 2e-2}  # Some peers sum in float16.


@dataclass(frozen=True)
class Side:
    """An algorithm, "tuned" or a peer, under some switches. "fast" is "auto" at that precision."""

    name: str
    algorithm: str
    switches: Switches = Switches()


@dataclass(frozen=True)
class SuiteSweep:
    suite: str
    cases: Sequence[suites.Case]
    sides: Sequence[Side]
    dtype: str = "float32"
    channels_last: bool = False
    host: bool = False
    seconds: float = 1
    """The time spent on each case in each run."""
    tune_seconds: float = 10
    runs: int = 1
    gradient: str | None = None
    """"input" or "weight", to time that gradient of each case."""

    def run(self, device: vkconv.Device, into: report.Json, path: Path) -> Iterator[suites.Case]:
        """Add to a report, which is saved after each case of each run."""
        rows: list[report.Json] = []
        layout, clock = "NHWC" if self.channels_last else "NCHW", "host" if self.host else "device"
        setup = {"suite": self.suite, "dtype": self.dtype, "layout": layout, "timing": clock}
        setup |= {"suite": f"{self.suite}, {self.gradient} gradient"} if self.gradient else {}
        names = {"sides": [side.name for side in self.sides]}
        names["peers"] = [side.name for side in self.sides if side.algorithm in peers.PEERS]
        into["sweeps"].append(setup | names | {"cases": rows})
        # A folder for each side keeps the user's tuning records, and each other's, out of it.
        with tempfile.TemporaryDirectory() as folder:
            for run, (index, case) in itertools.product(range(self.runs), enumerate(self.cases)):
                if run == 0:
                    shapes = {"name": case.name, "x": case.x, "w": case.w, **case.options}
                    rows.append(shapes | {"flops": case.flops, "results": {}})
                self._measure(device, case, rows[index]["results"], Path(folder))
                report.save(into, path)
                yield case

    def _measure(
        self, device: vkconv.Device, case: suites.Case, results: report.Json, folder: Path
    ) -> None:
        """Add one run to a case's results. A side that has failed once stays out."""
        try:
            problem = benchmark.problem_of(case, self.dtype, self.channels_last, self.gradient)
            trial = Trial(device, problem)
        except vkconv.OutOfMemoryError as error:
            results |= {side.name: {"failure": str(error)} for side in self.sides}
            return
        timers = {}
        for index, side in enumerate(self.sides):
            if "failure" in results.get(side.name, {}):
                continue
            try:
                if side.algorithm in peers.PEERS:
                    result, timers[side.name] = self._peer(trial, case, side)
                else:
                    result, timers[side.name] = self._own(trial, case, side, folder / str(index))
                results.setdefault(side.name, result | {"runs": []})
            except vkconv.DeviceLostError:
                raise
            except Exception as error:  # Peers raise anything, and the sweep has to go on.
                results[side.name] = {"failure": str(error)}
        for name, seconds in timing.interleave(timers, self.seconds).items():
            results[name]["runs"].append(seconds)

    def _own(
        self, trial: Trial, case: suites.Case, side: Side, folder: Path
    ) -> tuple[report.Json, timing.Timer]:
        algorithm = "auto" if side.algorithm == "tuned" else side.algorithm
        device = vkconv.Device(trial.device.runtime, side.switches, folder)
        tuned = records.in_folder(device.cache_dir)
        if side.algorithm == "tuned" and not tuned.get(device.info, trial.problem):
            won = tuning.search(device, trial.problem, self.tune_seconds)
            tuned.put(device.info, trial.problem, str(won.winner), won.seconds)
        entrant = benchmark.enter(trial, algorithm, device)
        result = {"config": str(entrant.plan.config), "error": entrant.error}
        if not self.host:
            return result | {"peak_bytes": entrant.peak_bytes}, entrant.timer
        x, weights = (
            trial.x[:, 0] if self.channels_last else trial.x[:, :, 0],
            vkconv.pack(trial.w.reshape(case.w)),
        )
        choice = {"precision": "fast"} if algorithm == "fast" else {"algorithm": algorithm}
        options: dict[str, Any] = dict(case.options, channels_last=self.channels_last, **choice)
        return result, timing.on_host(
            lambda: vkconv.conv2d(vkconv.asarray(x, device=device), weights, **options).numpy()
        )

    def _peer(
        self, trial: Trial, case: suites.Case, side: Side
    ) -> tuple[report.Json, timing.Timer]:
        x = np.moveaxis(trial.x, -1, 1) if self.channels_last else trial.x
        x, w = np.ascontiguousarray(x), trial.w.reshape(case.w)
        if self.gradient == "weight":
            dy = np.moveaxis(trial.dy, -1, 1) if self.channels_last else trial.dy
            runner = peers.gradient(side.algorithm, "weight", case, x[:, :, 0], dy[:, :, 0])
        elif self.gradient == "input":
            runner = peers.gradient(side.algorithm, "input", case, w, x[:, :, 0])
        else:
            runner = peers.PEERS[side.algorithm](case, x[:, :, 0], w, trial.device.info)
        y, is_image = runner.host_to_host(), self.gradient != "weight"
        error = trial.error(np.moveaxis(y, 1, -1) if self.channels_last and is_image else y)
        if not error <= _PEER_TOLERANCE[self.dtype]:
            raise ValueError(f"a wrong result (error {error:.1e})")
        if self.host:
            return {"error": error}, runner.on_host or timing.on_host(runner.host_to_host)
        if runner.on_device is None:
            raise ValueError("it can be timed only with --host")
        return {"error": error}, runner.on_device


def cross(
    algorithms: Sequence[str], collectives: Sequence[str], coopmat: Sequence[str]
) -> list[Side]:
    sides = []
    for algorithm, shuffles, matrices in itertools.product(algorithms, collectives, coopmat):
        states = {"collectives": shuffles, "coopmat": matrices}
        disabled = frozenset(feature for feature, state in states.items() if state == "off")
        forced = frozenset({"collectives"} if shuffles == "on" else ())
        notes = [f"{feature} {state}" for feature, state in states.items() if state != "policy"]
        sides.append(Side(", ".join([algorithm, *notes]), algorithm, Switches(disabled, forced)))
    return sides


def _listed(option: str, text: str, known: Sequence[str]) -> list[str]:
    words = text.replace(",", " ").split()
    if not words or not set(words) <= set(known):
        raise typer.BadParameter(f"choose from {', '.join(known)}", param_hint=f"--{option}")
    return words


def _option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text)


def main(
    suite: Annotated[str, _option("Any of core, ggml and nets, with commas.")] = "core",
    pattern: Annotated[str, _option("Only cases with this in their name.", "--filter")] = "",
    algorithms: Annotated[str, _option("Any algorithms, 'fast' and 'tuned'.")] = "auto,fast",
    collectives: Annotated[str, _option("Any of policy, on and off.")] = "policy",
    coopmat: Annotated[str, _option("Any of policy, on and off.")] = "policy",
    with_peers: Annotated[
        str, _option(f"Any of {', '.join(peers.PEERS)}, or none.", "--peers")
    ] = "installed",
    half: Annotated[bool, _option("Use float16.")] = False,
    int8: Annotated[bool, _option("Use bytes, with int32 sums. No peer takes them.")] = False,
    channels_last: bool = False,
    gradient: GradientOption = None,
    host: Annotated[
        bool, _option("Time from host array to host array, not on the device.")
    ] = False,
    runs: Annotated[int, typer.Option(min=1, help="Passes over the cases.")] = ratios.RUNS,
    seconds: Annotated[float, _option("For timing each case in each run.")] = 1,
    tune_seconds: Annotated[float, _option("For tuning each case.")] = 10,
    out: Annotated[Path, _option("The report. Tables and a plot go beside it.")] = Path(
        "out/perf.json"
    ),
) -> None:
    """Time suites of conv2d cases, and write a report."""
    if gradient and host:
        raise typer.BadParameter("a gradient is timed on the device", param_hint="--host")
    if int8 and (half or gradient or host):
        raise typer.BadParameter(
            "it takes none of --half, --gradient and --host", param_hint="--int8"
        )
    device, states = vkconv.device(), ("policy", "on", "off")
    sides = cross(
        _listed("algorithms", algorithms, (*select.ALGORITHMS, "fast", "tuned")),
        _listed("collectives", collectives, states),
        _listed("coopmat", coopmat, states),
    )
    others = _listed("peers", with_peers, (*peers.PEERS, "installed", "none"))
    others = peers.installed(device.info, not host) if others == ["installed"] else others
    sides += [Side(name, name) for name in others if name in peers.PEERS and not int8]
    chosen = {
        name: [
            c
            for c in suites.cases(name, device.info.kind == "cpu")
            if fnmatch.fnmatch(c.name, f"*{pattern}*")
        ]
        for name in _listed("suite", suite, list(suites.SUITES))
    }
    if not any(chosen.values()):
        raise typer.BadParameter("no case has that in its name", param_hint="--filter")

    result = report.begin(device.info) | {"ceilings": report.ceilings_of(device)}
    dtype = "int8" if int8 else "float16" if half else "float32"
    for name, cases in chosen.items():
        timing_options = host, seconds, tune_seconds, runs
        sweep = SuiteSweep(name, cases, sides, dtype, channels_last, *timing_options, gradient)
        # The bar redraws only between cases, to keep its thread out of the timings.
        bar = {"total": runs * len(cases), "auto_refresh": False, "console": Console(stderr=True)}
        list(track(sweep.run(device, result, out), name, **bar))  # type: ignore[arg-type]
    report.render(result, out)
    print(report.markdown(result))


if __name__ == "__main__":
    typer.run(main)
