"""A plan as a table."""

import io
from collections.abc import Iterator, Sequence

from vkconv.compiler import arena, ceilings, roofline
from vkconv.compiler.description import Layer
from vkconv.compiler.plan import target_of
from vkconv.compiler.replay import Replay
from vkconv.compiler.roofline import Ceilings, Demand, Totals
from vkconv.core.context import Device
from vkconv.kernels.conv.select import gain_of_fft

_ABOUT = ("step", "ops", "kernel", "dispatches", "result", "workspace MiB")
_COUNTED = ("MB moved", "GFLOP", "bound", "estimated ms")
_TIMED = ("ms", "GB/s", "GFLOPS", "of ceiling")
_NOTABLE_GAIN = 2


class Explanation(str):
    """The table as text. `arena_bytes` is the memory of all intermediates and workspaces, and
    `alive_bytes` that of the largest set of intermediates that are alive at once.
    """

    arena_bytes: int
    alive_bytes: int
    totals: Totals

    @classmethod
    def joined(
        cls, lines: Sequence[str], parts: Sequence["Explanation"], totals: Totals
    ) -> "Explanation":
        """One text for several plans that take turns in one arena."""
        whole = cls("\n".join(lines))
        whole.arena_bytes = max([part.arena_bytes for part in parts], default=0)
        whole.alive_bytes = max([part.alive_bytes for part in parts], default=0)
        whole.totals = totals
        return whole

    def __repr__(self) -> str:
        return str(self)


def printable(text: str) -> str:
    """Names from files must not reach a terminal as control codes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def ceilings_of(device: Device, timed: bool, room: int | None) -> Ceilings:
    """Only an explanation with timings runs anything."""
    return (ceilings.measured(device, room) if timed else None) or Ceilings.nominal(device.info)


def summary(totals: Totals) -> str:
    return (
        f"{totals.dispatches:,} dispatches, {totals.barriers:,} barriers, "
        f"{totals.moved_bytes / 1e6:,.2f} MB moved, {totals.flops / 1e9:,.3f} GFLOP. "
        f"Estimate: {totals.estimated_seconds * 1e3:,.3f} ms"
    )


def explain(replay: Replay, limits: Ceilings, seconds: Sequence[float] | None) -> Explanation:
    demands, headings = roofline.demands(replay), [*_ABOUT, *_COUNTED]
    rows = [
        [*_about(index, layer, demand), *_counted(demand, limits)]
        for index, (layer, demand) in enumerate(zip(replay.layers, demands, strict=True))
    ]
    totals, rates = Totals.of(map(limits.estimate, demands)), _rates(limits, demands)
    lines = [f"Total: {summary(totals)}, at the {limits.source} ceilings of {rates}."]
    if seconds is not None:
        headings += _TIMED
        for row, demand, taken in zip(rows, demands, seconds, strict=True):
            row += _timed(demand, limits, taken)
        share = _share(limits, sum(map(limits.least_seconds, demands)), sum(seconds))
        lines.append(f"Time: {sum(seconds) * 1e3:,.3f} ms{share and f', {share} of the ceilings'}.")
    lines += _advice(replay, [row[0] for row in rows])
    arena_bytes = replay.description.arena_bytes
    alive_bytes = arena.most_alive(replay.description.lifetimes)
    lines.append(
        f"Arena: {arena_bytes / 2**20:.2f} MiB, for at most "
        f"{alive_bytes / 2**20:.2f} MiB of intermediates alive at once."
    )
    explanation = Explanation("\n".join([*_table(headings, rows), *lines]))
    explanation.arena_bytes, explanation.alive_bytes = arena_bytes, alive_bytes
    explanation.totals = totals
    return explanation


def _advice(replay: Replay, steps: Sequence[str]) -> Iterator[str]:
    target = target_of(replay.device)
    for step, layer in zip(steps, replay.layers, strict=True):
        problem = layer.plan.tunable
        if problem and (gain := gain_of_fft(problem, target)) >= _NOTABLE_GAIN:
            yield (
                f'With precision="fast", step {step} would take the FFT, '
                f"and be an estimated {gain:.0f} times as fast."
            )


def _about(index: int, layer: Layer, demand: Demand) -> list[str]:
    y, workspace_bytes = layer.plan.views["y"], sum(layer.plan.schedule.workspaces.values())
    return [
        printable(" ".join(layer.label.split())) or str(index),
        " + ".join(layer.names),
        layer.plan.kernel,
        str(demand.dispatches),
        f"{y.shape} {y.dtype}",
        f"{workspace_bytes / 2**20:.2f}" if workspace_bytes else "",
    ]


def _counted(demand: Demand, limits: Ceilings) -> list[str]:
    return [
        f"{demand.moved_bytes / 1e6:.2f}",
        f"{demand.flops / 1e9:.3f}" if demand.flops else "",
        limits.bound(demand),
        f"{limits.estimate(demand).estimated_seconds * 1e3:.3f}",
    ]


def _timed(demand: Demand, limits: Ceilings, seconds: float) -> list[str]:
    nanoseconds = max(1e9 * seconds, 1)
    return [
        f"{seconds * 1e3:.3f}",
        f"{demand.moved_bytes / nanoseconds:.1f}",
        f"{demand.flops / nanoseconds:.1f}" if demand.flops else "",
        _share(limits, limits.least_seconds(demand), seconds),
    ]


def _share(limits: Ceilings, least_seconds: float, seconds: float) -> str:
    return f"{least_seconds / seconds:.0%}" if seconds and limits.source == "measured" else ""


def _rates(limits: Ceilings, demands: Sequence[Demand]) -> str:
    used = {"floats", *(demand.unit for demand in demands)}
    rates = [
        f"{rate / 1e9:,.0f} GFLOPS" + ("" if unit == "floats" else f" with {unit}")
        for unit, rate in limits.flops.items()
        if unit in used
    ]
    barrier = f"{limits.barrier_seconds * 1e6:.1f} us for a barrier"
    return f"{', '.join(rates)}, {limits.bandwidth / 1e9:,.1f} GB/s and {barrier}"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    from rich.console import Console  # Importing it takes a while, and few programs explain.
    from rich.table import Table

    table, text = Table(*headings, box=None), io.StringIO()
    for row in rows:
        table.add_row(*row)
    Console(file=text, width=1000, markup=False, emoji=False, color_system=None).print(table)
    return [line.rstrip() for line in text.getvalue().splitlines()]
