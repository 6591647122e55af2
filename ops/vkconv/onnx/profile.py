"""The file that `enable_profiling` asks for, in Chrome's trace format. It times whole runs."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns, self._events = time.time_ns(), list[dict[str, object]]()
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        start = time.time_ns()
        yield
        event = {"cat": "Session", "name": "model_run", "ph": "X", "args": {}}
        where = {"pid": os.getpid(), "tid": threading.get_native_id()}
        when = {"ts": (start - self.start_ns) // 1000, "dur": (time.time_ns() - start) // 1000}
        self._events.append({**event, **where, **when})

    def write(self) -> str:
        Path(self._path).write_text(json.dumps(self._events), "utf-8")
        return self._path
