"""Arithmetic, comparisons, logic and activations."""

import functools

import torch

from vkconv.core.operands import operand
from vkconv.core.tensor import Tensor
from vkconv.functional import activations, arithmetic, elementwise, logic, transcendental
from vkconv.functional.operands import as_type
from vkconv.torch.operators.casts import checked_number, inferred_dtype, promoted
from vkconv.torch.registry import handles, result_dtype

_SAME_NAME = {
    activations: "sigmoid silu hardswish hardsigmoid mish gelu leaky_relu softplus",
    arithmetic: "abs reciprocal floor ceil round trunc",
    logic: "isnan isinf signbit logical_not logical_and logical_or logical_xor bitwise_not",
    transcendental: """
        sqrt rsqrt hypot exp exp2 expm1 log log2 log10 log1p erf
        sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
    """,
}
for _module, _names in _SAME_NAME.items():
    for _name in _names.split():
        handles(_name)(getattr(_module, _name))
handles("neg _neg_view")(arithmetic.negative)
handles("relu")(activations.typed_relu)
handles("elu")(activations.scaled_elu)
handles("sigmoid_backward")(activations.sigmoid_gradient)
handles("tanh_backward")(activations.tanh_gradient)
# Decomposed, it would tempt the partitioner to save a mask beside the activation.
handles("threshold_backward")(activations.threshold_gradient)


def function(name: str, *operands: Tensor | float) -> Tensor:
    """In the type that PyTorch inferred, which is not always NumPy's."""
    return elementwise.function(name, *operands, dtype=result_dtype())


def _in_common_type(name: str, a: Tensor | float, b: Tensor | float) -> Tensor:
    return function(name, *promoted(a, b))


def _swapped(name: str, a: Tensor | float, b: Tensor | float) -> Tensor:
    return function(name, *promoted(a, b)[::-1])


def _division(name: str, a: Tensor | float, b: Tensor | float) -> Tensor:
    a, b = (operand(x, name, "an operand") for x in promoted(a, b))
    arithmetic.check_divisor(a, b, RuntimeError, "ZeroDivisionError")
    return function(name, a, b)


for _handler, _name, _ops in (
    (function, "mul", "mul.Tensor mul.Scalar"),
    (function, "div", "div.Tensor div.Scalar"),
    (function, "muladd", "prims.fma"),
    (function, "copysign", "copysign.Tensor copysign.Scalar"),
    (function, "bit_and", "bitwise_and.Tensor bitwise_and.Scalar"),
    (function, "bit_or", "bitwise_or.Tensor bitwise_or.Scalar"),
    (function, "bit_xor", "bitwise_xor.Tensor bitwise_xor.Scalar"),
    (function, "prelu", "_prelu_kernel"),
    (function, "where", "where.self"),
    (_in_common_type, "pow", "pow.Tensor_Tensor pow.Scalar"),
    (_in_common_type, "max", "maximum clamp_min.Tensor"),
    (_in_common_type, "min", "minimum clamp_max.Tensor"),
    (_in_common_type, "equal", "eq.Tensor eq.Scalar"),
    (_in_common_type, "not_equal", "ne.Tensor ne.Scalar"),
    (_in_common_type, "less", "lt.Tensor lt.Scalar"),
    (_in_common_type, "less_equal", "le.Tensor le.Scalar"),
    (_swapped, "less", "gt.Tensor gt.Scalar"),
    (_swapped, "less_equal", "ge.Tensor ge.Scalar"),
    (_division, "fmod", "fmod.Tensor fmod.Scalar"),
    (_division, "mod", "remainder.Tensor remainder.Scalar"),
    (_division, "floor_divide", "floor_divide"),
):
    handles(_ops)(functools.partial(_handler, _name))
handles("fmax")(lambda a, b: elementwise.fmax(*promoted(a, b)))
handles("fmin")(lambda a, b: elementwise.fmin(*promoted(a, b)))


def _combined(name: str, a: Tensor | float, b: Tensor | float, alpha: float) -> Tensor:
    return function(name, a, arithmetic.scaled_term(b, alpha, result_dtype()))


handles("add.Tensor add.Scalar")(functools.partial(_combined, "add"))
handles("sub.Tensor sub.Scalar")(functools.partial(_combined, "sub"))


@handles("sign sgn")
def sign(x: Tensor) -> Tensor:
    y = function("sign", x)
    return elementwise.where(logic.isnan(x), 0.0, y) if x.dtype.kind == "f" else y


@handles("pow.Tensor_Scalar")
def power(x: Tensor, exponent: float) -> Tensor:
    """PyTorch takes ±0.5 as roots, which differ from powers at −0 and −∞."""
    torch.ones((), dtype=inferred_dtype(), device="cpu").pow(exponent)  # It may refuse the number.
    if abs(exponent) == 0.5:
        return transcendental.sqrt(x) if exponent > 0 else transcendental.rsqrt(x)
    return function("pow", x, exponent)


@handles("div.Tensor_mode div.Scalar_mode")
def divide(a: Tensor | float, b: Tensor | float, rounding_mode: str | None) -> Tensor:
    if rounding_mode == "floor":
        return _division("floor_divide", a, b)
    if result_dtype().kind != "f":
        return _division("quotient", a, b)
    return arithmetic.trunc(function("div", a, b)) if rounding_mode else function("div", a, b)


@handles("clamp clamp.Tensor hardtanh clamp_min")
def clamp(x: Tensor, low: Tensor | float | None, high: Tensor | float | None = None) -> Tensor:
    if isinstance(low, int | float) or isinstance(high, int | float):  # PyTorch may refuse them.
        torch.ones((), dtype=inferred_dtype(), device="cpu").clamp(low, high)
    return elementwise.clip(as_type(x, result_dtype()), low, high)


handles("clamp_max")(lambda x, high: clamp(x, None, high))


@handles("masked_fill.Scalar")
def masked_fill(x: Tensor, mask: Tensor, value: float) -> Tensor:
    """Decomposed into `where`, it would take a number that overflows float16."""
    return function("where", mask, checked_number(value), x)


@handles("hardshrink_backward softshrink_backward")
def shrink_backward(dy: Tensor, x: Tensor, bound: float) -> Tensor:
    return elementwise.where(abs(x) <= bound, 0, dy)
