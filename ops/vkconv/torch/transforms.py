"""Differentiation that Dynamo did not see: in batches, in forward mode, or of second order."""

from collections.abc import Sequence

import torch
from torch.autograd import forward_ad

from vkconv.torch import internals
from vkconv.torch.saved import OnDevice, Pass


def have_tangents(arguments: Sequence[object]) -> bool:
    """Whether forward-mode differentiation is following one of them."""
    if not internals.is_in_forward_mode():
        return False
    tensors = (each for each in arguments if isinstance(each, torch.Tensor))
    return any(forward_ad.unpack_dual(each).tangent is not None for each in tensors)


def for_each_sample(backward: Pass, arguments: list[object]) -> list[object]:
    """Run a backward pass once for each gradient of a batch, if it is given one.

    `is_grads_batched=True` does that, and with it `jacobian(..., vectorize=True)`.
    """
    if not any(map(_is_batched, arguments)):
        return backward(arguments)
    level = internals.leave_batch() + 1
    try:
        columns = [_unbatched(each, level) for each in arguments]
        count = max(map(len, columns))
        samples = ([own[at % len(own)] for own in columns] for at in range(count))
        found = zip(*[for_each_sample(backward, sample) for sample in samples], strict=True)
        return [
            None if g[0] is None else internals.add_batch_dim(torch.stack(g), 0, level)
            for g in found
        ]
    finally:
        internals.enter_batch()


def refusing_second_order(forward: Pass) -> Pass:
    """PyTorch refuses a gradient of a gradient only if it leads back to the inputs through a saved
    tensor. Otherwise it gives zeros. So one saved tensor is made to depend on all inputs.
    """

    def run(arguments: list[object]) -> list[object]:
        inputs = [each for each in arguments if getattr(each, "requires_grad", False)]
        results = forward(arguments)
        on_device = [each for each in results if isinstance(each, OnDevice)]
        saved = [each for each in on_device if each.is_floating_point() or each.is_complex()]
        if saved:
            with torch.enable_grad():
                _Dependence.apply(saved, *inputs)
        return results

    return run


class _Dependence(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: object, saved: list[OnDevice], *inputs: torch.Tensor) -> OnDevice:
        return saved[0]


def _is_batched(value: object) -> bool:
    return isinstance(value, torch.Tensor) and internals.is_batched(value)


def _unbatched(value: object, level: int) -> Sequence[object]:
    """Its samples. What is not batched at this level has a single one."""
    return (
        internals.remove_batch_dim(value, level, 1, 0).unbind() if _is_batched(value) else [value]
    )
