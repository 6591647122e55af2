"""Speed ratios over several runs.

A run is one pass over all the cases, in which the sides take turns. A ratio is taken within each
run, where both sides met the same machine, and is given as the median and range of the runs.
"""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from perf import table

RUNS = 5
Times: TypeAlias = Mapping[str, Sequence[float]]
"""One case's seconds in each run, by side."""

_SUMMARIES: dict[str, Callable[[Sequence[float]], float]] = {
    "geometric mean": statistics.geometric_mean,
    "least": min,
}


def speedups(times: Times, own: str, other: str) -> list[float]:
    """How many times as fast as `other` the side `own` was, in each run that timed both."""
    pairs = zip(times.get(own, ()), times.get(other, ()), strict=False)
    return [theirs / ours for ours, theirs in pairs if ours and theirs]


def spread(ratios: Sequence[float], unit: str = "×") -> str:
    if not ratios:
        return ""
    ends = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{statistics.median(ratios):.2f}{unit}{ends}"


def cells(times: Times, sides: Sequence[str]) -> list[str]:
    """The first side's speed over that of each other side."""
    return [spread(speedups(times, sides[0], side)) for side in sides[1:]]


def summaries(cases: Sequence[Times], sides: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """The labels and `cells` of the summary rows. The cases are summed up within each run."""
    runs = []
    for side in sides[1:]:
        timed = filter(None, (speedups(times, sides[0], side) for times in cases))
        runs.append(list(zip(*timed, strict=False)))
    for label, summary in _SUMMARIES.items() if len(cases) > 1 and runs else ():
        yield label, [spread([summary(run) for run in each]) for each in runs]


def markdown(cases: Mapping[str, Times], sides: Sequence[str]) -> str:
    """Each side's median time, and the first side's speed over the others'."""
    rows = [
        [name, *(milliseconds(times.get(side, ())) for side in sides), *cells(times, sides)]
        for name, times in cases.items()
    ]
    for label, summary in summaries(list(cases.values()), sides):
        rows.append([label, *[""] * len(sides), *summary])
    headings = ["", *(f"{side}, ms" for side in sides), *(f"over {side}" for side in sides[1:])]
    return table.markdown(headings, rows)


def milliseconds(runs: Sequence[float]) -> str:
    return f"{statistics.median(runs) * 1e3:.2f}" if runs else ""
