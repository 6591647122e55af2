"""Elementwise arithmetic and activations."""

import functools
from collections.abc import Callable

import numpy as np

from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.functional import activations, arithmetic, elementwise, transcendental
from vkconv.functional.operands import as_type
from vkconv.ir.chain import call
from vkconv.onnx.registry import operator

pointwise = functools.partial(operator, never_shrinks=True)


def _unary(op: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda X: as_type(op(X), X.dtype)


def _variadic(op: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: functools.reduce(op, inputs)


pointwise("Add", "Sum")(_variadic(arithmetic.add))
pointwise("Sub")(_variadic(arithmetic.subtract))
pointwise("Mul")(_variadic(arithmetic.multiply))
pointwise("Max")(_variadic(elementwise.maximum))
pointwise("Min")(_variadic(elementwise.minimum))
pointwise("Neg")(_unary(arithmetic.negative))
for _name in ("Abs", "Sign", "Floor", "Ceil", "Round", "Reciprocal"):
    pointwise(_name)(_unary(getattr(arithmetic, _name.lower())))
for _name in (
    *("Sqrt", "Exp", "Log", "Log1p", "Expm1", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan"),
    *("Sinh", "Cosh", "Asinh", "Acosh", "Atanh"),
):
    pointwise(_name)(_unary(getattr(transcendental, _name.lower())))
for _name in ("Tanh", "Erf"):
    operator(_name)(_unary(getattr(transcendental, _name.lower())))
for _name in ("Sigmoid", "HardSwish", "Softplus", "Softsign", "Mish"):
    operator(_name)(_unary(getattr(activations, _name.lower())))
operator("Relu")(activations.typed_relu)


@pointwise("Div")
def div(A: Tensor, B: Tensor) -> Tensor:
    arithmetic.check_divisor(A, B, ZeroDivisionError, "Integer division by zero")
    return A / B if A.dtype.kind == "f" else elementwise.function("quotient", A, B)


@pointwise("vkconv.Slope")
def slope(y: Tensor, x: Tensor) -> Tensor:
    """y / x, or 0 at the origin: see `angles.py`."""
    at_origin = call("mul", call("equal", "a", 0.0), call("equal", "b", 0.0))
    return elementwise.evaluate("div", call("where", at_origin, 0.0, call("div", "a", "b")), y, x)


@pointwise("Mod")
def mod(A: Tensor, B: Tensor, *, fmod: int = 0) -> Tensor:
    arithmetic.check_divisor(A, B, ZeroDivisionError, "Integer modulo by zero")
    return arithmetic.fmod(A, B) if fmod else A % B


@pointwise("Pow")
def pow_(X: Tensor, Y: Tensor) -> Tensor:
    if X.dtype.kind != "f" and (y := Y.host) is not None and (y == abs(y) // 1).all():
        Y = constant(y, np.int64)  # That keeps it exact.
    return elementwise.function("pow", X, Y, dtype=X.dtype)


@operator("Mean")
def mean(*data: Tensor) -> Tensor:
    return functools.reduce(arithmetic.add, data) / len(data)


@pointwise("Clip")
def clip(
    input: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    """A bound that is left out is the type's largest number, so no infinity passes."""
    if input.dtype.kind == "f":
        largest = float(np.finfo(input.dtype).max)
        min, max = -largest if min is None else min, largest if max is None else max
    return elementwise.clip(input, min, max)


@operator("LeakyRelu")
def leaky_relu(X: Tensor, *, alpha: float = 0.01) -> Tensor:
    return activations.leaky_relu(X, alpha)


@operator("PRelu")
def prelu(X: Tensor, slope: Tensor) -> Tensor:
    if X.dtype.kind != "f":
        return elementwise.where(X < 0, X * slope, X)
    return elementwise.function("prelu", X, slope)


@operator("HardSigmoid")
def hard_sigmoid(X: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return elementwise.with_numbers("hardsigmoid", X, alpha, beta)


@operator("Elu")
def elu(X: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.elu(X, alpha)


@operator("Selu")
def selu(X: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return activations.scaled_elu(X, alpha, gamma)


@operator("Celu")
def celu(X: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.celu(X, alpha)


@operator("Swish")
def swish(X: Tensor, *, alpha: float = 1.0) -> Tensor:
    return X * activations.sigmoid(X if alpha == 1 else X * alpha)


@operator("Gelu", choices={"approximate": ("none", "tanh")})
def gelu(X: Tensor, *, approximate: str = "none") -> Tensor:
    return activations.gelu(X, approximate)
