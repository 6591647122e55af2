"""Arithmetic, comparisons, logic and activations."""

import functools
import math
from typing import Any

import torch

from vkconv.core.dtypes import BOOL
from vkconv.core.tensor import Tensor
from vkconv.functional import elementwise
from vkconv.ir.elementwise import Formula, call
from vkconv.torch.operands import as_type
from vkconv.torch.registry import current, handles, result_dtype
from vkconv.torch.types import device_dtype

_SAME_NAME = """
    abs sqrt exp log erf log1p expm1 sin cos tan asin acos atan sinh cosh asinh acosh atanh
    sigmoid tanh silu hardswish
"""
_BINARY = {
    "mul": "mul.Tensor mul.Scalar",
    "div": "div.Tensor div.Scalar",
    "pow": "pow.Tensor_Tensor pow.Scalar",
    "bit_and": "bitwise_and.Tensor bitwise_and.Scalar",
    "bit_or": "bitwise_or.Tensor bitwise_or.Scalar",
    "bit_xor": "bitwise_xor.Tensor bitwise_xor.Scalar",
    "leaky_relu": "leaky_relu",
    "prelu": "_prelu_kernel",
    "where": "where.self",
}
_IN_COMMON_TYPE = {
    "max": "maximum clamp_min clamp_min.Tensor",
    "min": "minimum clamp_max clamp_max.Tensor",
    "fmod": "fmod.Tensor fmod.Scalar",
    "mod": "remainder.Tensor remainder.Scalar",
}
_NARROW = (torch.uint8, torch.int8, torch.int32, torch.float16, torch.bfloat16)


def _logarithm(base: float) -> Formula:
    """A power of the base gives a whole number, which a floor can rely on."""
    near = call("mul", call("log", "a"), 1 / math.log(base))
    whole = call("round", near)
    return call("where", call("equal", call("pow", base, whole), "a"), whole, near)


_FORMULAS = {
    "reciprocal": call("div", 1.0, "a"),
    "rsqrt": call("div", 1.0, call("sqrt", "a")),
    "log2": _logarithm(2.0),
    "log10": _logarithm(10.0),
    "exp2": call("pow", 2.0, "a"),
    "hardsigmoid": call("hardsigmoid", "a", 1 / 6, 0.5),
    "mish": call("mul", "a", call("tanh", call("softplus", "a"))),
    "prims.fma": call("muladd", "a", "b", "c"),
    "sigmoid_backward": call("mul", "a", call("mul", "b", call("sub", 1.0, "b"))),
    "tanh_backward": call("mul", "a", call("sub", 1.0, call("mul", "b", "b"))),
}


def function(name: str, *operands: Any) -> Tensor:
    return elementwise.function(name, *operands, dtype=result_dtype())


def formula(expression: Formula, *operands: Any) -> Tensor:
    """In floating point."""
    return elementwise.evaluate(expression.function, expression, *operands, dtype=result_dtype())


def _is_exact() -> bool:
    return result_dtype().kind != "f"


def _promoted(a: Any, b: Any) -> tuple[Any, Any]:
    """The op's first two operands, in the type that PyTorch gives both before it computes.

    A number, or a tensor without axes, gives way to the other's type: beside uint8, 300 is 44.
    """
    kinds = [
        value if isinstance(value, int | float) else argument.meta["val"]
        for value, argument in zip((a, b), current.get().node.args, strict=False)
    ]
    common = torch.result_type(*kinds)
    return _narrowed(a, common), _narrowed(b, common)


def _narrowed(x: Any, dtype: torch.dtype) -> Any:
    if dtype not in _NARROW:
        return x
    if isinstance(x, int | float):
        return torch.tensor(x, device="cpu").to(dtype).item()
    return as_type(x, device_dtype(dtype))


def _in_common_type(name: str, a: Any, b: Any) -> Tensor:
    return function(name, *_promoted(a, b))


for _name in _SAME_NAME.split():
    handles(_name)(functools.partial(function, _name))
for _name, _ops in _BINARY.items():
    handles(_ops)(functools.partial(function, _name))
for _name, _ops in _IN_COMMON_TYPE.items():
    handles(_ops)(functools.partial(_in_common_type, _name))
for _name, _expression in _FORMULAS.items():
    handles(_name)(functools.partial(formula, _expression))


def _rounded(name: str, x: Any) -> Any:
    if _is_exact():
        return x
    toward_zero = call("where", call("less", "a", 0.0), call("ceil", "a"), call("floor", "a"))
    return formula(toward_zero, x) if name == "trunc" else function(name, x)


for _name in ("floor", "ceil", "round", "trunc"):
    handles(_name)(functools.partial(_rounded, _name))


def _scaled(x: Any, alpha: float) -> Any:
    if alpha == 1:
        return x
    return x * alpha if isinstance(x, int | float) else function("mul", x, alpha)


@handles("add.Tensor add.Scalar")
def add(a: Any, b: Any, alpha: float) -> Tensor:
    return function("add", a, _scaled(b, alpha))


@handles("sub.Tensor sub.Scalar")
def sub(a: Any, b: Any, alpha: float) -> Tensor:
    return function("sub", a, _scaled(b, alpha))


