"""Random numbers, for the front ends. An int64 key names a stream, which the device draws from."""

import math
from collections.abc import Sequence

import numpy as np

from vkconv.compiler import guards
from vkconv.core.dtypes import FLOAT32, INT32, INT64, Dtype
from vkconv.core.operands import check_size, constant
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import evaluate, function, where
from vkconv.functional.index import top_places
from vkconv.functional.norms import softmax
from vkconv.functional.operands import as_type
from vkconv.functional.reduce import reduced, running
from vkconv.functional.searching import bisected
from vkconv.ir.chain import call

_ROW = 4096
_BITS = 24


def fractions(shape: Sequence[int], key: Tensor, first: int = 0) -> Tensor:
    """Multiples of 2⁻²⁴ below 1, from this place in the key's stream on."""
    count = math.prod(shape)
    check_size([count // _ROW], 8)
    places = np.arange(first, first + count, _ROW)[:, None], np.arange(min(count, _ROW))
    rows, columns = (constant(each, INT64) for each in places)
    bits = function("random_bits", rows, columns, key, dtype=INT32)
    return bits.ravel()[:count].reshape(shape) * 2.0**-_BITS


def uniform(shape: Sequence[int], key: Tensor, low: float, high: float, bits: int) -> Tensor:
    """In float32. The fractions are cut to so many bits, since rounding to those could give 1."""
    y = fractions(shape, key)
    if bits < _BITS:
        y = function("floor", y * 2.0**bits) * 2.0**-bits
    if (low, high) == (0, 1):
        return y
    return evaluate("uniform", call("muladd", "a", float(high - low), float(low)), y)


def normal(
    shape: Sequence[int], key: Tensor, mean: float, scale: float, dtype: Dtype = FLOAT32
) -> Tensor:
    """By the Box-Muller transform."""
    radius = call("sqrt", call("mul", call("log", call("sub", 1.0, "a")), -2.0))
    standard = call("mul", radius, call("cos", call("mul", "b", math.tau)))
    scaled = call("muladd", standard, float(scale), float(mean))
    draws = fractions(shape, key), fractions(shape, key, math.prod(shape))
    return evaluate("normal", scaled, *draws, dtype=dtype)


def bernoulli(shape: Sequence[int], key: Tensor, chance: Tensor | float, dtype: Dtype) -> Tensor:
    return function("less", fractions(shape, key), chance, dtype=dtype)


def integers(shape: Sequence[int], key: Tensor, low: int, count: int) -> Tensor:
    """In int64, from `low` on. `count` is at most 2⁶³."""
    high, middle, last = (
        as_type(fractions(shape, key, at * math.prod(shape)) * 2.0**bits, INT64)
        for at, bits in enumerate((_BITS, _BITS, 63 - 2 * _BITS))
    )
    whole = (last * (1 << _BITS) + middle) * (1 << _BITS) + high
    return (whole % count if count < 1 << 63 else whole) + low


def exponential(shape: Sequence[int], key: Tensor) -> Tensor:
    """With a mean of 1. None is 0, even in float16, since programs divide by them."""
    return -function("log1p", -function("max", fractions(shape, key), 2.0**-_BITS))


def weighted(weights: Tensor, key: Tensor, count: int, replaces: bool) -> Tensor:
    """For each row of (batch, classes), so many classes. One that weighs 0 comes last or never."""
    if count == 1 or not replaces:
        return top_places(weights / exponential(weights.shape, key), count, 1)
    # The sums' rounding must leave no room for a class that weighs 0.
    totals = running("max", where(weights > 0, weights.cumsum(1), 0), 1, FLOAT32)
    draws = fractions((len(weights), count), key) * totals[:, -1:]
    return bisected(totals, draws, lambda total, draw: total <= draw)


def check_chances(chances: Tensor, error: type[Exception], message: str) -> None:
    in_range = call("equal", call("clip", "a", 0.0, 1.0), "a")
    guards.require(evaluate("check", in_range, chances), error, message)


def dropout(x: Tensor, key: Tensor, ratio: float) -> tuple[Tensor, Tensor]:
    """x with that share of its elements zeroed and the others scaled up, and which were kept."""
    kept = fractions(x.shape, key) >= ratio
    scale = 1 / (1 - ratio) if ratio < 1 else 0.0
    return evaluate("dropout", call("mul", call("mul", "a", "b"), scale), x, kept), kept


def categorical(logits: Tensor, key: Tensor, count: int, dtype: Dtype) -> Tensor:
    """For each row of (batch, classes), so many classes, drawn with replacement."""
    totals = softmax(as_type(logits, FLOAT32)).cumsum(1)[:, None]
    draws = fractions((len(logits), count, 1), key) * totals[..., -1:]
    return reduced("sum", totals[..., :-1] <= draws, "sum", (2,), False, dtype)
