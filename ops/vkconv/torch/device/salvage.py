"""After a record has failed: running the ops before the one at fault.

On the CPU, that op's error would have stopped the program. So it and the later ops are undone.
What they would have changed keeps its values, and what they would have made has none.
"""

import bisect
from collections.abc import Callable

from vkconv.torch.device.cells import Cell
from vkconv.torch.device.record import Pending, Record
from vkconv.torch.device.running import RecordRunner


def salvage(record: Record, runner: RecordRunner, fault: str) -> None:
    steps, touched = record.steps, {*record.cells, *[cell for _, cell, _ in record.history]}
    latest = {cell: Pending.of(cell) for cell in touched}

    def cut(end: int) -> list[Cell]:
        for cell, pending in latest.items():
            pending.restore(cell)
        record.steps = steps
        return record.cut(end)

    def is_too_long(end: int) -> bool:
        cut(end)
        return _fails(runner.outcome, record)

    calls = [at for at, step in enumerate(steps) if type(step) is tuple]
    ends = [0, *calls[: bisect.bisect_left(calls, True, key=is_too_long)]]
    lost = cut(ends[-1])
    if _fails(runner.run, record):
        lost = cut(0)
    for cell in lost:
        cell.fault = fault


def _fails(run: Callable[[Record], object], record: Record) -> bool:
    try:
        run(record)
    except Exception:
        return True
    return False
