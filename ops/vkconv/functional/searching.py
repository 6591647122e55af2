"""Binary searches, with a gather for each halving."""

from collections.abc import Callable

from vkconv.core.dtypes import BOOL, INT32
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import function, where
from vkconv.functional.index import gathered, sort
from vkconv.functional.known import filled

_MOST_COMPARED = 32
"""So few candidates are compared with each value, and not sorted."""


def bisected(rows: Tensor, values: Tensor, is_before: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """For each of values (R, M), how many elements of its sorted row (R, N) come before it."""
    size = rows.shape[1]
    low, high = filled(values.shape, 0, INT32), filled(values.shape, size, INT32)
    for _ in range(size.bit_length()):
        middle = (low + high) // 2
        goes_right = is_before(gathered(rows, middle, 1), values) & (low < high)
        low, high = where(goes_right, middle + 1, low), where(goes_right, high, middle)
    return low


def is_among(x: Tensor, candidates: Tensor) -> Tensor:
    if not x.size or not candidates.size:
        return filled(x.shape, False, BOOL)
    if candidates.size <= _MOST_COMPARED:
        return function("equal", x[..., None], candidates.ravel()).any(-1)
    row, values = sort(candidates, None)[None], x.reshape(1, x.size)
    places = bisected(row, values, lambda own, value: function("less", own, value))
    return function("equal", gathered(row, places, 1), values).reshape(x.shape)
