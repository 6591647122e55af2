"""The ops of optimizers with `fused=True`. Each parameter's update is one step of the record."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from vkconv.torch.device import on_cpu
from vkconv.torch.device.composites import KERNELS
from vkconv.torch.device.forms import Lifted
from vkconv.torch.device.state import State
from vkconv.torch.internals import OpOverload

aten = torch.ops.aten

_Rule = Callable[..., list[Tensor]]
"""From a parameter, its gradient and its state, all in float32, to the new parameter and state."""


def _adam_rule(
    p: Tensor, g: Tensor, own: list[Tensor], numbers: list[Tensor], decays: str | None
) -> list[Tensor]:
    (mean, square, *peak, step), (lr, decay, eps, rest1, rest2, log1, log2) = own, numbers
    if decays == "parameter":
        p = p - lr * decay * p
    elif decays:
        g = g + decay * p
    mean, square = mean + rest1 * (g - mean), square + rest2 * (g * g - square)
    peak = [torch.maximum(each, square) for each in peak]
    spread = (peak[0] if peak else square).sqrt() / (-(step * log2).expm1()).sqrt() + eps
    return [p + lr / (step * log1).expm1() * mean / spread, mean, square, *peak]


def _sgd_rule(
    p: Tensor, g: Tensor, own: list[Tensor], numbers: list[Tensor], options: tuple[bool, ...]
) -> list[Tensor]:
    (lr, decay, momentum, share), (decays, is_first, is_nesterov) = numbers, options
    g = g + decay * p if decays else g
    if not own:
        return [p - lr * g]
    speed = g if is_first else momentum * own[0] + share * g
    return [p - lr * (g + momentum * speed if is_nesterov else speed), speed]


def _updated(
    rule: _Rule,
    tensors: list[Tensor],
    numbers: list[Tensor],
    options: object,
    maximizes: bool,
    scale: Tensor | None,
    found_inf: Tensor | None,
) -> list[Tensor]:
    """The new values of the parameter and its state, and last those of a scaled gradient."""
    p, g, *own = (each.float() for each in tensors)
    unscaled = g if scale is None else g / scale.reshape(())
    new = rule(p, -unscaled if maximizes else unscaled, own, numbers, options)
    pairs = [*zip(new, (tensors[0], *tensors[2:]), strict=False)]
    pairs += [] if scale is None else [(unscaled, tensors[1])]
    if found_inf is not None:
        pairs = [(torch.where(found_inf.reshape(()) == 1, old, y), old) for y, old in pairs]
    return [y.to(old.dtype) for y, old in pairs]


def _step(
    op: OpOverload,
    state: State,
    lists: Sequence[Sequence[Tensor]],
    named: dict[str, Any],
    rule: _Rule,
    numbers: list[Any],
    options: object,
) -> None:
    lifted = [n.reshape(()) if torch.is_tensor(n) else Lifted(n, torch.float32) for n in numbers]
    scale = named.get("grad_scale")
    rest = lifted, options, named["maximize"], scale, named.get("found_inf")
    groups = [*zip(*filter(None, lists), strict=True)]
    calls = [state.bound(_updated, (rule, group, *rest), {}) for group in groups]
    if any(call.recipe.refusal is not None for call in calls):
        on_cpu.run(state, op, lists, named, "these arguments")
        return
    state.numbers_vary = True
    try:
        for (p, g, *own), call in zip(groups, calls, strict=True):
            first, results = state.add(call), call.recipe.results
            targets = [p, *own][: len(results) - (scale is not None)] + [g] * (scale is not None)
            for at, (target, (result, _)) in enumerate(zip(targets, results, strict=True)):
                state.assign(target, first + at, result)
    finally:
        state.numbers_vary = False


def _adam(op: OpOverload, state: State, /, *lists: Sequence[Tensor], **named: Any) -> None:
    betas, decay = (named["beta1"], named["beta2"]), named["weight_decay"]
    numbers = [named["lr"], decay, named["eps"], *[1 - beta for beta in betas]]
    numbers += [math.log(beta) if beta else -math.inf for beta in betas]
    decays = "parameter" if op.overloadpacket is aten._fused_adamw_ else "gradient"
    _step(op, state, lists, named, _adam_rule, numbers, decays if decay else None)


def _sgd(op: OpOverload, state: State, /, *lists: Sequence[Tensor], **named: Any) -> None:
    numbers = [named["lr"], named["weight_decay"], named["momentum"], 1 - named["dampening"]]
    options = bool(named["weight_decay"]), named["is_first_step"], named["nesterov"]
    _step(op, state, lists, named, _sgd_rule, numbers, options)


for _packet, _kernel in (
    (aten._fused_adam_, _adam),
    (aten._fused_adamw_, _adam),
    (aten._fused_sgd_, _sgd),
):
    for _op in (_packet.default, _packet.tensor_lr):
        KERNELS[_op] = functools.partial(_kernel, _op)
