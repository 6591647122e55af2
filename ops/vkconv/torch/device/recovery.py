"""Ending an optimizer's step, and letting a training loop go on after an error.

On CUDA, a batch that is too large fails before the optimizer and `GradScaler` see it. Here they
have already begun, so they must forget it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from vkconv.torch import internals
from vkconv.torch.device.cells import cell_of
from vkconv.torch.device.module import DeviceModule
from vkconv.torch.device.patching import is_ours, wrap


def register(module: DeviceModule) -> None:
    def end_step(optimizer: torch.optim.Optimizer, *arguments: object) -> None:
        try:
            module.flush()
        except Exception:
            _drop_what_was_not_made(optimizer)
            raise

    register_optimizer_step_post_hook(end_step)
    wrap(torch.amp.GradScaler, "step")(_scaled_step)

    @wrap(*internals.patched("start_scaling"))
    def start_scaling(original: Callable[..., None], /, *args: Any) -> None:
        module.flush()  # No op before it can then cost the scale its value.
        original(*args)


def _drop_what_was_not_made(optimizer: torch.optim.Optimizer) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if any(map(_is_lost, optimizer.state.get(parameter, {}).values())):
                del optimizer.state[parameter]
            if _is_lost(parameter.grad):
                parameter.grad = None


def _is_lost(x: object) -> bool:
    return isinstance(x, torch.Tensor) and is_ours(x.device) and cell_of(x).fault is not None


def _scaled_step(
    original: Callable[..., Any], scaler: torch.amp.GradScaler, /, *args: Any, **kwargs: Any
) -> Any:
    try:
        return original(scaler, *args, **kwargs)
    except (torch.OutOfMemoryError, IndexError):
        internals.forget_unscaling(scaler)
        raise
