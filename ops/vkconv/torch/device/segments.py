"""The norms of many segments of one vector, in a few dispatches for all of them."""

import math
from collections.abc import Callable

import numpy as np

from vkconv.core.dtypes import FLOAT32, INT32, Array
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.functional import arithmetic, reduce
from vkconv.functional.elementwise import function, maximum, where
from vkconv.functional.index import taken
from vkconv.functional.operands import as_type

ORDERS = (1, 2, math.inf)
_ROW = 256


def norms(x: Tensor, starts: Array, stops: Array, order: float) -> Tensor:
    """In float32. No value outside the segments has any effect."""
    term = arithmetic.square if order == 2 else arithmetic.abs
    totals = _totals(x, starts, stops, lambda part: term(as_type(part, FLOAT32)), order == math.inf)
    return function("sqrt", totals) if order == 2 else totals


def _totals(
    x: Tensor, starts: Array, stops: Array, term: Callable[[Tensor], Tensor], is_max: bool
) -> Tensor:
    """The vector is cut into rows. A segment has a run of whole ones, whose totals are a segment of
    a shorter vector, and two ends, which are gathered.
    """
    total, combined = (reduce.max, maximum) if is_max else (reduce.sum, arithmetic.add)
    first = -(-starts // _ROW)
    last = np.maximum(first, stops // _ROW)
    heads, tails = (each[:, None] + np.arange(_ROW) for each in (starts, last * _ROW))
    is_own = np.hstack([heads < np.minimum(first * _ROW, stops)[:, None], tails < stops[:, None]])
    places = constant(np.hstack([heads, tails]) * is_own, INT32)
    ends = total(where(constant(is_own), term(taken(x, places, 0)), 0), 1)
    if not (last > first).any():
        return ends
    rows = total(term(x[: x.size // _ROW * _ROW].reshape(-1, _ROW)), 1)
    return combined(ends, _totals(rows, first, last, lambda part: part, is_max))
