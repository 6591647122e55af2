"""Reductions that have a result for every input, empty ones too, and keep integers integers.

The axes stay, with size 1. Norms and logarithms of float16 come out in float32.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from vkconv.core.dtypes import Dtype, Shape
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import function
from vkconv.functional.known import filled
from vkconv.functional.reduce import log_of_exponentials, reduced, working_type
from vkconv.functional.transcendental import log, sqrt

Reduction: TypeAlias = Callable[[Tensor, Shape], Tensor]


def total(x: Tensor, axes: Shape) -> Tensor:
    return reduced("sum", x, "sum", axes, True, x.dtype)


def product(x: Tensor, axes: Shape) -> Tensor:
    return reduced("prod", x, "prod", axes, True, x.dtype)


def mean(x: Tensor, axes: Shape) -> Tensor:
    """The mean of integers is cut toward zero, and that of no elements is 0."""
    if x.dtype.kind != "f" and (count := _count(x, axes)):
        return function("quotient", _wide_total(x, axes), count, dtype=x.dtype)
    return _unless_empty("mean", x, axes, 0)


def largest(x: Tensor, axes: Shape) -> Tensor:
    return _unless_empty("max", x, axes, _ends(x.dtype)[0])


def smallest(x: Tensor, axes: Shape) -> Tensor:
    return _unless_empty("min", x, axes, _ends(x.dtype)[1])


def l1_norm(x: Tensor, axes: Shape) -> Tensor:
    return _wide_total(abs(x), axes)


def l2_norm(x: Tensor, axes: Shape) -> Tensor:
    return sqrt(sum_of_squares(x, axes))


def sum_of_squares(x: Tensor, axes: Shape) -> Tensor:
    return _wide_total(function("mul", x, x, dtype=_wide(x)), axes)


def log_of_sum(x: Tensor, axes: Shape) -> Tensor:
    return log(_wide_total(x, axes))


def logsumexp(x: Tensor, axes: Shape) -> Tensor:
    return log_of_exponentials(x, axes, x.dtype)


def _wide(x: Tensor) -> Dtype | None:
    return working_type(x) if x.dtype.kind == "f" else None


def _wide_total(x: Tensor, axes: Shape) -> Tensor:
    return reduced("sum", x, "sum", axes, True, _wide(x))


def _count(x: Tensor, axes: Shape) -> int:
    return math.prod([x.shape[axis] for axis in axes])


def _unless_empty(kind: str, x: Tensor, axes: Shape, otherwise: float) -> Tensor:
    if _count(x, axes):
        return reduced(kind, x, kind, axes, True, x.dtype)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return filled(shape, otherwise, x.dtype)


def _ends(dtype: Dtype) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-math.inf, math.inf) if dtype.kind == "f" else (False, True)
