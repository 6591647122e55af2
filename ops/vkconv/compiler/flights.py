"""Calls that the device is still working on, and keeping several of them in flight."""

import copy
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextvars import copy_context
from typing import Generic, TypeAlias, TypeVar

from vkconv.core.context import Device
from vkconv.core.dtypes import DEVICE_TYPES
from vkconv.core.tensor import Tensor, dense

AHEAD = 2
"""The calls that `in_order` starts behind one before it waits for that: one to compute while that
is downloaded, and one to upload.
"""
MOST_IN_FLIGHT = 6
"""Each further stage of a model keeps its call in flight for one more turn."""

_Item = TypeVar("_Item")
_Results = TypeVar("_Results")

Turns: TypeAlias = Generator[None, None, _Results]
"""A call's work. It yields each time that it has queued some, before it waits for that."""


def finished(turns: Turns[_Results]) -> _Results:
    """Take all the turns at once."""
    try:
        while True:
            next(turns)
    except StopIteration as end:
        results: _Results = end.value
        return results


class Started(Generic[_Results]):
    """A call that has had its first turn. It borrows its arguments until it is finished."""

    def __init__(self, turns: Turns[_Results]) -> None:
        self._turns, self._context = turns, copy_context()
        self._results: list[_Results] = []
        self.advance()

    @property
    def is_done(self) -> bool:
        return bool(self._results)

    def advance(self) -> None:
        """Give it its next turn, if it needs one."""
        try:
            if not self._results:
                self._context.run(next, self._turns)
        except StopIteration as end:
            self._results.append(end.value)

    def finish(self) -> _Results:
        """Hand its results over. Call it once."""
        return self._results.pop() if self._results else self._context.run(finished, self._turns)


def in_order(
    start: Callable[[_Item], Started[_Results]], items: Iterable[_Item]
) -> Iterator[_Results]:
    """The results for each item. An error comes in its item's place, and is the end."""
    flights, starting = deque[Started[_Results]](), map(start, items)
    while True:
        at = len(flights)  # The place of the call that an error would belong to.
        try:
            flights.append(next(starting))
            for at in range(len(flights) - AHEAD):
                flights[at].advance()
        except StopIteration:
            break
        except Exception:
            yield from map(Started.finish, itertools.islice(flights, at))
            raise
        while flights and (flights[0].is_done or len(flights) >= MOST_IN_FLIGHT):
            yield flights.popleft().finish()
    yield from map(Started.finish, flights)


def held(x: Tensor, device: Device) -> Tensor:
    """The values that x has now, whatever its owner does with it later."""
    if (storage := x.storage).buffer is not None:
        home = x.device  # The values of a view are copied as they are put in C order.
        buffer = home.runtime.copy(x.on(home)) if x.is_whole else x.on(home)
        return Tensor.on_device(home, buffer, dense(x.shape, x.dtype))
    own = copy.copy(storage)  # A write to x would give it other elements, and leave these alone.
    if storage.is_lent and (array := storage.array) is not None:
        own.array = device.runtime.hold(array, x.dtype) if x.dtype in DEVICE_TYPES else array.copy()
    return Tensor(own, x.view, is_whole=x.is_whole)
