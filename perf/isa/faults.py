"""Each check of `make isa`, as the lines that say what fails it."""

import re
from collections.abc import Iterator, Sequence

from perf import shim
from perf.isa import goals, model, packets
from perf.isa.survey import Survey
from perf.isa.waves import Occupancy


def of_survey(card: str, survey: Survey) -> Iterator[str]:
    for layer, multiply in survey.counted.items():
        if goal := goals.GOALS.get((card, layer)):
            yield from (f"{card}, {layer}: {miss}" for miss in goals.misses(goal, multiply.figures))
    for use, shader, figures in survey.pipelines:
        if figures["spills"]:
            yield f"{card}, {use}: {shader} spills"


def of_launches(card: str, launches: Sequence[Occupancy]) -> Iterator[str]:
    for layer, config, workgroups, cores in launches:
        if workgroups < cores:
            yield f"{card}, {layer}: {config} has {workgroups} workgroups for {cores} cores"


def of_model(card: str) -> list[str]:
    dispatches, findings = shim.call(card, model.record, validate=True)
    if dispatches == 0:
        findings.append("nothing was dispatched")
    return [f"{card}, a model under validation: {finding}" for finding in dict.fromkeys(findings)]


def of_barriers(card: str) -> list[str]:
    """Only RADV prints its packets."""
    done = shim.python(card, "-m", packets.__name__, settings=packets.SETTINGS)
    found = packets.gaps(done.stderr)
    if done.returncode or not found:
        return [f"{card}: no packets were printed: {done.stderr[-300:]}"]
    return [
        f"{card}, {way}: {packets.LAYERS} dependent layers have {gaps} between them"
        for way, gaps in found.items()
        if gaps != packets.Gaps(waits=packets.LAYERS - 1, flushes=0)
    ]


def of_check(card: str) -> list[str]:
    """Nothing executes on a shim, so a check that passes there would pass on a broken GPU."""
    done = shim.python(card, "-m", "vkconv", "check")
    if done.returncode == 1 and re.search(r"^0 passed, [1-9]\d* failed", done.stdout, re.M):
        return []
    ending = (done.stdout + done.stderr).strip()[-300:]
    return [f"{card}: every check should fail, but `vkconv check` ends with: {ending}"]
