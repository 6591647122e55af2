"""The process's devices: finding, choosing and sharing them, and stopping them at exit."""

import atexit
import logging
import operator
import os
import threading
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import vkrt
from vkconv.core import settings
from vkconv.core.cache import Cache
from vkrt import DeviceInfo, NoDeviceError
from vkrt.errors import ExitingError, raised_for
from vkrt.info import KINDS

log = logging.getLogger(__name__)

_MAX_PLANS = 4096
_FORKED = (
    "Vulkan cannot be used in a forked process once its parent has used it. "
    'Start workers with multiprocessing.get_context("spawn")'
)


class Device:
    """An open device. `vkconv.device()` returns it; threads may share it.

    Only the members that docs/api.md lists are public.
    """

    def __init__(self, runtime: vkrt.Runtime, switches: settings.Switches, cache_dir: Path) -> None:
        self.runtime = runtime
        self.switches = switches
        self.cache_dir = cache_dir
        self.plans: Cache[Any] = Cache(_MAX_PLANS)
        self.generation = 0  # Compiled functions plan again when it changes.

    @property
    def info(self) -> DeviceInfo:
        return self.runtime.info

    def synchronize(self) -> None:
        """Wait until all the work given to this device has finished."""
        self.runtime.synchronize()

    def stats(self) -> vkrt.Stats:
        """`dispatches`, `submits` and `pipelines` so far; `bytes_in_use` and `peak_bytes`."""
        return self.runtime.stats()

    def free_memory(self) -> int:
        """The bytes that tensors can still take, given what other programs use now."""
        return self.runtime.free_memory()

    def reset_peak(self) -> None:
        """Start `stats().peak_bytes` again from the bytes now in use."""
        self.runtime.reset_peak()

    def with_feature(self, feature: str, on: bool) -> "Device":
        """The same device under one other switch, for comparisons."""
        off = self.switches.disabled - {feature} if on else self.switches.disabled | {feature}
        return Device(self.runtime, replace(self.switches, disabled=off), self.cache_dir)

    def forget_plans(self) -> None:
        self.plans.clear()
        self.generation += 1

    def __repr__(self) -> str:
        return f"<vkconv.Device {self.info.index}: {self.info.name}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Device cannot be copied or pickled: call vkconv.device() instead")


class _Context:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.opened: dict[int, Device] = {}
        self.default: Device | None = None
        self._instance: vkrt.Instance | None = None
        self._forked = False
        self._is_exiting = False
        self._warned = False

    def instance(self) -> vkrt.Instance:
        with self.lock:
            if self._forked:
                raise vkrt.Error(_FORKED)
            if self._is_exiting:
                raise raised_for(ExitingError("no device can be opened while Python exits"))
            if self._instance is None:
                self._instance = vkrt.Instance(settings.validate())
            return self._instance

    def choose_default(self) -> DeviceInfo:
        """Warns once if that is a CPU driver which the user did not name, and a GPU was missed."""
        with self.lock:
            instance, named = self.instance(), settings.device()
            info = choose(instance.devices, named)
            if info.kind == "cpu" and named is None and not self._warned:
                self._warned = True
                if reason := instance.missed_gpu():
                    warnings.warn(
                        f"vkconv runs on the CPU, which is slow, although {reason}. "
                        f"To choose the CPU, set VKCONV_DEVICE={info.name.split()[0]}",
                        stacklevel=1,
                    )
            return info

    def open(self, index: int) -> Device:
        with self.lock:
            instance = self.instance()
            if index not in self.opened:
                switches, cache_dir = settings.switches(), settings.cache_dir()
                physical, info = instance.physical[index], instance.devices[index]
                has_queues = "queues" not in switches.disabled
                runtime = vkrt.Runtime(physical, info, cache_dir, transfer_queues=has_queues)
                self.opened[index] = Device(runtime, switches, cache_dir)
                log.debug("opened %s", runtime.info)
            return self.opened[index]

    def after_fork(self) -> None:
        """The driver's threads are gone in the child, so any call into it could hang."""
        self.lock = threading.RLock()
        self._forked = self._instance is not None
        self.default = None
        for opened in self.opened.values():
            opened.runtime.abandon(vkrt.Error(_FORKED))

    def at_exit(self) -> None:
        """A thread that is in the driver while the process ends would crash it."""
        with self.lock:
            self._is_exiting = True
            if not self._forked:
                for opened in self.opened.values():
                    opened.runtime.stop()


_context = _Context()
atexit.register(_context.at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_context.after_fork)


def devices() -> list[DeviceInfo]:
    """Every Vulkan device that vkconv can use. A GPU with several drivers is listed once."""
    return list(_context.instance().devices)


def default_info() -> DeviceInfo:
    """The default device, without opening it."""
    return _context.choose_default()


def device(which: int | str | Device | None = None) -> Device:
    """The device with this index, or with this text in its name.

    The default is `VKCONV_DEVICE` if that is set, else the first discrete GPU, else an integrated
    one, else a CPU driver.
    """
    if which is None:
        if _context.default is None:
            _context.default = _context.open(default_info().index)
        return _context.default
    if isinstance(which, Device):
        return which
    return _context.open(choose(devices(), which).index)


def choose(found: Sequence[DeviceInfo], which: int | str | None) -> DeviceInfo:
    """The best of the devices that `which` fits. Digits are an index if there is such an index."""
    if which is None:
        matches = list(found)
    elif isinstance(which, str):
        which = which.strip()
        matches = [info for info in found if which == str(info.index)]
        if not matches and not (which.isdigit() and len(which) < 3):
            matches = [info for info in found if which.casefold() in info.name.casefold()]
    elif hasattr(which, "__index__"):
        matches = [info for info in found if operator.index(which) == info.index]
    else:
        raise TypeError(f"device: expected an index or a part of a name, got {which!r}")
    if not matches:
        listed = ", ".join(f"{info.index}: {info.name}" for info in found)
        raise NoDeviceError(
            f"no device matches {which!r}. Give an index or a part of a name, in the call or in "
            f"VKCONV_DEVICE, from {listed}"
        )
    return min(matches, key=lambda info: KINDS.index(info.kind))
