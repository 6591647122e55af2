"""How far each output of a direct kernel may lie from its float64 value.

An output is a sum of n terms. Each addition errs by at most ε/2 of a partial sum, which is at most
the sum of the terms' magnitudes. So (4 + 2√n) ε of that sum covers the worst case, in any order,
for up to 29 terms. Beyond that, errors of both signs add up as √n, and the bound is at least seven
of their standard deviations. That leaves room for matrix units, which truncate.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from vkconv import reference
from vkconv.reference import Array

_EPSILON = float(np.finfo(np.float32).eps)
_HALF_EPSILON = float(np.finfo(np.float16).eps)
_PIECEWISE_LINEAR = ("relu", "relu6", "leaky_relu")
_SMOOTH_ERROR = 8 * _EPSILON  # Vulkan lets exp err by over 3 ε, and a division by 2.5.


class Expected(NamedTuple):
    values: Array
    bounds: Array

    def excess(self, result: ArrayLike) -> float:
        """The largest error as a multiple of its bound. A result is within bounds up to 1.

        It must be finite exactly where the float64 value is.
        """
        got, finite = np.asarray(result, np.float64), np.isfinite(self.values)
        if got.shape != self.values.shape or not np.array_equal(np.isfinite(got), finite):
            return math.inf
        errors, bounds = abs(got[finite] - self.values[finite]), self.bounds[finite]
        with np.errstate(divide="ignore"):
            return float(np.max(errors[errors > 0] / bounds[errors > 0], initial=0))

    def error(self, result: ArrayLike) -> float:
        """`reference.error`, or ∞ if any element is out of its bounds."""
        return reference.error(result, self.values) if self.excess(result) <= 1 else math.inf


def of_sums(
    sums: Array,
    magnitudes: Array,
    terms: int,
    dtype: DTypeLike,
    activation: str | tuple[str, float] | None = None,
    rounded: bool = False,
) -> Expected:
    """`magnitudes` are the same sums over the terms' absolute values. The result is stored as
    `dtype`. With `rounded`, both factors of a term may have been rounded to float16.
    """
    of_factors = 2 * _HALF_EPSILON if rounded else 0
    bounds = ((4 + 2 * math.sqrt(terms)) * _EPSILON + of_factors) * magnitudes
    with np.errstate(invalid="ignore"):
        values = reference.activate(sums, activation)
        if activation:
            ends = (reference.activate(sums + side * bounds, activation) for side in (-1, 1))
            bounds = np.fmax(*(abs(end - values) for end in ends))
            if isinstance(activation, str) and activation not in _PIECEWISE_LINEAR:
                bounds += _SMOOTH_ERROR * (1 + abs(values))
    # A driver may round toward zero as it stores, and may flush a subnormal number.
    stored, size = np.finfo(np.dtype(dtype).name), abs(values) + bounds
    storing = np.where(size < float(stored.smallest_normal), size, float(stored.eps) * size)
    return Expected(values, bounds + storing)


def conv(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    dtype: DTypeLike,
    activation: str | tuple[str, float] | None = None,
    residual: ArrayLike | None = None,
    rounded: bool = False,
    **geometry: Any,
) -> Expected:
    """`reference.conv`, with its bounds."""
    given = {"x": x, "weight": weight, "bias": bias, "residual": residual}
    operands = {name: np.asarray(each) for name, each in given.items() if each is not None}
    sizes = {name: abs(each.astype(np.float64)) for name, each in operands.items()}
    with np.errstate(invalid="ignore"):
        sums, magnitudes = (reference.conv(**(each | geometry)) for each in (operands, sizes))
    channels = sums.shape[-1 if geometry.get("channels_last") else 1]
    terms = operands["weight"].size // max(channels, 1)
    return of_sums(sums, magnitudes, terms, dtype, activation, rounded)


def gradients(
    x: ArrayLike, weight: ArrayLike, grad_output: ArrayLike, *, dtype: DTypeLike, **geometry: Any
) -> tuple[Expected, Expected]:
    """`reference.gradients`, with their bounds."""
    x, w, dy = (np.asarray(each, np.float64) for each in (x, weight, grad_output))
    with np.errstate(invalid="ignore"):
        dx, dw = reference.gradients(x, w, dy, **geometry)
        dx_sizes, dw_sizes = reference.gradients(abs(x), abs(w), abs(dy), **geometry)
    channels = x.shape[-1 if geometry.get("channels_last") else 1]
    pixels = (x if geometry.get("transposed") else dy).size // len(w)
    return of_sums(dx, dx_sizes, w.size // channels, dtype), of_sums(dw, dw_sizes, pixels, dtype)