@handles("neg")
def neg(x: Any) -> Tensor:
    return function("mul", x, -1)


@handles("sign sgn")
def sign(x: Any) -> Tensor:
    if _is_exact():
        return function("sign", x)
    return formula(call("sub", call("less", 0.0, "a"), call("less", "a", 0.0)), x)


@handles("pow.Tensor_Scalar")
def power(x: Any, exponent: float) -> Tensor:
    return function("sqrt", x) if exponent == 0.5 else function("pow", x, exponent)


@handles("div.Tensor_mode div.Scalar_mode floor_divide")
def divide(a: Any, b: Any, rounding_mode: str | None = "floor") -> Any:
    if rounding_mode is None:
        return function("div", a, b)
    if _is_exact():
        a, b = _promoted(a, b)
        whole = function("sub", a, function("mod", a, b)) if rounding_mode == "floor" else a
        return function("quotient", whole, b)
    if rounding_mode == "trunc":
        return _rounded("trunc", function("div", a, b))
    floored = call("round", call("div", call("sub", "a", call("mod", "a", "b")), "b"))
    return formula(call("where", call("equal", "b", 0.0), call("div", "a", "b"), floored), a, b)


def _compare(name: str, swaps: bool, a: Any, b: Any) -> Tensor:
    a, b = _promoted(a, b)
    return elementwise.function(name, *((b, a) if swaps else (a, b)))


for _op, _name, _swaps in (
    ("eq", "equal", False),
    ("lt", "less", False),
    ("le", "less_equal", False),
    ("gt", "less", True),
    ("ge", "less_equal", True),
):
    handles(f"{_op}.Tensor {_op}.Scalar")(functools.partial(_compare, _name, _swaps))


@handles("ne.Tensor ne.Scalar")
def not_equal(a: Any, b: Any) -> Tensor:
    return logical_not(_compare("equal", False, a, b))


@handles("logical_not")
def logical_not(x: Any) -> Tensor:
    return elementwise.function("equal", x, 0)


@handles("bitwise_not")
def bitwise_not(x: Any) -> Tensor:
    return logical_not(x) if x.dtype == BOOL else function("sub", -1, x)


def _logical(name: str, a: Any, b: Any) -> Tensor:
    return function(name, as_type(a, BOOL), as_type(b, BOOL))


for _name in ("and", "or", "xor"):
    handles(f"logical_{_name}")(functools.partial(_logical, f"bit_{_name}"))


@handles("isnan")
def is_nan(x: Any) -> Tensor:
    return logical_not(elementwise.function("equal", x, x))


@handles("isinf")
def is_infinite(x: Any) -> Tensor:
    return elementwise.function("equal", elementwise.function("abs", x), math.inf)


def _ignoring_nan(name: str, a: Any, b: Any) -> Tensor:
    a, b = _promoted(a, b)
    return function("where", is_nan(a), b, function("where", is_nan(b), a, function(name, a, b)))


for _name in ("max", "min"):
    handles(f"f{_name}")(functools.partial(_ignoring_nan, _name))


def _has_sign_bit(x: Any) -> Tensor:
    """The reciprocal of −0 is negative."""
    negative = call("less", call("add", "a", call("div", 1.0, "a")), 0.0)
    return elementwise.evaluate("sign bit", negative, x)


@handles("atan2")
def atan2(y: Any, x: Any) -> Tensor:
    # A quotient of two zeros, or of two infinities, would be NaN.
    is_diagonal = call("equal", call("abs", "a"), call("abs", "b"))
    signs = call("mul", call("sign", "a"), call("sign", "b"))
    slope = formula(call("where", is_diagonal, signs, call("div", "a", "b")), y, x)
    angle = function("atan", slope)
    half_turn = call("where", "b", -math.pi, math.pi)
    turned = call("where", "c", call("add", "a", half_turn), "a")
    return formula(turned, angle, _has_sign_bit(y), _has_sign_bit(x))


@handles("clamp clamp.Tensor hardtanh")
def clamp(x: Any, low: Any, high: Any) -> Tensor:
    return elementwise.clip(as_type(x, result_dtype()), low, high)


@handles("relu")
def relu(x: Any) -> Tensor:
    return function("max", x, 0) if _is_exact() else function("relu", x)


@handles("threshold_backward")
def threshold_backward(dy: Any, x: Any, threshold: float) -> Tensor:
    """Written out, it would tempt the partitioner to save a mask beside the activation."""
    return formula(call("where", call("less_equal", "b", float(threshold)), 0.0, "a"), dy, x)


@handles("gelu")
def gelu(x: Any, approximate: str) -> Tensor:
    return elementwise.gelu(x, approximate)


@handles("elu")
def elu(x: Any, alpha: float, scale: float, input_scale: float) -> Tensor:
    below = call("mul", call("expm1", call("mul", "a", float(input_scale))), float(alpha))
    return formula(call("mul", call("where", call("less", 0.0, "a"), "a", below), float(scale)), x)


@handles("softplus")
def softplus(x: Any, beta: float, threshold: float) -> Tensor:
    scaled = call("mul", "a", float(beta))
    smooth = call("div", call("softplus", scaled), float(beta))
    return formula(call("where", call("less", float(threshold), scaled), "a", smooth), x)
