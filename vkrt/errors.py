"""Device faults. vkconv exports all of them but `PipelineError` and `ExitingError`."""

import copy
import threading


class Error(RuntimeError):
    """The base of every device fault."""


class NoDeviceError(Error):
    """There is no Vulkan loader, no usable device, or none by the name that was asked for."""


class OutOfMemoryError(Error):
    """The memory that a call needs cannot be had. The device stays usable."""


class DeviceLostError(Error):
    """The driver reset or lost the device, and with it every tensor that it held."""


class UnsupportedError(Error):
    """The request is valid, but this device or algorithm cannot carry it out."""


class PipelineError(UnsupportedError):
    """The driver would not build a shader with these constants."""


class ExitingError(Error):
    """Python is exiting, so the driver may not be entered any more."""


def raised_for(fault: Error) -> BaseException:
    """What to raise for a lasting fault. As Python exits, `SystemExit` ends a thread silently."""
    if (
        isinstance(fault, ExitingError)
        and threading.current_thread() is not threading.main_thread()
    ):
        return SystemExit()
    return copy.copy(fault)
