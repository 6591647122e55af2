"""Building pipelines on all cores. Drivers compile outside the GIL."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from vkconv.core import waiting
from vkconv.core.context import Device

_Item = TypeVar("_Item")


@contextlib.contextmanager
def meanwhile(
    device: Device, build: Callable[[_Item], object], items: Collection[_Item]
) -> Iterator[None]:
    """Build these while the block runs. The caller sees any error when it asks for them again."""
    status = waiting.current()
    status.begin("building pipelines", len(items))

    def do(item: _Item) -> None:
        with contextlib.suppress(Exception):
            build(item)
        status.advance()

    # Threads pay only if there are pipelines to compile, which the first two show.
    pipelines, left = device.runtime.pipelines, iter(items)
    enough = len(pipelines) + 2
    while len(pipelines) < enough and (item := next(left, None)) is not None:
        do(item)
    threads = ThreadPoolExecutor(os.cpu_count())
    try:
        with contextlib.suppress(RuntimeError):  # No thread starts once Python is ending.
            threads.map(do, left)
        yield
        threads.shutdown()
    finally:
        threads.shutdown(cancel_futures=True)
