"""Timing that survives a noisy machine: the sides take turns, and each gets its median."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

from vkconv.core.context import Device

Timer: TypeAlias = Callable[[], float]
"""Runs something once, and returns the seconds that it took."""

_Key = TypeVar("_Key")
_SAMPLE_SECONDS = 2e-3  # Shorter work is repeated within a sample.
_MAX_REPEATS = 20
_SHORT_SECONDS = 0.2


def on_host(call: Callable[[], object]) -> Timer:
    """A timer that uses the wall clock. The call has to wait for its own result."""

    def once() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    def timer() -> float:
        # A short call is repeated: the first pays for the caches and threads of the side before.
        first = once()
        return once() if first < _SHORT_SECONDS else first

    call()
    return timer


def on_device(device: Device, record: Callable[[], object]) -> Timer:
    """A timer that uses the device's timestamps. Calls must write the same output, or they may
    overlap.
    """
    record()
    once = device.runtime.time(record)
    repeats = max(1, min(_MAX_REPEATS, int(_SAMPLE_SECONDS / max(once, 1e-6))))
    return lambda: device.runtime.time(lambda: [record() for _ in range(repeats)]) / repeats


def interleave(timers: Mapping[_Key, Timer], seconds: float, rounds: int = 3) -> dict[_Key, float]:
    """Run at least `rounds` rounds, and more until the time is up."""
    samples: dict[_Key, list[float]] = {key: [] for key in timers}
    deadline = time.monotonic() + seconds
    while timers and (rounds > 0 or time.monotonic() < deadline):
        rounds -= 1
        for key, timer in timers.items():
            samples[key].append(timer())
    return {key: statistics.median(times) for key, times in samples.items()}
