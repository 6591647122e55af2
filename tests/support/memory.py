"""Checking that device memory is freed with no help from the cycle collector."""

import contextlib
import gc


@contextlib.contextmanager
def freed_at_once(device, spare=0):
    """The block must end with as much memory in use as it began with, but for `spare` bytes."""

    def in_use():
        device.runtime.synchronize()
        return device.stats().bytes_in_use

    gc.collect()
    gc.disable()
    try:
        before = in_use()
        yield
        assert in_use() <= before + spare
    finally:
        gc.enable()
