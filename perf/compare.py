"""This checkout side by side with another git revision (`make perf NAME=compare`).

Each side runs in a process of its own, untuned and in float32, from host array to host array.
Each run has new processes, since where a process's memory happens to lie changes its speed.
The exception is the suite `zoo`, whose models take too long to load: its runs share the processes.
"""

import contextlib
import functools
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias

import typer

import vkconv
from perf import models, networks, ort, processor, ratios, zoo
from vkconv import reference
from vkconv.measure import suites, timing

ROOT = Path(__file__).parent.parent
_OWN = "this checkout"
_MODELS = {"models": models.MODELS, "light": models.BETWEEN_LAYERS}

Ask: TypeAlias = Callable[[tuple[Any, ...]], Any]
"""Sends a worker a request, and returns its reply."""


class Job(NamedTuple):
    request: tuple[Any, ...]
    expected: Any
    tolerance: float


def convolution_job(case: suites.Case) -> Job:
    x, w = networks.seeded_input(case.x), networks.seeded_input(case.w)
    expected = reference.conv(x, w, **case.options)
    return Job(("convolution", x, w, case.options), expected, reference.tolerance("float32"))


def model_job(model: models.Network) -> Job:
    x, serialized = networks.seeded_input(model.shape), model.build().SerializeToString()
    (expected,) = ort.cpu_session(serialized).run(None, {"x": x})
    return Job(("model", {"x": x}, serialized), expected, models.TOLERANCE)


def zoo_job(path: Path) -> Job:
    feed = zoo.feed_of(path)
    expected = ort.cpu_session(str(path)).run(None, feed)[0]
    return Job(("model", feed, str(path)), expected, 1 if zoo.has_near_ties(path) else 1e-3)


@contextlib.contextmanager
def worker(tree: Path, cache: Path, precision: str) -> Iterator[Ask]:
    path = os.pathsep.join(map(str, (tree, tree / "ops")))
    environment = os.environ | {"PYTHONPATH": path, "VKCONV_CACHE_DIR": str(cache)}
    command, pipe = [sys.executable, "-P", str(ROOT / "perf/worker.py"), precision], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as process:
        requests, replies = process.stdin, process.stdout
        assert requests is not None
        assert replies is not None

        def ask(request: tuple[Any, ...]) -> Any:
            pickle.dump(request, requests)
            requests.flush()
            return pickle.load(replies)

        if not Path(imported := pickle.load(replies)).is_relative_to(tree):
            raise SystemExit(f"the worker for {tree} imported {imported}")
        yield ask


def race(
    trees: Mapping[str, Path],
    jobs: Mapping[str, Job],
    runs: int,
    seconds: float,
    fast: Collection[str] = (),
    shared: bool = False,
) -> dict[str, dict[str, list[float]]]:
    """The sides that `fast` names run at that precision. With `shared`, one pair of processes has
    all the runs, and a run may be a single turn.
    """
    precisions = {side: "fast" if side in fast else "full" for side in trees}
    times: dict[str, dict[str, list[float]]] = {name: {s: [] for s in trees} for name in jobs}
    with tempfile.TemporaryDirectory() as folder:
        caches = {side: Path(folder, str(index)) for index, side in enumerate(trees)}
        passes, repeats, rounds = (1, runs, 1) if shared else (runs, 1, 3)
        for number in range(passes):
            with contextlib.ExitStack() as stack:
                workers = {
                    s: stack.enter_context(worker(trees[s], caches[s], precisions[s]))
                    for s in trees
                }
                for name, job in jobs.items():
                    typer.echo(f"Pass {number + 1} of {passes}: {name}", err=True)
                    timers = {s: _checked(ask, job, f"{s}, {name}") for s, ask in workers.items()}
                    for _ in range(repeats):
                        for side, median in timing.interleave(timers, seconds, rounds).items():
                            times[name][side].append(median)
    return times


def _checked(ask: Ask, job: Job, label: str) -> timing.Timer:
    if not (error := reference.error(ask(job.request), job.expected)) <= job.tolerance:
        raise SystemExit(f"{label}: a wrong result (error {error:.1e})")
    return functools.partial(ask, ("time",))


def _export(revision: str, folder: Path) -> Path:
    archive, tree = folder / "tree.zip", folder / "tree"
    if subprocess.call(["git", "-C", ROOT, "archive", "-o", archive, "--", revision]):
        raise typer.BadParameter("git cannot export it", param_hint="REVISION")
    shutil.unpack_archive(archive, tree)
    return tree


def _jobs(suite: str, pattern: str) -> dict[str, Job]:
    if listed := _MODELS.get(suite):
        return {name: model_job(model) for name, model in listed.items() if pattern in name}
    if suite == "zoo":
        return {path.stem: zoo_job(path) for path in zoo.paths() if pattern in path.stem}
    if suite not in suites.SUITES:
        known = ", ".join([*suites.SUITES, *_MODELS, "zoo"])
        raise typer.BadParameter(f"choose from {known}", param_hint="--suite")
    # The float64 reference of a larger case would take minutes.
    small = [case for case in suites.SUITES[suite] if case.flops <= suites.CPU_FLOPS]
    return {case.name: convolution_job(case) for case in small if pattern in case.name}


def main(
    revision: str,
    suite: Annotated[
        str, typer.Option(help="Any of core, ggml, nets, models, light and zoo.")
    ] = "core,models,light",
    pattern: Annotated[
        str, typer.Option("--filter", help="Only cases with this in the name.")
    ] = "",
    runs: Annotated[int, typer.Option(min=1, help="Passes over the cases.")] = ratios.RUNS,
    seconds: Annotated[float, typer.Option(help="For timing each case in each run.")] = 1,
    fast: Annotated[bool, typer.Option("--fast", help='Run this checkout at "fast".')] = False,
) -> None:
    """Time this checkout beside REVISION. A ratio above 1 means that this checkout is faster."""
    with tempfile.TemporaryDirectory() as folder:
        own = f"{_OWN}, fast" if fast else _OWN
        trees = {own: ROOT, revision: _export(revision, Path(folder))}
        chosen = {name: jobs for name in suite.split(",") if (jobs := _jobs(name, pattern))}
        if not chosen:
            raise typer.BadParameter("no case has that in its name", param_hint="--filter")
        info = vkconv.device().info
        print(f"{processor.heading(info)}. Medians and ranges of {runs} runs.")
        for name, jobs in chosen.items():
            times = race(trees, jobs, runs, seconds, [own] if fast else [], name == "zoo")
            found = ratios.markdown(times, list(trees))
            print(f"\n### {name}\n\n{found}", flush=True)


if __name__ == "__main__":
    typer.run(main)
