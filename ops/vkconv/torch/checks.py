"""Checks of values that eager PyTorch makes, and that its own decompositions leave out."""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from vkconv.torch.internals import decomposition_table

aten = torch.ops.aten


def _require(condition: Tensor, message: str) -> None:
    """After the stage, the host reads one bool and raises a `RuntimeError` if it is false."""
    aten._assert_async.msg(condition.all(), message)  # noqa: SLF001 (PyTorch's name)


def _binary_cross_entropy(
    original: Callable[..., Tensor], x: Tensor, target: Tensor, *rest: object
) -> Tensor:
    for name, values in (("input", x), ("target", target)):
        _require((values >= 0) & (values <= 1), f"all elements of {name} should be between 0 and 1")
    return original(x, target, *rest)


def _max_unpool(
    original: Callable[..., Tensor], x: Tensor, indices: Tensor, size: Sequence[int], *rest: object
) -> Tensor:
    _require((indices >= 0) & (indices < math.prod(size)), "Found an invalid max index")
    return original(x, indices, size, *rest)


def _from_the_start(
    original: Callable[..., Tensor],
    x: Tensor,
    axis: int,
    indices: Tensor,
    source: Tensor,
    **options: object,
) -> Tensor:
    """These ops become `index_put`, which takes negative indices. `index_select` refuses them."""
    rest = [each.movedim(axis, 0).shape[1:] if each.dim() else () for each in (x, source)]
    if rest[0] != rest[1]:
        raise RuntimeError("source tensor shape must match self tensor shape, except on the axis")
    places = torch.arange(x.shape[axis] if x.dim() else 1, dtype=indices.dtype, device=x.device)
    return original(x, axis, places.index_select(0, indices).view(indices.shape), source, **options)


_CHECKED: dict[object, Callable[..., Tensor]] = {
    aten.binary_cross_entropy.default: _binary_cross_entropy,
    aten.max_unpool2d.default: _max_unpool,
    aten.max_unpool3d.default: _max_unpool,
    aten.index_add.default: _from_the_start,
    aten.index_copy.default: _from_the_start,
}
DECOMPOSITIONS = {op: functools.partial(f, decomposition_table[op]) for op, f in _CHECKED.items()}
