"""Adding the device to PyTorch. It takes the process's one place for an accelerator."""

import threading
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from vkconv.core import parsing
from vkconv.core.context import Device
from vkconv.torch import internals
from vkconv.torch.device import cells, kernels
from vkconv.torch.device.module import DeviceModule
from vkconv.torch.device.state import State

_once = threading.Lock()
_enabled: list[Any] = []
"""The options, the state, and all that has to stay alive."""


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
        internals.add_backend(cells.NAME, module)
        _enabled.extend([options, state, *kernels.register(state)])
        register_optimizer_step_post_hook(lambda *arguments: getattr(torch, cells.NAME).flush())
