"""Which threads may be in a device's driver, and how they are kept out at the end.

Each lock is taken by its own `with`, which is atomic. One written in Python could be interrupted
halfway.
"""

import copy
import functools
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar

from vkrt.errors import DeviceLostError, Error, raised_for


class Gate:
    def __init__(self, fault: Error | None = None) -> None:
        self.fault = fault
        """Once it is set, every use of the device raises it."""
        self.lock = threading.RLock()
        """The device's lock. It guards the queues and the pools."""
        self.passes = defaultdict[int, threading.RLock](threading.RLock)
        """A lock for each thread, which it holds while it waits for the device or copies."""

    def shut(self, fault: Error) -> None:
        """Keep all threads out, and wait for those that are inside without the device's lock."""
        self.fault = fault
        for held in list(self.passes.values()):
            with held:
                pass


class Gated(Protocol):
    gate: Gate


_Owner = TypeVar("_Owner", bound=Gated)
_P = ParamSpec("_P")
_T = TypeVar("_T")
_Method: TypeAlias = Callable[Concatenate[_Owner, _P], _T]


def locked(method: _Method[_Owner, _P, _T]) -> _Method[_Owner, _P, _T]:
    """Run a method under the device's lock."""
    return _behind_gate(method, is_exclusive=True)


def unlocked(method: _Method[_Owner, _P, _T]) -> _Method[_Owner, _P, _T]:
    """Run a method beside other threads. The device is not closed before it has returned."""
    return _behind_gate(method, is_exclusive=False)


def _behind_gate(method: _Method[_Owner, _P, _T], is_exclusive: bool) -> _Method[_Owner, _P, _T]:
    @functools.wraps(method)
    def gated(self: _Owner, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        gate = self.gate
        with gate.lock if is_exclusive else gate.passes[threading.get_ident()]:
            if gate.fault is not None:
                raise raised_for(gate.fault)
            try:
                return method(self, *args, **kwargs)
            except DeviceLostError as error:
                gate.fault = copy.copy(error)
                raise

    return gated
