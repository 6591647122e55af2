"""Arithmetic on complex numbers, and conversions between them and real ones."""

import functools
import math

import torch

from vkconv.core.dtypes import FLOAT32
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.functional import logic, matmul, shape, transcendental
from vkconv.functional.elementwise import function, where
from vkconv.torch.operators import casts
from vkconv.torch.pairs import Complex, Number, as_pairs, conjugated, for_both_parts, from_parts
from vkconv.torch.registry import handles, handles_complex

handles_complex("complex")(from_parts)
handles_complex("view_as_real")(as_pairs)
handles_complex("view_as_complex")(lambda x: x)
handles_complex("neg _neg_view")(lambda z: -z.pairs)


def _converted(x: Complex | Tensor, at: int) -> Tensor:
    """The op's argument at this place, in the result's type."""
    dtype = casts.inferred_dtype()
    if dtype.is_complex or not isinstance(x, Complex):
        return as_pairs(x)
    return not_equal(x, 0) if dtype == torch.bool else casts.converted(x.real, at, dtype)


@handles_complex("_to_copy prims.convert_element_type")
def cast(x: Complex | Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return _converted(x, 0)


@handles_complex("copy")
def copy(x: Complex | Tensor, source: Complex | Tensor, non_blocking: bool) -> Tensor:
    return shape.broadcast_to(_converted(source, 1), _stored(x).shape)


def _stored(x: Complex | Tensor) -> Tensor:
    return x.pairs if isinstance(x, Complex) else x


@handles_complex("_conj _conj_physical")
def conjugate(z: Complex | complex | Tensor) -> Tensor:
    return z if isinstance(z, Tensor) else conjugated(as_pairs(z))


@handles_complex("abs")
def magnitude(z: Complex) -> Tensor:
    return transcendental.hypot(z.real, z.imag)


@handles_complex("angle")
def angle(z: Complex) -> Tensor:
    return transcendental.atan2(z.imag, z.real)


@handles("angle")
def angle_of_real(x: Tensor) -> Tensor:
    return where(logic.isnan(x), math.nan, where(x < 0, math.pi, 0.0))


@handles_complex("polar")
def polar(radius: Tensor, phase: Tensor) -> Tensor:
    return from_parts(radius * transcendental.cos(phase), radius * transcendental.sin(phase))


@handles_complex("sgn")
def direction(z: Complex) -> Tensor:
    radius = magnitude(z)[..., None]
    return where(radius == 0, 0.0, z.pairs / radius)


def _times_i(pairs: Tensor) -> Tensor:
    return shape.flip(pairs, -1) * constant([-1, 1], FLOAT32)


@handles_complex("mul.Tensor mul.Scalar")
def multiply(a: Number, b: Number) -> Tensor:
    if not isinstance(b, Complex | complex):
        return as_pairs(a) * for_both_parts(b)
    if not isinstance(a, Complex | complex):
        return multiply(b, a)
    first, second = as_pairs(a), as_pairs(b)
    return first * second[..., :1] + _times_i(first) * second[..., 1:]


@handles_complex("div.Tensor div.Scalar")
def divide(a: Number, b: Number) -> Tensor:
    """Smith's method: both are multiplied by b's conjugate over its larger part.

    So no square can overflow.
    """
    if not isinstance(b, Complex | complex):
        return as_pairs(a) / for_both_parts(b)
    dividend, divisor = as_pairs(a), as_pairs(b)
    real, imag = divisor[..., :1], divisor[..., 1:]
    is_flat = abs(real) >= abs(imag)
    along = where(is_flat, 1.0, real / imag)
    across = where(is_flat, where(real == 0, 0.0, imag / real), 1.0)
    return (dividend * along - _times_i(dividend) * across) / (real * along + imag * across)


handles_complex("reciprocal")(functools.partial(divide, 1))


def _scaled(x: Number, factor: complex) -> Tensor:
    return as_pairs(x) if factor == 1 else multiply(Complex(as_pairs(x)), factor)


@handles_complex("add.Tensor add.Scalar")
def add(a: Number, b: Number, alpha: complex) -> Tensor:
    return as_pairs(a) + _scaled(b, alpha)


@handles_complex("sub.Tensor sub.Scalar")
def subtract(a: Number, b: Number, alpha: complex) -> Tensor:
    return as_pairs(a) - _scaled(b, alpha)


@handles_complex("exp")
def exp(z: Complex) -> Tensor:
    """A factor of 0 decides a product, though the other be infinite."""
    radius = transcendental.exp(z.real)
    real, imag = radius * transcendental.cos(z.imag), radius * transcendental.sin(z.imag)
    return where((radius == 0)[..., None], 0.0, from_parts(real, where(z.imag == 0, z.imag, imag)))


@handles_complex("log")
def log(z: Complex) -> Tensor:
    return from_parts(transcendental.log(magnitude(z)), angle(z))


@handles_complex("sqrt")
def sqrt(z: Complex) -> Tensor:
    """The smaller part follows from the larger, so nothing cancels."""
    larger = transcendental.sqrt(magnitude(z) / 2 + abs(z.real) / 2)
    smaller = where((z.imag == 0) | logic.isinf(z.imag), abs(z.imag), abs(z.imag) / (2 * larger))
    real, imag = where(z.real < 0, smaller, larger), where(z.real < 0, larger, smaller)
    return from_parts(real, function("copysign", imag, z.imag))


@handles_complex("pow.Tensor_Tensor pow.Scalar")
def power(base: Number, exponent: Number) -> Tensor:
    return exp(Complex(multiply(Complex(log(Complex(as_pairs(base)))), exponent)))


@handles_complex("pow.Tensor_Scalar")
def fixed_power(base: Complex | Tensor, exponent: complex) -> Tensor:
    """As in PyTorch, the usual exponents take no logarithm."""
    z = Complex(as_pairs(base))
    if exponent in (-0.5, -1, -2):
        return divide(1, Complex(fixed_power(z, -exponent)))
    if exponent in (2, 3):
        return multiply(Complex(fixed_power(z, exponent - 1)), z)
    if exponent in (0, 1):
        return z.pairs if exponent else shape.broadcast_to(as_pairs(1), z.pairs.shape)
    return sqrt(z) if exponent == 0.5 else power(z, exponent)


handles_complex("rsqrt")(lambda z: fixed_power(z, -0.5))


def _in_either_part(flags: Tensor) -> Tensor:
    return logic.logical_or(flags[..., 0], flags[..., 1])


@handles_complex("ne.Tensor ne.Scalar")
def not_equal(a: Number, b: Number) -> Tensor:
    return _in_either_part(function("not_equal", as_pairs(a), as_pairs(b)))


handles_complex("eq.Tensor eq.Scalar")(lambda a, b: logic.logical_not(not_equal(a, b)))
handles_complex("isnan")(lambda z: _in_either_part(logic.isnan(z.pairs)))
handles_complex("isinf")(lambda z: _in_either_part(logic.isinf(z.pairs)))


@handles_complex("where.self")
def choose(condition: Tensor, a: Number, b: Number) -> Tensor:
    return where(condition[..., None], as_pairs(a), as_pairs(b))


handles_complex("masked_fill.Scalar")(lambda z, mask, value: choose(mask, value, z))


@handles_complex("mm bmm")
def product(a: Complex, b: Complex) -> Tensor:
    """One real product. A row of b meets a real part of a, and i times that row the other part."""
    *batch, rows, inner, _ = a.pairs.shape
    columns = b.pairs.shape[-2]
    both = shape.stack([b.pairs, _times_i(b.pairs)], -3).reshape(*batch, 2 * inner, 2 * columns)
    y = matmul.matmul(a.pairs.reshape(*batch, rows, 2 * inner), both)
    return y.reshape(*batch, rows, columns, 2)


@handles_complex("addmm baddbmm")
def added_product(term: Number, a: Number, b: Number, beta: complex, alpha: complex) -> Tensor:
    if not (isinstance(a, Complex) and isinstance(b, Complex)):
        raise NotImplementedError("real factors")
    y = _scaled(Complex(product(a, b)), alpha)
    return y + _scaled(term, beta) if beta else y
