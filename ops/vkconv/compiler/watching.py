"""Letting the tuner see which problems a function has."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from vkconv.core.context import Device
    from vkconv.kernels.matmul.problem import Problem

Seen: TypeAlias = "list[tuple[Device, Problem]]"

watcher: ContextVar["Seen | None"] = ContextVar("watcher", default=None)


@contextlib.contextmanager
def watching() -> Iterator[Seen]:
    """Collect the problems whose config `auto` chooses, as this thread plans or runs them."""
    seen: Seen = []
    token = watcher.set(seen)
    try:
        yield seen
    finally:
        watcher.reset(token)
