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
            _forget_the_step(optimizer)
            raise

    register_optimizer_step_post_hook(end_step)
    wrap(torch.amp.GradScaler, "step")(_scaled_step)

    @wrap(*internals.patched("start_scaling"))
    def start_scaling(original: Callable[..., None], /, *args: Any) -> None:
        module.flush()  # No op before it can then cost the scale its value.
        original(*args)


def _forget_the_step(optimizer: torch.optim.Optimizer) -> None:
    """The device has undone its own part. That leaves a count on the CPU, and what was not made."""
    for x in (x for group in optimizer.param_groups for x in group["params"]):
        if x.grad is None or not is_ours(x.device):
            continue
        state = optimizer.state.get(x, {})
        if any(map(_is_lost, state.values())):
            del optimizer.state[x]
        elif isinstance(count := state.get("step"), torch.Tensor) and count.is_cpu:
            count -= 1
        if _is_lost(x.grad):
            x.grad = None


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
