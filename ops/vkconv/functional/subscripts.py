"""`x[index]` and `x[index] = value`, by NumPy's rules."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler.apply import move, write
from vkconv.core.dtypes import hollow
from vkconv.core.operands import constant, is_tensor, lent, operand, real_array
from vkconv.core.tensor import Tensor
from vkconv.ir.movement import Slice


def getitem(x: Tensor, index: Any) -> Tensor:
    return sliced(operand(x, "index", "x"), index)


def setitem(x: Tensor, index: Any, value: ArrayLike) -> None:
    target = sliced(x, index)
    write("assignment", target, fitted(value, target))


def sliced(x: Tensor, index: Any) -> Tensor:
    """A view, for an index of integers, slices, None and an ellipsis."""
    items = list(index) if isinstance(index, tuple) else [index]
    for item in items:
        if isinstance(item, bool) or not isinstance(
            item, int | np.integer | slice | None | type(...)
        ):
            raise TypeError(
                f"a Tensor takes integers, slices, None and ... as an index, got {item!r}"
            )
    result = np.shape(hollow(x.shape, bool)[index])  # NumPy's rules and messages.
    items = [item for item in items if item is not None]
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * (x.ndim - len(items) + (at < len(items)))
    ranges = [
        range(size)[
            item if isinstance(item, slice) else slice(item, operator.index(item) + 1 or None)
        ]
        for item, size in zip(items, x.shape, strict=True)
    ]
    return move("slice", Slice(tuple(ranges)), x).reshape(result)


def fitted(value: ArrayLike, target: Tensor) -> Tensor:
    """A value to assign, which broadcasts to the target. The host converts its own values."""
    if is_tensor(value):
        source = operand(value, "assignment", "the value")
    elif type(value) in (bool, int, float):  # NumPy refuses a number that the type cannot hold.
        with np.errstate(over="ignore"):
            source = constant(np.array(value, target.dtype))
    else:
        source = lent(real_array(value, "assignment: the value"), target.dtype)
    spare = max(source.ndim - target.ndim, 0)
    sizes = zip(source.shape[::-1], (*target.shape[::-1], *[1] * spare), strict=False)
    if any(own not in (1, size) for own, size in sizes):
        raise ValueError(f"assignment: a value of {source.shape} does not fit {target.shape}")
    return source.reshape(source.shape[spare:])
