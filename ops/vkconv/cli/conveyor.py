"""Reading, computing and writing at once.

The main thread reads a frame and gives its work to the device, and only then waits for the frames
before it. So the device always has work queued. A second thread writes the results, in order.
"""

import contextvars
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self, TypeAlias

from vkconv.compiler.flights import Turns

Writing: TypeAlias = Callable[[], None]
Steps: TypeAlias = Turns[Writing]
"""A frame's work, which returns the writer's part."""

_MOST_UNWRITTEN = 4


@dataclass
class _Underway:
    steps: Steps | None
    writing: Writing | None = None

    def advance(self) -> None:
        if self.steps is not None:
            try:
                next(self.steps)
            except StopIteration as end:
                self.steps, self.writing = None, end.value


class Conveyor:
    """Leaving the block by an error or by Ctrl-C ends the present write, and starts no other."""

    def __init__(self) -> None:
        self._underway = deque[_Underway]()
        self._unwritten = deque[Future[None]]()
        self._writer = ThreadPoolExecutor(1)
        self._has_stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self.drain()
        finally:
            self._has_stopped = True
            self._writer.shutdown()

    def add(self, steps: Steps, is_alone: bool) -> None:
        """A frame that `is_alone` shares the device with no other."""
        if is_alone:
            self.finish_computing()
        self._underway.append(_Underway(steps))
        self._advance()
        if is_alone:
            self.finish_computing()
            self._wait_for_writer(1)

    def then(self, writing: Writing) -> None:
        """The writer calls this after all that was added before."""
        self._underway.append(_Underway(None, writing))
        self._hand_over()

    def finish_computing(self) -> None:
        while self._underway:
            self._advance()

    def drain(self) -> None:
        self.finish_computing()
        self._wait_for_writer(0)

    def _advance(self) -> None:
        for each in reversed(self._underway):
            each.advance()
        self._hand_over()

    def _hand_over(self) -> None:
        while self._underway and (writing := self._underway[0].writing):
            self._underway.popleft()
            self._wait_for_writer(_MOST_UNWRITTEN - 1)
            context = contextvars.copy_context()  # Python may keep the warnings' filters there.
            self._unwritten.append(self._writer.submit(context.run, self._write, writing))

    def _wait_for_writer(self, most: int) -> None:
        while len(self._unwritten) > most:
            self._unwritten.popleft().result()

    def _write(self, writing: Writing) -> None:
        try:
            if not self._has_stopped:
                writing()
        except BaseException:
            self._has_stopped = True
            raise
