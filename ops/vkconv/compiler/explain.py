"""A plan as a table."""

import io
from collections.abc import Sequence

from vkconv.compiler import arena
from vkconv.compiler.replay import Replay
from vkrt import PreparedDispatch


class Explanation(str):
    """The table as text. `arena_bytes` is the memory of all intermediates and workspaces, and
    `alive_bytes` that of the largest set of intermediates that are alive at once.
    """

    arena_bytes: int
    alive_bytes: int

    @classmethod
    def joined(cls, lines: Sequence[str], parts: Sequence["Explanation"]) -> "Explanation":
        """One text for several plans that take turns in one arena."""
        whole = cls("\n".join(lines))
        whole.arena_bytes = max([part.arena_bytes for part in parts], default=0)
        whole.alive_bytes = max([part.alive_bytes for part in parts], default=0)
        return whole

    def __repr__(self) -> str:
        return str(self)


def printable(text: str) -> str:
    """Names from files must not reach a terminal as control codes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def explain(replay: Replay, seconds: Sequence[float] | None) -> Explanation:
    from rich.console import Console  # Importing it takes a while, and few programs explain.
    from rich.table import Table

    columns = ["step", "ops", "kernel", "dispatches", "result", "workspace MiB"]
    table = Table(*columns, *["ms", "GB/s"] * (seconds is not None), box=None)
    for index, layer in enumerate(replay.layers):
        cells = [
            printable(" ".join(layer.label.split())) or str(index),
            " + ".join(layer.names),
            layer.kernel,
        ]
        dispatches = sum(isinstance(step, PreparedDispatch) for step in layer.steps)
        cells += [str(dispatches), f"{layer.shape} {layer.dtype}"]
        cells.append(f"{layer.workspace_bytes / 2**20:.2f}" if layer.workspace_bytes else "")
        if seconds is not None:
            rate = layer.moved_bytes / max(seconds[index], 1e-9) / 1e9
            cells += [f"{seconds[index] * 1e3:.3f}", f"{rate:.1f}"]
        table.add_row(*cells)
    text = io.StringIO()
    Console(file=text, width=1000, markup=False, emoji=False, color_system=None).print(table)
    lines = [line.rstrip() for line in text.getvalue().splitlines()]
    alive_bytes = arena.most_alive(replay.lifetimes)
    lines.append(
        f"Arena: {replay.arena_bytes / 2**20:.2f} MiB, for at most "
        f"{alive_bytes / 2**20:.2f} MiB of intermediates alive at once."
        + (f" Time: {sum(seconds) * 1e3:.3f} ms." if seconds is not None else "")
    )
    explanation = Explanation("\n".join(lines))
    explanation.arena_bytes, explanation.alive_bytes = replay.arena_bytes, alive_bytes
    return explanation
