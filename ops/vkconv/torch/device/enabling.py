"""Adding the device to PyTorch. It takes the process's one place for an accelerator."""

import threading
from typing import Any

from vkconv.core import parsing
from vkconv.core.context import Device
from vkconv.torch import internals
from vkconv.torch.device import (
    autocast,
    cells,
    collectives,
    encoders,
    guard,
    kernels,
    pinning,
    recovery,
    storages,
    uncompiled,
    weight_files,
)
from vkconv.torch.device.module import DeviceModule, serve_generic_names
from vkconv.torch.device.state import State

_once = threading.Lock()
_enabled: list[Any] = []
"""The options, the state, and then the libraries, whose kernels last only while they do."""


def enable(
    device: int | str | Device | None = None, *, precision: str = "full", memory: int | None = None
) -> None:
    """From here on, `torch.device("vk")` exists. A later call without options does nothing."""
    chosen: Any = parsing.choice("enable", "precision", precision, ("full", "fast"))
    options = device, chosen, parsing.budget("enable", memory)
    with _once:
        if _enabled:
            if options not in (_enabled[0], (None, "full", None)):
                raise RuntimeError("enable: the device is enabled already, with other options")
            return
        state = State(*options)
        internals.allow_seeding(module := DeviceModule(state))
        internals.add_backend(cells.NAME, module, device_guard=guard.register())
        _enabled.extend([options, state, kernels.register(state), storages.register(state)])
        _enabled.extend([autocast.register(), pinning.register(), collectives.register(state)])
        serve_generic_names(module)
        uncompiled.register()
        weight_files.serve_safetensors()
        encoders.register()
        recovery.register(module)


def enabled_state() -> State:
    state: State = _enabled[1]
    return state
