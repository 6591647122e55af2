"""`x[index]` and `x[index] = value`, by NumPy's rules.

The integers, slices and None of an index take a view. Its arrays and masks then select from that
view, with one gather or scatter along the axes that they index, flattened.
"""

import math
from types import EllipsisType
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler import guards
from vkconv.compiler.apply import check_writable, move, write
from vkconv.compiler.checks import Guard
from vkconv.core import varying
from vkconv.core.dtypes import BOOL, INT32, INT64, Shape
from vkconv.core.operands import constant, is_tensor, operand
from vkconv.core.tensor import Tensor
from vkconv.functional import index
from vkconv.functional.elementwise import function, where
from vkconv.functional.known import assigned_value
from vkconv.functional.operands import as_type
from vkconv.functional.reduce import count_nonzero, running
from vkconv.functional.shape import expand, reshaped, transposed
from vkconv.ir.elementwise import broadcast
from vkconv.ir.movement import Slice

Item: TypeAlias = ArrayLike | slice | EllipsisType | None
Index: TypeAlias = Item | tuple[Item, ...]
_Parsed: TypeAlias = int | slice | EllipsisType | Tensor | None

_BASIC = {int, slice, EllipsisType, type(None)}
_COMBINING = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
_KINDS = "an index is made of integers, slices, None, ... and arrays of integers or bools"


class _Selection(NamedTuple):
    view: Tensor
    """Its axes are `before`, then the axes that the arrays index, and then `after`."""
    before: Shape
    after: Shape
    arrays: list[Tensor]
    sizes: Shape
    """For each array, the size of the axis that it indexes. A mask's axes count as one."""

    def rows(self) -> Tensor:
        """The view with one axis in the place of all that the arrays index."""
        return self.view.reshape(*self.before, math.prod(self.sizes), *self.after)

    def places(self) -> Tensor:
        """Along that axis, in the shape to which the arrays broadcast."""
        coordinates = [
            index.true_places("indexing", each, "the mask") if each.dtype == BOOL else each
            for each in self.arrays
        ]
        try:
            shape = broadcast([each.shape for each in coordinates])
        except ValueError as error:
            raise IndexError(f"in an index, {error}") from None
        for each, size in zip(self.arrays, self.sizes, strict=True):
            if each.dtype != BOOL and 0 not in shape:
                guards.check_indices(each, size)
        return index.raveled(coordinates, self.sizes)


def getitem(x: Tensor, key: Index) -> Tensor:
    items, has_arrays = _parsed(key)
    source = operand(x, "index", "x")
    if has_arrays:
        chosen = _selection(source, items)
        return index.taken(chosen.rows(), chosen.places(), len(chosen.before))
    view = _viewed(source, items)[0]
    # NumPy copies a single element, and `t[0], t[1] = t[1], t[0]` relies on that.
    return view if view.view.shape or ... in items else view.copy()


def setitem(x: Tensor, key: Index, value: ArrayLike) -> None:
    assign(x, key, value, last_wins=True)


def updated(x: Tensor, key: Index, value: ArrayLike, reduction: str | None = None) -> Tensor:
    """A copy of x after `assign`."""
    y = x.copy()
    assign(y, key, value, reduction)
    return y


def assign(
    x: Tensor, key: Index, value: ArrayLike, reduction: str | None = None, last_wins: bool = False
) -> None:
    """`x[key] = value`. With one of `Scatter`'s reductions, the key must have an array.

    Without `last_wins`, any one of the values for a repeated index may stay, which is cheaper.
    """
    check_writable("assignment", x)
    items, has_arrays = _parsed(key)
    if not has_arrays:
        view = _viewed(x, items)[0]
        write("assignment", view, _fitted(assigned_value(value, x.dtype), view.shape))
        return
    chosen, source = _selection(x, items), as_type(assigned_value(value, x.dtype), x.dtype)
    if [each.dtype for each in chosen.arrays] == [BOOL]:
        result = _masked(chosen, source, reduction)
    else:
        result = _scattered(chosen, source, reduction, last_wins)
    write("assignment", chosen.view, result.reshape(chosen.view.shape))


def _parsed(key: Index) -> tuple[tuple[_Parsed, ...], bool]:
    """The items, and whether any is an array."""
    items = key if isinstance(key, tuple) else (key,)
    if _BASIC.issuperset(map(type, items)):
        return items, False  # type: ignore[return-value]
    parsed = tuple(map(_item, items))
    return parsed, any(map(is_tensor, parsed))


def _item(item: Item) -> _Parsed:
    if item is None or isinstance(item, slice | EllipsisType):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    try:
        array = operand(item, "index", "an index")
    except (TypeError, ValueError) as error:
        raise IndexError(f"{_KINDS}: {error}") from None
    if not array.size and isinstance(item, list | tuple):  # It has no type of its own.
        return constant(np.empty(array.shape, INT64))
    if array.dtype.kind == "f":
        raise IndexError(f"{_KINDS}, got {array.dtype}")
    return array


