"""`vkconv bench` and `vkconv tune`."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

import vkconv
from vkconv.cli import common, feeding, models
from vkconv.cli import groups as op_groups
from vkconv.kernels.conv import records
from vkconv.kernels.conv.select import ALGORITHMS
from vkconv.kernels.matmul.problem import Problem
from vkconv.measure import benchmark, suites, timing, tuning
from vkconv.measure.op_checks import GROUPS
from vkconv.measure.trial import Trial


def bench(
    suite: Annotated[
        str | None,
        typer.Argument(
            metavar="[SUITE|MODEL]",
            help=f"core (the default), ggml, nets, {', '.join(GROUPS)}, or an .onnx file.",
        ),
    ] = None,
    x: common.XOption = None,
    w: common.WOption = None,
    stride: int = 1,
    padding: int = 0,
    groups: int = 1,
    algorithm: Annotated[str, typer.Option(help="What to put beside im2col.")] = "auto",
    fast: common.FastOption = False,
    half: common.HalfOption = False,
    int8: common.Int8Option = False,
    channels_last: common.LastOption = False,
    gradient: common.GradientOption = None,
    seconds: Annotated[float, typer.Option(help="For timing each case.")] = 0.5,
    size: common.SizeOption = None,
    feed: common.FeedOption = None,
    device: common.DeviceOption = None,
) -> None:
    """Time one conv or a suite beside im2col, a group of ops fused beside unfused, or a model."""
    if algorithm not in ALGORITHMS:
        raise ValueError(f"--algorithm must be one of {', '.join(ALGORITHMS)}; got {algorithm!r}")
    if not 0 <= seconds < math.inf:
        raise ValueError(f"--seconds must be 0 or more, got {seconds}")
    precision = common.precision(fast, half)
    opened = common.announce(device)
    is_default = (stride, padding, groups, algorithm) == (1, 0, 1, "auto")
    has_conv_options = x or w or channels_last or gradient or int8 or not is_default
    if suite and suite not in (*suites.SUITES, *GROUPS) and models.is_model(suite):
        if has_conv_options:
            raise ValueError(
                "a model takes only --size, --feed, --fast, --half, --seconds and --device"
            )
        models.bench(
            Path(suite), feeding.MadeUpInputs(feed or [], size), seconds, precision, device
        )
        return
    if size or feed:
        raise ValueError("--size and --feed are for a model")
    if suite in GROUPS:
        if has_conv_options or fast:
            raise ValueError(f"{suite} takes only --half, --seconds and --device")
        op_groups.bench(opened, suite, "float16" if half else "float32", seconds)
        return
    cases = common.cases(suite, x, w, stride, padding, groups, opened.info.kind == "cpu")
    problems = _problems(cases, precision, int8, channels_last, gradient)
    algorithms = [algorithm] if gradient == "weight" or int8 else [algorithm, "im2col"]
    rows = [
        [case.name, *row]
        for case, problem in common.progress(list(zip(cases, problems, strict=True)), "Timing")
        for row in _race(opened, problem, algorithms, seconds, alone=len(cases) == 1)
    ]
    common.print_table(["case", "config", "ms", "GFLOPS", "peak MiB"], rows)
    common.say("Peak memory is the output and the workspaces.")


def _race(
    device: vkconv.Device, problem: Problem, algorithms: Sequence[str], seconds: float, alone: bool
) -> Iterator[list[str]]:
    """A row for each algorithm. In a suite, a case that cannot run does not stop the others."""
    entrants = {}
    try:
        trial = Trial(device, problem)
        for algorithm in dict.fromkeys(algorithms):
            entrants[algorithm] = benchmark.enter(trial, algorithm)
    except (vkconv.UnsupportedError, vkconv.OutOfMemoryError) as refusal:
        if alone and not entrants:
            raise
        yield [str(refusal), "-", "-", "-"]
    times = timing.interleave({name: each.timer for name, each in entrants.items()}, seconds)
    for name, entrant in entrants.items():
        figures = times[name] * 1e3, problem.flops / times[name] / 1e9, entrant.peak_bytes / 2**20
        yield [str(entrant.plan.config), *(f"{figure:.2f}" for figure in figures)]


def tune(
    suite: Annotated[
        str | None,
        typer.Argument(
            metavar="[SUITE|MODEL]", help="core (the default), ggml, nets, or an .onnx file."
        ),
    ] = None,
    x: common.XOption = None,
    w: common.WOption = None,
    stride: int = 1,
    padding: int = 0,
    groups: int = 1,
    fast: common.FastOption = False,
    half: common.HalfOption = False,
    int8: common.Int8Option = False,
    channels_last: common.LastOption = False,
    gradient: common.GradientOption = None,
    seconds: Annotated[float, typer.Option(help="For the whole search.")] = 60,
    size: Annotated[str | None, typer.Option(help="HEIGHT,WIDTH of a model's images.")] = None,
    feed: common.FeedOption = None,
    device: common.DeviceOption = None,
) -> None:
    """Find the fastest config for one shape, a suite or a model's layers, and remember it."""
    tuning.check_budget(seconds)
    precision = common.precision(fast, half)
    opened = common.announce(device)
    if suite and suite not in suites.SUITES and models.is_model(suite):
        if w or channels_last or gradient or int8 or (stride, padding, groups) != (1, 0, 1):
            raise ValueError(
                "a model takes only --x, --size, --feed, --fast, --half, --seconds and --device"
            )
        session = feeding.open_model(Path(suite), device, precision)
        shape = common.integers("--x", x, *range(1, 7)) if x else None
        inputs = feeding.Feeder(session, feed or [], size).zeros(shape)
        problems = tuning.problems_of(session.run, None, inputs)
        names = [_name(problem) for _, problem in problems]
    elif size or feed:
        raise ValueError("--size and --feed are for a model")
    else:
        cases = common.cases(suite, x, w, stride, padding, groups, opened.info.kind == "cpu")
        problems = [
            (opened, problem)
            for problem in _problems(cases, precision, int8, channels_last, gradient)
        ]
        names = [case.name for case in cases]
    outcomes = tuning.tune_all(problems, seconds)
    rows = [
        [
            name,
            str(won.winner),
            str(won.tried),
            *(f"{problem.flops / t / 1e9:.1f}" for t in (won.untuned_seconds, won.seconds)),
        ]
        for name, (_, problem), won in zip(names, problems, outcomes, strict=True)
        if won
    ]
    common.print_table(["case", "winner", "tried", "untuned GFLOPS", "tuned GFLOPS"], rows)
    common.say(f"Tuning file: {records.in_folder(opened.cache_dir).path}")


def _name(p: Problem) -> str:
    shapes = (sizes[1:] if sizes[0] == 1 else sizes for sizes in (p.filter, p.image))
    taps, image = ("x".join(map(str, sizes)) for sizes in shapes)
    return f"{p.groups * p.c}>{p.groups * p.k} {taps}/{max(p.stride)} @{image}"


def _problems(
    cases: Sequence[suites.Case],
    precision: str,
    int8: bool,
    channels_last: bool,
    gradient: str | None,
) -> list[Problem]:
    if int8 and precision != "full":
        raise ValueError("--int8 is exact, and takes neither --fast nor --half")
    dtype = "int8" if int8 else "float16" if precision == "half" else "float32"
    return [benchmark.problem_of(case, dtype, channels_last, gradient, precision) for case in cases]
