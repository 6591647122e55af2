"""Calls that are restated before they are traced.

A number in arithmetic, a comparison or a fill is *lifted*: it is no part of the call's signature,
so that a learning rate or a step count can change without a new plan.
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
    """A number, which meets tensors of this type. Handlers get a Python number or a float32."""

    __slots__ = ("dtype", "is_converted", "value")

    def __init__(self, value: float, dtype: torch.dtype, is_converted: bool = False) -> None:
        """With `is_converted` they get a tensor of the type."""
        self.value, self.dtype, self.is_converted = value, dtype, is_converted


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


def _lerp(a: Tensor, b: Tensor, weight: Tensor | float) -> Tensor:
    return a + (b - a) * weight if isinstance(weight, Tensor) else aten.lerp.Scalar(a, b, weight)


def _comparing(relation: Any, x: Tensor, number: Tensor | float) -> Tensor:
    return (relation.Tensor if isinstance(number, Tensor) else relation.Scalar)(x, number)


def _filling(op: OpOverload, *args: Any, **options: Any) -> Tensor:
    if not isinstance(value := args[-1], Tensor):
        return op(*args, **options)
    typed = options and options | {"dtype": value.dtype}
    return aten.fill.Tensor(op(*args[:-1], 0, **typed), value)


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

_WHOLE = {getattr(aten, name).Tensor for name in ("add", "sub", "mul")}
_RELATIONS = [getattr(aten, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")]
_FILLS = aten.full.default, aten.full_like.default, aten.new_full.default, aten.fill.Scalar

_ENDING_IN_A_NUMBER: dict[OpOverload, Callable[..., Tensor]] = {
    aten.lerp.Scalar: _lerp,
    **{relation.Scalar: functools.partial(_comparing, relation) for relation in _RELATIONS},
    **{op: functools.partial(_filling, op) for op in _FILLS},
}

FORMS: Mapping[OpOverload, Callable[..., Any]] = {
    **_ARITHMETIC,
    **_ENDING_IN_A_NUMBER,
    **{op: functools.partial(_norm, op) for op in (_STORED_NORM, *_NORMS)},
    aten.convolution.default: _alike(_convolution),
    aten.convolution_backward.default: _convolution_backward,
    aten.mm.default: _alike(_product),
    aten.addmm.default: _alike(_added_product),
    **{op: _alike(op) for op in (aten.bmm.default, aten.baddbmm.default)},
}

LIFTING = frozenset([*_ARITHMETIC, *_ENDING_IN_A_NUMBER])
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_EXACT = 1 << 24  # Up to here, float32 has every integer.


def lifted(
    op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """For an op of `LIFTING`. In arithmetic, the tensors must all have one type."""
    if op not in _ARITHMETIC:
        return _with_the_last_lifted(op, args, kwargs.get("dtype")), kwargs
    tensors = [each for each in args if isinstance(each, Tensor)]
    dtype = tensors[0].dtype
    has_number = len(tensors) < len(args)
    if has_number == bool(kwargs) or any(x.dtype != dtype for x in tensors):
        return args, kwargs
    if dtype not in _FLOATS:
        return _with_the_last_lifted(op, args, dtype) if op in _WHOLE else args, kwargs

    def lift(value: Any) -> Any:
        return Lifted(value, dtype) if type(value) in (int, float) else value

    return [*map(lift, args)], {name: lift(value) for name, value in kwargs.items()}


def _with_the_last_lifted(op: OpOverload, args: Sequence[Any], dtype: Any) -> Sequence[Any]:
    """Only if PyTorch would convert it to the type, and float32 on the way changes nothing."""
    *others, number = args
    if type(number) not in (int, float) or number in (0, 1) or not abs(number) <= _EXACT:
        return args
    if op is aten.full.default:
        dtype = dtype or (torch.int64 if type(number) is int else torch.get_default_dtype())
    dtype = dtype or others[0].dtype
    if op is aten.lerp.Scalar:  # From a half on, PyTorch starts at the other end.
        is_plain = dtype == others[1].dtype == torch.float32 and abs(number) < 0.5
        return (*others, Lifted(number, dtype)) if is_plain else args
    if dtype == torch.float32 or (dtype in (torch.int64, torch.int32) and type(number) is int):
        return *others, Lifted(number, dtype, is_converted=True)
    return args
