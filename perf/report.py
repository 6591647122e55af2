"""Benchmark reports: the JSON file, and its Markdown tables and plot.

    python -m perf.report REPORT.json    # writes REPORT.md and REPORT.png

docs/development.md describes the format.
"""

import datetime
import importlib.util
import json
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import vkconv
from perf import processor, ratios, table
from vkconv.compiler import ceilings
from vkrt.files import replacing

VERSION = 2
Json: TypeAlias = dict[str, Any]


def begin(info: vkconv.DeviceInfo) -> Json:
    describe = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    commit = subprocess.getoutput(subprocess.list2cmdline(describe))
    return {
        "version": VERSION,
        "vkconv": vkconv.__version__,
        "commit": commit if re.fullmatch(r"\S+", commit) else "unknown",
        "date": datetime.date.today().isoformat(),
        "device": {
            "name": info.name,
            "driver": info.driver,
            "kind": info.kind,
            "cores": info.cores,
            "processor": processor.name(),
        },
        "sweeps": [],
    }


def ceilings_of(device: vkconv.Device) -> Json:
    """A device whose timestamps stand still gets 0 for both."""
    if (found := ceilings.measured(device)) is None:
        return {"gflops": 0, "gbps": 0}
    return {"gflops": found.flops["floats"] / 1e9, "gbps": found.bandwidth / 1e9}


def save(report: Json, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(report, indent=1) + "\n", "utf-8")


def load(path: Path) -> Json:
    report = json.loads(path.read_text("utf-8-sig"))
    if not isinstance(report, dict) or report.get("version") not in (1, VERSION):
        raise ValueError(f"it is not a vkconv report of version 1 or {VERSION}")
    return _from_version_1(report) if report["version"] == 1 else report


def _from_version_1(report: Json) -> Json:
    """A report of version 1 has one run, whose time is in `seconds`."""
    for result in _results(report):
        if "seconds" in result:
            result["runs"] = [result.pop("seconds")]
    return report | {"version": 2}


def render(report: Json, path: Path) -> None:
    """Write the tables, and the plot if matplotlib is installed, beside the report at `path`."""
    path.with_suffix(".md").write_text(markdown(report), "utf-8")
    if any(sweep["cases"] for sweep in report["sweeps"]) and importlib.util.find_spec("matplotlib"):
        plot(report, path.with_suffix(".png"))


def markdown(report: Json) -> str:
    parts = [_escaped(_heading(report)), *summary(report)]
    for sweep in report["sweeps"]:
        parts += [f"### {_escaped(_title(sweep))}", _table(sweep)]
    return "\n\n".join(parts) + "\n"


def summary(report: Json) -> Iterator[str]:
    if rates := report.get("ceilings"):
        yield f"Ceilings: {rates['gflops']:.0f} GFLOPS, {rates['gbps']:.1f} GB/s."
    if checks := report.get("checks"):
        failed = sum(not check["passed"] for check in checks)
        yield f"Checks: {len(checks) - failed} passed, {failed} failed."
    if reasons := failures(report):
        yield f"{len(reasons)} results were not timed. The first: {_escaped(reasons[0])}."
    if report.get("complete") is False:
        yield "The report was stopped before its end."


def failures(report: Json) -> list[str]:
    return [result["failure"] for result in _results(report) if "failure" in result]


def times(case: Json) -> ratios.Times:
    return {side: result.get("runs", []) for side, result in case["results"].items()}


def plot(report: Json, path: Path) -> None:
    from matplotlib.figure import Figure

    sweeps = [sweep for sweep in report["sweeps"] if sweep["cases"]]
    heights = [1.2 + 0.11 * len(sweep["cases"]) * (len(sweep["sides"]) + 1) for sweep in sweeps]
    figure = Figure(figsize=(9, sum(heights) + 0.5), layout="constrained")
    figure.suptitle(_heading(report), size="small", wrap=True, parse_math=False)
    grid = figure.subplots(len(sweeps), squeeze=False, height_ratios=heights)
    for sweep, (axes,) in zip(sweeps, grid, strict=True):
        pitch = len(sweep["sides"]) + 1
        for index, side in enumerate(sweep["sides"]):
            rates = [_gflops(case, side) or 0 for case in sweep["cases"]]
            axes.barh(range(index, pitch * len(rates), pitch), rates, height=1, label=side)
        names = [case["name"] for case in sweep["cases"]]
        axes.set_yticks(
            [pitch * (row + 0.5) - 1 for row in range(len(names))], names, parse_math=False
        )
        axes.set(title=_title(sweep), xlabel="GFLOPS", ylim=(pitch * len(names) - 1, -1))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path, dpi=90)


def _results(report: Json) -> Iterator[Json]:
    for sweep in report["sweeps"]:
        for case in sweep["cases"]:
            yield from case["results"].values()


def _heading(report: Json) -> str:
    device = report["device"]
    kind = ""
    if device["kind"] == "cpu":
        kind = f", a CPU driver on {device['cores']} cores and not a GPU"
    host = f" The processor is {device['processor']}." if "processor" in device else ""
    return f"{device['name']}{kind}.{host} Driver {device['driver']}, commit {report['commit']}."


def _title(sweep: Json) -> str:
    clock = "host array in and out" if sweep["timing"] == "host" else "timed on the device"
    runs = max((len(each) for case in sweep["cases"] for each in times(case).values()), default=0)
    count = f", median of {runs} runs" if runs > 1 else ""
    return f"{sweep['suite']}, {sweep['dtype']} {sweep['layout']}, {clock}{count}"


def _table(sweep: Json) -> str:
    """GFLOPS with the MiB of output and workspace, and the first side's speed over the others'.

    Each further side of vkconv has its speed over the peers too.
    """
    sides, peers, rows = sweep["sides"], sweep.get("peers", []), []
    groups = [sides, *([own, *peers] for own in sides[1:] if peers and own not in peers)]
    for case in sweep["cases"]:
        rates = [_cell(case, side) for side in sides]
        config = case["results"].get(sides[0], {}).get("config", "")
        speedups = [cell for group in groups for cell in ratios.cells(times(case), group)]
        rows.append([case["name"], *rates, *speedups, config])
    cases = [times(case) for case in sweep["cases"]]
    summaries = [dict(ratios.summaries(cases, group)) for group in groups]
    for label in summaries[0]:
        cells = [cell for summary in summaries for cell in summary[label]]
        rows.append([label, *[""] * len(sides), *cells, ""])
    over = [f"over {side}" for side in sides[1:]]
    over += [f"{own} over {peer}" for own, *_ in groups[1:] for peer in peers]
    headings = ["case, GFLOPS (MiB)", *sides, *over, f"config of {sides[0]}"]
    return table.markdown([*map(_escaped, headings)], (map(_escaped, row) for row in rows))


def _cell(case: Json, side: str) -> str:
    if (rate := _gflops(case, side)) is None:
        return "-"
    peak = case["results"][side].get("peak_bytes")
    return f"{rate:.1f}" + (f" ({peak / 2**20:.1f})" if peak else "")


def _gflops(case: Json, side: str) -> float | None:
    seconds = statistics.median(times(case).get(side) or [0])
    return case["flops"] / seconds / 1e9 if seconds else None


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_|<\[\]&]", r"\\\g<0>", " ".join(text.split()))


if __name__ == "__main__":
    for name in sys.argv[1:] or sys.exit(__doc__):
        try:
            render(load(Path(name)), Path(name))
        except (OSError, ValueError) as error:
            sys.exit(f"{name}: {error}")
