"""Building pipelines on all cores. Drivers compile outside the GIL."""

import contextlib
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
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
    pipelines, left = device.runtime.pipelines, deque(items)

    def work(most_pipelines: float = math.inf) -> None:
        while left and len(pipelines) < most_pipelines:
            with contextlib.suppress(Exception):  # Another thread may have taken the last one, too.
                build(left.popleft())
                status.advance()

    work(len(pipelines) + 2)  # Threads pay only if there are pipelines to compile.
    # `concurrent.futures` cannot be imported by a thread that has outlived the main one.
    threads = [threading.Thread(target=work) for _ in range(min(os.cpu_count() or 1, len(left)))]
    try:
        with contextlib.suppress(RuntimeError):  # No thread starts once Python is ending.
            for thread in threads:
                thread.start()
        yield
        work()
    finally:
        left.clear()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
