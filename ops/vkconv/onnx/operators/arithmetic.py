"""Elementwise arithmetic and activations."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from vkconv.core.tensor import Tensor
from vkconv.functional import elementwise as ops
from vkconv.ir.elementwise import call
from vkconv.onnx.operands import typed
from vkconv.onnx.registry import operator
from vkrt import UnsupportedError

POINTWISE: dict[str, Any] = {"runs": "both", "never_shrinks": True}


def either(function: str, *values: Any) -> Any:
    return ops.function(function, *values, dtype=values[0].dtype)


def _unary(function: str) -> Callable[..., Any]:
    return lambda X: either(function, X)


def _variadic(function: str) -> Callable[..., Any]:
    return lambda *inputs: functools.reduce(functools.partial(either, function), inputs)


def _on_device(function: str) -> Callable[..., Any]:
    return lambda X: ops.function(function, X, dtype=X.dtype)


_add = _variadic("add")
operator("Add", "Sum", **POINTWISE)(_add)
for _name in ("Sub", "Mul", "Max", "Min"):
    operator(_name, **POINTWISE)(_variadic(_name.lower()))
for _name in (
    *("Abs", "Sign", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Log", "Log1p", "Expm1"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"),
):
    operator(_name, **POINTWISE)(_unary(_name.lower()))
for _name in ("Sigmoid", "Tanh", "HardSwish", "Softplus", "Erf"):
    operator(_name)(_on_device(_name.lower()))


@operator("Div", **POINTWISE)
def div(A: Any, B: Any) -> Any:
    if A.dtype.kind == "f":
        return either("div", A, B)
    return either("quotient", A, B)  # Toward zero.


@operator("Mod", **POINTWISE)
def mod(A: Any, B: Any, *, fmod: int = 0) -> Any:
    return either("fmod", A, B) if fmod else either("mod", A, B)


@operator("Pow", **POINTWISE)
def pow_(X: Any, Y: Any) -> Any:
    if X.dtype.kind != "f" and (y := Y.host) is not None and (y == abs(y) // 1).all():
        Y = typed(y, np.int64)  # That keeps it exact.
    return ops.function("pow", X, Y, dtype=X.dtype)


@operator("Neg", **POINTWISE)
def neg(X: Any) -> Any:
    return -X


@operator("Reciprocal", **POINTWISE)
def reciprocal(X: Any) -> Any:
    return 1 / X


@operator("Mean")
def mean(*data: Any) -> Tensor:
    return ops.function("div", _add(*data), len(data))


@operator("Clip", **POINTWISE)
def clip(input: Any, min: Any = None, max: Any = None) -> Any:
    return ops.clip(input, min, max)


@operator("Relu")
def relu(X: Any) -> Tensor:
    return ops.relu(X) if X.dtype.kind == "f" else ops.maximum(X, 0)


@operator("LeakyRelu")
def leaky_relu(X: Any, *, alpha: float = 0.01) -> Tensor:
    return ops.leaky_relu(X, alpha)


@operator("PRelu")
def prelu(X: Any, slope: Any) -> Tensor:
    if X.dtype.kind != "f":
        return ops.where(X < 0, X * slope, X)
    return ops.function("prelu", X, slope)


@operator("HardSigmoid")
def hard_sigmoid(X: Any, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ops.with_numbers("hardsigmoid", X, alpha, beta)


@operator("Elu")
def elu(X: Any, *, alpha: float = 1.0) -> Tensor:
    return ops.with_numbers("elu", X, alpha)


@operator("Selu")
def selu(X: Any, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return ops.function("mul", elu(X, alpha=alpha), gamma)


@operator("Celu")
def celu(X: Any, *, alpha: float = 1.0) -> Tensor:
    if not alpha > 0:
        raise UnsupportedError(f"alpha must be above 0, got {alpha}")
    return ops.function("mul", elu(ops.function("div", X, alpha)), alpha)


@operator("Softsign")
def softsign(input: Any) -> Tensor:
    return ops.evaluate("softsign", call("div", "a", call("add", call("abs", "a"), 1.0)), input)


@operator("Mish")
def mish(X: Any) -> Tensor:
    return ops.evaluate("mish", call("mul", "a", call("tanh", call("softplus", "a"))), X)


@operator("Swish")
def swish(X: Any, *, alpha: float = 1.0) -> Tensor:
    return ops.function("mul", X, ops.sigmoid(X if alpha == 1 else ops.function("mul", X, alpha)))


@operator("Gelu", choices={"approximate": ("none", "tanh")})
def gelu(X: Any, *, approximate: str = "none") -> Tensor:
    return ops.gelu(X, approximate)
