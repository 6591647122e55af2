"""Calls that are restated before they are traced.

A float in arithmetic is *lifted*: it is no part of the call's signature, so that a learning rate
can change without a new plan.
"""

# ruff: noqa: SLF001 (ATen's names)

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from vkconv.torch import internals
from vkconv.torch.internals import OpOverload

aten = torch.ops.aten


class Lifted:
    """A number, which meets tensors of this type."""

    __slots__ = ("dtype", "value")

    def __init__(self, value: float, dtype: torch.dtype) -> None:
        self.value, self.dtype = value, dtype


def _adding(op: OpOverload, combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """For `addcmul` and `addcdiv`, which round only their result."""

    def form(a: Tensor, b: Tensor, c: Tensor, value: Tensor | float = 1) -> Tensor:
        if not isinstance(value, Tensor):
            return op(a, b, c, value=value)
        return (a.float() + combine(b.float() * value, c.float())).to(a.dtype)

    return form


def _summing(op: OpOverload) -> Callable[..., Tensor]:
    def form(a: Tensor, b: Tensor, alpha: Tensor | float = 1) -> Tensor:
        return op(a, b * alpha) if isinstance(alpha, Tensor) else op(a, b, alpha=alpha)

    return form


def _alike(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The meta device takes factors of different types, which no other does."""

    def form(*args: Any, **kwargs: Any) -> Tensor:
        if len({each.dtype for each in args if isinstance(each, Tensor)}) > 1:
            raise TypeError
        return op(*args, **kwargs)

    return form


def _product(x: Tensor, w: Tensor) -> Tensor:
    """A layer's weights come transposed. As `linear` they are packed without a copy."""
    return aten.linear.default(x, w.t()) if _is_transposed(x, w) else aten.mm.default(x, w)


def _added_product(bias: Tensor, x: Tensor, w: Tensor, **factors: float) -> Tensor:
    if _is_transposed(x, w) and bias.shape == w.shape[1:] and not factors:
        return aten.linear.default(x, w.t(), bias)
    return aten.addmm.default(bias, x, w, **factors)


def _is_transposed(x: Tensor, w: Tensor) -> bool:
    return bool(
        x.dim() == w.dim() == 2
        and x.numel() > 0
        and w.t().is_contiguous()
        and x.is_floating_point()
    )


def _layout_of(*tensors: Tensor) -> torch.memory_format:
    """The meta device does not know that convolutions and batch norms keep to this one."""
    layouts = map(internals.suggest_memory_format, tensors)
    return next((own for own in layouts if own != torch.contiguous_format), torch.contiguous_format)


def _convolution(x: Tensor, w: Tensor, *rest: Any) -> Tensor:
    return aten.convolution.default(x, w, *rest).contiguous(memory_format=_layout_of(x, w))


def _convolution_backward(dy: Tensor, x: Tensor, w: Tensor, *rest: Any) -> tuple[Any, ...]:
    *images, dbias = aten.convolution_backward.default(dy, x, w, *rest)
    layout = _layout_of(x, w)
    return *[None if y is None else y.contiguous(memory_format=layout) for y in images], dbias


def _norm(op: OpOverload, x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    y, *statistics = op(x, *rest)
    if op is _STORED_NORM:  # It saves none, though the meta device says so.
        statistics = [x.new_empty(0), x.new_empty(0)]
    return y.contiguous(memory_format=_layout_of(x)), *statistics


_STORED_NORM = aten._native_batch_norm_legit_no_training.default
_NORMS = aten._native_batch_norm_legit.no_stats, aten._native_batch_norm_legit_functional.default
_ADD, _SUB = _summing(aten.add.Tensor), _summing(aten.sub.Tensor)

_ARITHMETIC: dict[OpOverload, Callable[..., Tensor]] = {
    **dict.fromkeys([aten.add.Tensor, aten.add.Scalar], _ADD),
    **dict.fromkeys([aten.sub.Tensor, aten.sub.Scalar], _SUB),
    **dict.fromkeys([aten.mul.Tensor, aten.mul.Scalar], aten.mul.Tensor),
    **dict.fromkeys([aten.div.Tensor, aten.div.Scalar], aten.div.Tensor),
    **dict.fromkeys([aten.rsub.Tensor, aten.rsub.Scalar], lambda a, b, alpha=1: _SUB(b, a, alpha)),
    aten.addcmul.default: _adding(aten.addcmul.default, torch.mul),
    aten.addcdiv.default: _adding(aten.addcdiv.default, torch.div),
}

FORMS: Mapping[OpOverload, Callable[..., Any]] = {
    **_ARITHMETIC,
    **{op: functools.partial(_norm, op) for op in (_STORED_NORM, *_NORMS)},
    aten.convolution.default: _alike(_convolution),
    aten.convolution_backward.default: _convolution_backward,
    aten.mm.default: _alike(_product),
    aten.addmm.default: _alike(_added_product),
    **{op: _alike(op) for op in (aten.bmm.default, aten.baddbmm.default)},
}

LIFTING = frozenset(_ARITHMETIC)
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def lifted(
    args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """For an op of `LIFTING`. Only a call whose tensors are all floats of one type has any."""
    tensors = [each for each in args if isinstance(each, Tensor)]
    dtype = tensors[0].dtype
    has_number = len(tensors) < len(args)
    if dtype not in _FLOATS or has_number == bool(kwargs) or any(x.dtype != dtype for x in tensors):
        return args, kwargs

    def lift(value: Any) -> Any:
        return Lifted(value, dtype) if type(value) in (int, float) else value

    return [*map(lift, args)], {name: lift(value) for name, value in kwargs.items()}
