"""The device guard, which C++ asks for the device's type.

It also asks while it unwinds from an exception in a backward hook. That exception is then still
pending in Python, so the call would fail, and that would abort the process. So the guard takes the
exception, and it is raised again when the backward pass has ended.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from vkconv.torch import internals
from vkconv.torch.device.patching import wrap

_TYPE = internals.DeviceType.PrivateUse1
_raise_if_pending = ctypes.pythonapi.PyErr_Occurred  # ctypes raises it after any such call.
_taken: list[BaseException] = []


class RescuingGuard(internals.DeviceGuard):  # type: ignore[misc]
    def type_(self) -> object:
        try:
            _raise_if_pending()
        except BaseException as error:
            _taken.append(error)
        return _TYPE


def register() -> RescuingGuard:
    wrap(*internals.patched("run_backward"))(_run_backward)
    return RescuingGuard()


def _run_backward(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except RuntimeError as error:
        if "device_ready_queues_" in str(error):  # Autograd counts the devices only once.
            raise RuntimeError("call vkconv.torch.enable() before any backward pass") from error
        raise
    except SystemError:  # The engine has failed, and has found no exception.
        if not _taken:
            raise
    raise _taken.pop()
