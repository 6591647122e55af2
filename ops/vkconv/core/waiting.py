"""Showing a terminal what a first call is busy with, once that has taken a while."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar

PATIENCE = 2.0  # Seconds.
_PAUSE = 0.5  # Waits with less time between them count as one, as those of a model's stages do.
_REFRESH = 0.1

_drawing = threading.Lock()  # A terminal has room for one bar.


class Status:
    def __init__(self) -> None:
        self.activity, self.done = "planning", 0
        self.total: int | None = None

    def begin(self, activity: str, total: int | None = None) -> None:
        self.activity, self.done, self.total = activity, 0, total

    def advance(self) -> None:
        self.done += 1


class _LastWait:
    start = end = -_PAUSE


_status: ContextVar[Status | None] = ContextVar("status", default=None)


def current() -> Status:
    return _status.get() or Status()


@contextlib.contextmanager
def reporting_to(status: Status) -> Iterator[None]:
    """For a program that has a display of its own."""
    token = _status.set(status)
    try:
        yield
    finally:
        _status.reset(token)


@contextlib.contextmanager
def shown(activity: str) -> Iterator[None]:
    if _status.get() is not None or not _is_on_terminal():
        current().begin(activity)
        yield
        return
    status, ended, now = Status(), threading.Event(), time.monotonic()
    status.begin(activity)
    if now - _LastWait.end > _PAUSE:
        _LastWait.start = now
    delay = _LastWait.start + PATIENCE - now
    painter = threading.Thread(target=_paint, args=(status, ended, delay), daemon=True)
    with contextlib.suppress(RuntimeError):  # No thread starts once Python is ending.
        painter.start()
    try:
        with reporting_to(status):
            yield
    finally:
        ended.set()
        if painter.is_alive():
            painter.join()
        _LastWait.end = time.monotonic()


def _is_on_terminal() -> bool:
    """A program may have closed standard error, or replaced it by anything that has `write`."""
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):
        return False


def _paint(status: Status, ended: threading.Event, delay: float) -> None:
    if ended.wait(max(delay, _REFRESH)):
        return
    from rich import console, progress  # It is slow to import.

    columns = progress.TextColumn("vkconv: {task.description}"), progress.BarColumn()
    bar = progress.Progress(
        *columns,
        progress.TaskProgressColumn(),
        console=console.Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    if _drawing.acquire(blocking=False):
        try:
            with bar:
                while not ended.is_set():
                    task = bar.add_task(status.activity, total=status.total, completed=status.done)
                    ended.wait(_REFRESH)
                    bar.remove_task(task)
        finally:
            _drawing.release()
