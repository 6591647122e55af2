"""Calls that the device is still working on, and keeping several of them in flight."""

import contextlib
import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from vkconv.compiler import tree
from vkconv.core.context import Device
from vkconv.core.dtypes import DEVICE_TYPES
from vkconv.core.tensor import Tensor, dense

DEPTH = 3
"""Calls in flight: one is uploaded, one is computed and one is downloaded."""

_Item = TypeVar("_Item")
_Results = TypeVar("_Results")
_Later = TypeVar("_Later")


class Started(Generic[_Results]):
    """A call whose work has been queued. It borrows its arguments until it is finished."""

    def __init__(self, finish: Callable[[], _Results], early: _Results | None = None) -> None:
        self._finish = [finish]
        self.early = early
        """The results as they will be if the checks pass, or None if they are not there yet."""

    def finish(self) -> _Results:
        """Check the call, repeat it if need be, and hand its results over. Call it once."""
        self.early = None
        return self._finish.pop()()

    def then(self, follow: Callable[[_Results], "Started[_Later]"]) -> "Started[_Later]":
        """This call and another on its results, with no wait between them.

        If this one has to be repeated, `follow` is called again. So it must have no side effects.
        """
        early, second = self.early, None
        if early is not None:
            # The unchecked values may cause an error. One with another cause will come again.
            with contextlib.suppress(Exception):
                second = follow(early)

        def finish() -> _Later:
            results = self.finish()
            return (second if second and _are_same(results, early) else follow(results)).finish()

        return Started(finish, second.early if second else None)


def in_order(
    start: Callable[[_Item], Started[_Results]], items: Iterable[_Item], depth: int = DEPTH
) -> Iterator[_Results]:
    """The results for each item. An error comes in its item's place, and is the end."""
    flights, starting = deque[Started[_Results]](), map(start, items)
    while True:
        try:
            flights.append(next(starting))
        except StopIteration:
            break
        except Exception:
            yield from _finished(flights)
            raise
        if len(flights) >= depth:
            yield flights.popleft().finish()
    yield from _finished(flights)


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


def _finished(flights: deque[Started[_Results]]) -> Iterator[_Results]:
    while flights:
        yield flights.popleft().finish()


def _are_same(first: object, second: object) -> bool:
    """Whether they are the same tensors. A call that is repeated makes new ones."""
    ones: list[Any] = []
    others: list[Any] = []
    tree.flatten(first, ones)
    tree.flatten(second, others)
    return [*map(id, ones)] == [*map(id, others)]
