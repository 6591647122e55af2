"""Streams and events. All work is in one order, so nothing has to wait for another stream."""

import time
from typing import Any, Self

import torch

from vkconv.torch.device.cells import NAME

_Stream: Any = torch.Stream
_Event: Any = torch.Event


def _finish() -> None:
    getattr(torch, NAME).synchronize()


class DeviceStream(_Stream):  # type: ignore[misc]
    def __new__(cls, device: object = None, priority: int = 0) -> Self:
        stream: Self = super().__new__(cls, NAME)
        return stream

    def synchronize(self) -> None:
        _finish()

    def query(self) -> bool:
        """It waits, since work that is only recorded would never end."""
        _finish()
        return True

    def record_event(self, event: "DeviceEvent | None" = None) -> "DeviceEvent":
        event = event or DeviceEvent()
        event.record()
        return event

    def wait_event(self, event: object) -> None:
        pass

    def wait_stream(self, stream: object) -> None:
        pass


class DeviceEvent(_Event):  # type: ignore[misc]
    """One that is timed waits for the work before it, and then reads the host's clock."""

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        event: Self = super().__new__(cls, NAME)
        return event

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self.is_timed = enable_timing
        self.seconds: float | None = None

    def record(self, stream: object = None) -> None:
        if self.is_timed:
            _finish()
            self.seconds = time.perf_counter()

    def elapsed_time(self, end_event: "DeviceEvent") -> float:
        """In milliseconds."""
        if self.seconds is None or end_event.seconds is None:
            raise RuntimeError("both events must be made with enable_timing=True, and be recorded")
        return 1000 * (end_event.seconds - self.seconds)

    def synchronize(self) -> None:
        if not self.is_timed:
            _finish()

    def query(self) -> bool:
        self.synchronize()
        return True

    def wait(self, stream: object = None) -> None:
        pass
