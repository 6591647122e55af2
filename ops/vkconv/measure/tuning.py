"""The tuner: time the configs of a problem, and remember the fastest one that is right."""

import itertools
import logging
import math
import numbers
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import vkrt
from vkconv.compiler.plan import target_of
from vkconv.compiler.watching import watching
from vkconv.core.context import Device
from vkconv.kernels.conv import records, select
from vkconv.kernels.matmul.base import Config
from vkconv.kernels.matmul.problem import Problem
from vkconv.measure import timing
from vkconv.measure.trial import ConfigPlan, Trial

log = logging.getLogger(__name__)

# The search's share of a problem's time. The rest goes to a run-off among the fastest.
_SEARCH_SHARE = 0.8
_FINALISTS = 3
_HOPELESS = 2.5  # A kernel whose most promising config is this much slower gets no other try.
_CLEAR_WIN = 0.97  # Noise must not displace the policy's choice.


@dataclass(frozen=True)
class Outcome:
    untuned: Config
    untuned_seconds: float
    winner: Config
    seconds: float
    tried: int


def tune(function: Callable[..., object], *args: object, seconds: float = 60) -> None:
    """Tune every convolution that `function(*args)` makes with `algorithm="auto"`.

    The function is called once, and the search then takes about `seconds` in all. The winners
    serve this process at once, and later ones through the user's tuning file.
    """
    if not callable(function):
        raise TypeError(f"tune: expected a function that makes convolutions, got {function!r}")
    check_budget(seconds)
    for outcome in tune_all(problems_of(function, *args), seconds):
        log.debug("tuned: %s", outcome)


def problems_of(function: Callable[..., object], *args: object) -> list[tuple[Device, Problem]]:
    with watching() as seen:
        function(*args)
    problems = dict.fromkeys(seen)
    if not problems:
        warnings.warn('tune: the function made no convolution with algorithm="auto"', stacklevel=3)
    return list(problems)


def check_budget(seconds: object) -> None:
    if not isinstance(seconds, numbers.Real) or not 0 < float(seconds) < math.inf:
        raise ValueError(f"tune: seconds must be a positive number, got {seconds!r}")


def tune_all(
    problems: Sequence[tuple[Device, Problem]], seconds: float
) -> Iterator[Outcome | None]:
    """Tune and record each problem. One that the time does not reach gives None."""
    # Imported here, since most programs never tune and every one waits for `import vkconv`.
    from rich.console import Console
    from rich.progress import track

    deadline = time.monotonic() + seconds
    console = Console(stderr=True)
    bar = track(
        problems, "Tuning", console=console, transient=True, disable=not console.is_terminal
    )
    missed = 0
    for done, (device, problem) in enumerate(bar):
        left = deadline - time.monotonic()
        outcome = search(device, problem, left / (len(problems) - done)) if left > 0 else None
        if outcome:
            tuned = records.in_folder(device.cache_dir)
            tuned.put(device.info, problem, str(outcome.winner), outcome.seconds)
            device.forget_plans()
        missed += outcome is None
        yield outcome
    if missed:
        message = f"tune: the time ran out with {missed} of {len(problems)} problems untuned"
        warnings.warn(message, stacklevel=3)


def search(device: Device, problem: Problem, seconds: float) -> Outcome:
    """Only a config whose output has been checked is timed."""
    start = time.monotonic()
    trial = Trial(device, problem)
    timers: dict[Config, timing.Timer] = {}
    times: dict[Config, float] = {}
    best_of: dict[str, float] = {}
    for config in _candidates(device, trial.problem):
        if times and time.monotonic() - start > _SEARCH_SHARE * seconds:
            break
        if times and best_of.get(config.algorithm, 0) > _HOPELESS * min(times.values()):
            continue
        if timer := _checked(trial, config):
            times[config] = min(timer(), timer())
            best_of[config.algorithm] = min(times[config], best_of.get(config.algorithm, math.inf))
            # A timer holds an output and packed weights, so only those of the finalists are kept.
            timers[config] = timer
            finalists = [next(iter(times)), *sorted(times, key=times.__getitem__)[:_FINALISTS]]
            timers = {finalist: timers[finalist] for finalist in finalists}
    if not timers:
        raise vkrt.Error(f"no config gives the right result for {problem} on {device.info.name}")

    final = timing.interleave(timers, min(seconds - (time.monotonic() - start), 0.3 * seconds, 2))
    untuned, winner = next(iter(times)), min(final, key=final.__getitem__)
    if final[winner] > _CLEAR_WIN * final[untuned]:
        winner = untuned
    return Outcome(untuned, final[untuned], winner, final[winner], len(times))


def _candidates(device: Device, problem: Problem) -> list[Config]:
    """The policy's choice, and then each kernel's configs in turn."""
    target = replace(target_of(device), records=None)
    turns = itertools.zip_longest(*select.search_space(problem, target))
    rest = (config for turn in turns for config in turn if config is not None)
    return list(dict.fromkeys([next(select.select(problem, target)), *rest]))


def _checked(trial: Trial, config: Config) -> timing.Timer | None:
    try:
        planned = ConfigPlan(trial.device, trial.problem, config)
        error, run = trial.check(planned)
    except (vkrt.UnsupportedError, vkrt.OutOfMemoryError) as refusal:
        log.debug("skipped %s: %s", config, refusal)
        return None
    if error <= trial.tolerance(planned):
        return timing.on_device(trial.device, run)
    message = f"{config} gives a wrong result (error {error:.1e}) on {trial.device.info.name}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return None
