"""The findings as Markdown."""

import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence

from perf import table
from perf.isa import goals, layers
from perf.isa.survey import Survey
from perf.isa.waves import Occupancy

_PER_16 = ("other per 16", "shared reads per 16", "loads per 16")


def main_loops(surveys: Mapping[str, Survey]) -> str:
    """A table for each kind of main loop. A driver without a listing is in none of them."""
    matrices, scalars, no_ops = [], [], []
    for card, survey in surveys.items():
        for layer, (config, figures, *_) in survey.counted.items():
            row, ratios = [card, layer, config, figures["registers"]], goals.ratios(figures)
            if (kind := goals.multiply_of(figures)) == "matrix":
                spent = [f"{ratios[name]:.4g}" for name in _PER_16]
                matrices.append([*row, *spent, figures["movm"], figures["strong loads"]])
            elif kind:
                share = f"{ratios['share']:.1%}"
                scalars.append([*row, f"{figures[kind]} {kind}", figures["other"], share])
            elif figures["no-ops"]:
                share = f"{figures['no-ops'] / figures['instructions']:.0%}"
                no_ops.append([*row, figures["instructions"], figures["no-ops"], share])
    sections = (
        (
            "The main loop, for each 16 matrix instructions",
            ["Other vector", "Shared reads", "Loads", "Kernel's movm", "Kernel's strong loads"],
            matrices,
        ),
        ("The main loop, without matrix units", ["Products", "Other vector", "Share"], scalars),
        ("Turnip's whole kernel", ["Instructions", "No-ops", "Share"], no_ops),
    )
    return "\n\n".join(
        _section(title, ["Card", "Layer", "Config", "Registers", *headings], rows)
        for title, headings, rows in sections
        if rows
    )


def totals(surveys: Mapping[str, Survey]) -> str:
    rows = []
    for card, survey in surveys.items():
        figures = [pipeline.figures for pipeline in survey.pipelines]
        spilling = sum(each["spills"] > 0 for each in figures)
        rows.append([card, len(figures), spilling, max(each["registers"] for each in figures)])
    return _section("Pipelines", ["Card", "Built", "That spill", "Most registers"], rows)


def pipelines(surveys: Mapping[str, Survey]) -> str:
    names = ("registers", "spills", "instructions")
    rows = [
        [card, use, shader, *(figures[name] for name in names)]
        for card, survey in surveys.items()
        for use, shader, figures in survey.pipelines
    ]
    return _section("Each pipeline", ["Card", "First use", "Shader", *map(str.title, names)], rows)


def waves(launches: Mapping[str, Sequence[Occupancy]]) -> str:
    headings = ["Card", "Cores", "Type", "Fewest workgroups", "Last wave", "All waves"]
    title = "ResNet-50 at batch 1: cores with a workgroup, median (least) over the layers"
    return _section(title, headings, list(_wave_rows(launches)))


def each_launch(launches: Mapping[str, Sequence[Occupancy]]) -> str:
    rows = [
        [card, each.layer, each.config, each.workgroups, each.cores, f"{each.last_wave:.0%}"]
        for card, found in launches.items()
        for each in found
    ]
    headings = ["Card", "Layer", "Config", "Workgroups", "Cores", "Last wave"]
    return _section("Each convolution of ResNet-50", headings, rows)


def _wave_rows(launches: Mapping[str, Sequence[Occupancy]]) -> Iterator[list[object]]:
    for card, dtype in itertools.product(launches, layers.DTYPES):
        found = [each for each in launches[card] if each.layer.dtype == dtype]
        shares = [each.last_wave for each in found], [each.all_waves for each in found]
        cells = [f"{statistics.median(share):.0%} ({min(share):.0%})" for share in shares]
        yield [card, found[0].cores, dtype, min(each.workgroups for each in found), *cells]


def _section(title: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return f"### {title}\n\n{table.markdown(headings, rows)}"
