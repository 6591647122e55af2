"""Tensors that carry more than Dynamo saw: a batch of gradients, or a tangent."""

from collections.abc import Sequence

import torch
from torch import _add_batch_dim, _remove_batch_dim
from torch._C import _vmapmode_decrement_nesting, _vmapmode_increment_nesting
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd import forward_ad

from vkconv.torch.saved import Pass


def have_tangents(arguments: Sequence[object]) -> bool:
    """Whether forward-mode differentiation is following one of them."""
    if forward_ad._current_level < 0:  # noqa: SLF001 (it has no public name)
        return False
    tensors = (each for each in arguments if isinstance(each, torch.Tensor))
    return any(forward_ad.unpack_dual(each).tangent is not None for each in tensors)


def for_each_sample(backward: Pass, arguments: list[object]) -> list[object]:
    """Run a backward pass once for each gradient of a batch, if it is given one.

    `is_grads_batched=True` does that, and with it `jacobian(..., vectorize=True)`.
    """
    if not any(map(_is_batched, arguments)):
        return backward(arguments)
    level = _vmapmode_decrement_nesting() + 1
    try:
        columns = [_unbatched(each, level) for each in arguments]
        count = max(map(len, columns))
        samples = ([own[at % len(own)] for own in columns] for at in range(count))
        found = zip(*[for_each_sample(backward, sample) for sample in samples], strict=True)
        return [None if g[0] is None else _add_batch_dim(torch.stack(g), 0, level) for g in found]
    finally:
        _vmapmode_increment_nesting()


def _is_batched(value: object) -> bool:
    return isinstance(value, torch.Tensor) and is_legacy_batchedtensor(value)


def _unbatched(value: object, level: int) -> Sequence[object]:
    """Its samples. What is not batched at this level has a single one."""
    return _remove_batch_dim(value, level, 1, 0).unbind() if _is_batched(value) else [value]
