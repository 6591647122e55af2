"""Quantized models beside the float ones that they were made from (`make perf NAME=quantized`)."""

import functools
from typing import Annotated

import typer

import vkconv.onnx
from perf import models, processor, ratios, table
from tests.models import zoo
from vkconv.measure import timing

_MOST_OVER_FLOATS = 1.2  # The goal for ResNet-50.


def _timers(name: str) -> dict[str, timing.Timer]:
    stored = {"float": zoo.IN_FLOATS[name]()} | {f: zoo.quantized(name, f) for f in zoo.FORMS}
    timers = {}
    for form, (path, feed) in stored.items():
        session = vkconv.onnx.InferenceSession(path)
        session.run(None, feed)
        timers[form] = timing.on_host(functools.partial(session.run, None, feed))
    return timers


def main(
    names: Annotated[list[str] | None, typer.Argument(help="Only these models.")] = None,
    runs: Annotated[int, typer.Option(min=1, help="Turns of each form.")] = ratios.RUNS,
    seconds: Annotated[float, typer.Option(help="For timing a model in each run.")] = 3,
) -> None:
    """Time each form from host array to host array. `make test-downloads` checks their results."""
    if unknown := set(names or ()) - zoo.IN_FLOATS.keys():
        raise typer.BadParameter(f"{', '.join(unknown)} is none of {', '.join(zoo.IN_FLOATS)}")
    rows = []
    for name in names or zoo.IN_FLOATS:
        times = models.race({name: _timers(name)}, runs, seconds)[name]
        over = [ratios.spread(ratios.speedups(times, "float", form)) for form in zoo.FORMS]
        rows.append([name, ratios.milliseconds(times["float"]), *over])
    print(f"{processor.heading(vkconv.device().info)}. Medians and ranges of {runs} runs.")
    print(f"Times over the float model's. For ResNet-50 the goal is {_MOST_OVER_FLOATS} at most.\n")
    print(table.markdown(["", "float, ms", *zoo.FORMS], rows))


if __name__ == "__main__":
    typer.run(main)