def _viewed(x: Tensor, items: tuple[_Parsed, ...]) -> tuple[Tensor, list[range]]:
    """The view that the basic items take, and for each array the axes of that which it indexes."""
    sizes = x.view.shape
    ranges: list[range] = []
    shape: list[int] = []
    indexed: list[range] = []
    is_sliced = False
    for at, item in enumerate(items):
        axis = len(ranges)
        if item is None:
            shape.append(1)
        elif axis == len(sizes) and _axes_taken(item):
            raise IndexError(f"too many indices for a tensor of shape {sizes}")
        elif isinstance(item, slice):
            ranges.append(places := varying.part(sizes[axis], item))
            shape.append(varying.len(places))
            is_sliced |= places != varying.range(sizes[axis])
        elif isinstance(item, int):
            if not -sizes[axis] <= item < sizes[axis]:
                raise IndexError(f"index {item} is out of range for axis {axis} of {sizes}")
            ranges.append(varying.range(place := item % sizes[axis], place + 1))
            is_sliced |= sizes[axis] > 1
        else:
            if item is ...:
                whole = _left_by(sizes[axis:], items[at + 1 :])
            else:
                whole = sizes[axis : axis + _axes_taken(item)]
                if item.dtype == BOOL and item.shape != whole:
                    raise IndexError(f"a mask of {item.shape} does not fit axis {axis} of {sizes}")
                indexed.append(range(len(shape), len(shape) + len(whole)))
            ranges += map(varying.range, whole)
            shape += whole
    rest = sizes[len(ranges) :]
    view = move("slice", Slice((*ranges, *map(varying.range, rest))), x) if is_sliced else x
    return reshaped(view, (*shape, *rest)), indexed


def _axes_taken(item: _Parsed) -> int:
    if item is None or item is ...:
        return 0
    return 1 if isinstance(item, int | slice) or item.dtype != BOOL else item.ndim


def _left_by(sizes: Shape, later: tuple[_Parsed, ...]) -> Shape:
    """The sizes that an ellipsis stands for, if these items come after it."""
    if any(item is ... for item in later):
        raise IndexError("an index can have only one ellipsis")
    return sizes[: max(len(sizes) - sum(map(_axes_taken, later)), 0)]


def _selection(x: Tensor, items: tuple[_Parsed, ...]) -> _Selection:
    view, indexed = _viewed(x, items)
    arrays = [item for item in items if not isinstance(item, int | slice | EllipsisType | None)]
    axes = [axis for each in indexed for axis in each]
    others = [axis for axis in range(view.ndim) if axis not in axes]
    # The arrays' axes go where the first array stands, unless a slice, None or ellipsis stands
    # between two arrays or integers. Then they go first.
    picks = [at for at, item in enumerate(items) if isinstance(item, int) or is_tensor(item)]
    first = indexed[0].start if picks[-1] - picks[0] == len(picks) - 1 else 0
    shape = tuple([view.shape[axis] for axis in others])
    sizes = tuple([math.prod(view.shape[each.start : each.stop]) for each in indexed])
    moved = transposed(view, [*others[:first], *axes, *others[first:]])
    return _Selection(moved, shape[:first], shape[first:], arrays, sizes)


def _scattered(
    chosen: _Selection, source: Tensor, reduction: str | None, last_wins: bool
) -> Tensor:
    places, before, after = chosen.places(), chosen.before, chosen.after
    shape, axis = (*before, *places.shape, *after), len(before)
    fitted = _fitted(source, shape)
    if 0 in shape:
        return chosen.view
    updates = expand(fitted, shape).reshape(*before, places.size, *after)
    listed = places.reshape(*[1] * axis, places.size, *[1] * len(after))
    if last_wins:
        updates = index.last_updates(listed, updates, axis, math.prod(chosen.sizes))
    return index.scattered(chosen.rows(), listed, updates, axis, reduction)


def _masked(chosen: _Selection, source: Tensor, reduction: str | None) -> Tensor:
    """Assignment through one mask. No shape depends on its values, so it can be traced."""
    (mask,), before, after = chosen.arrays, chosen.before, chosen.after
    count = source.shape[-len(after) - 1] if source.ndim > len(after) else 1
    source = _fitted(source, (*before, count, *after))
    values = source.reshape((1,) * (len(before) + 1 + len(after) - source.ndim) + source.shape)
    axis, spread = len(before), mask.shape
    if count == 1:
        spread = (1,) * mask.ndim
    else:
        message = "assignment: {most} values need as many true elements in the mask, got {value}"
        guards.check(Guard(count, count, ValueError, message), count_nonzero(mask))
        if not count:
            return chosen.view
        values = index.taken(values, running("sum", mask.ravel(), 0, INT32) - 1, axis)
    values = values.reshape((*values.shape[:axis], *spread, *values.shape[axis + 1 :]))
    if reduction:
        values = function(_COMBINING[reduction], chosen.view, values)
    return where(mask.reshape((*mask.shape, *[1] * len(after))), values, chosen.view)


def _fitted(source: Tensor, shape: Shape) -> Tensor:
    """A value that broadcasts to a shape, without the leading axes of size 1 that it has extra."""
    spare = max(source.ndim - len(shape), 0)
    sizes = zip(source.shape[::-1], (*shape[::-1], *[1] * spare), strict=False)
    if any(own not in (1, size) for own, size in sizes):
        raise ValueError(f"assignment: a value of {source.shape} does not fit {shape}")
    return reshaped(source, source.shape[spare:])
