"""A model's arithmetic on shapes, where sizes vary (`core/varying.py`) and no array can hold them.

Any other operator takes such values as a tensor, or fixes them behind a guard. So what is missing
here only costs time.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from vkconv.core import varying
from vkconv.core.dtypes import BOOL, FLOAT32, INT32, INT64, Array, Dtype, Shape
from vkconv.core.operands import constant, is_tensor
from vkconv.core.tensor import Tensor
from vkconv.functional.known import of_sizes
from vkconv.onnx import elements
from vkconv.onnx.model import OnnxNode

_FEW = 64
_TYPES = (INT64, INT32, FLOAT32)

_MOVES = {
    **dict.fromkeys(["Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"], slice(1)),
    **dict.fromkeys(["Squeeze", "Transpose", "Unsqueeze"], slice(1)),
    "Concat": slice(None),
    "Where": slice(1, None),
}
"""The operators that only move elements, with the inputs from which they take them."""


def _quotient(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        return a / b
    return a // b if (a < 0) == (b < 0) else -(-a // b)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Cast": lambda a: a,
    "Ceil": math.ceil,
    "Div": _quotient,
    "Equal": operator.eq,
    "Floor": math.floor,
    "Greater": operator.gt,
    "Less": operator.lt,
    "Max": lambda *values: max(values),
    "Min": lambda *values: min(values),
    "Mod": operator.mod,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
}


@dataclass(frozen=True, eq=False)
class SizeArray:
    """A few numbers, of which some vary."""

    items: Sequence[Any]
    shape: Shape
    dtype: Dtype
    on_device: Callable[[], Any] | None = None
    """For floats, it has the device work them out."""

    @functools.cached_property
    def tensor(self) -> Tensor:
        made = self.on_device() if self.on_device else of_sizes(self.items, self.dtype)
        return cast("Tensor", made).reshape(self.shape)

    @property
    def size(self) -> int:
        return len(self.items)

    def item(self) -> Any:
        (only,) = self.items
        return only

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return np.array(varying.fixed([*self.items]), self.dtype).reshape(self.shape)


def array_of(items: Sequence[Any], shape: Shape, dtype: Dtype = INT64) -> Any:
    """A plain array if nothing in it varies."""
    own = SizeArray(items, shape, dtype)
    return own if any(map(varying.varies, items)) else np.asarray(own)


def fixed(value: Any) -> Any:
    return constant(np.asarray(value)) if isinstance(value, SizeArray) else value


def as_operand(value: Any) -> Any:
    if not isinstance(value, SizeArray):
        return value
    return value.tensor if value.on_device or value.dtype.kind == "i" else fixed(value)


def evaluated(node: OnnxNode, inputs: list[Any], handler: Callable[[list[Any]], Any]) -> Any:
    """The results of a node of which some inputs vary. `handler` runs it as any other."""
    made = _on_host(node, inputs, handler)
    if isinstance(made, SizeArray) and made.dtype == FLOAT32:
        return replace(made, on_device=lambda: handler(inputs))
    return made


def _on_host(node: OnnxNode, inputs: list[Any], handler: Callable[[list[Any]], Any]) -> Any:
    if node.op in ("Shape", "Size"):
        return handler([constant(np.empty(inputs[0].shape))])
    data = _MOVES.get(node.op, slice(0))
    others = inputs[: data.start or 0] + inputs[data.stop or len(inputs) :]
    is_moved = SizeArray in map(type, inputs[data]) and all(map(_is_on_host, others))
    if is_moved and all(arrays := [*map(_few, inputs[data])]):
        return _moved(arrays, data, inputs, lambda given: handler([*map(fixed, given)]))  # type: ignore[arg-type]
    is_plain = node.op in _FORMULAS and not node.attributes.get("fmod")
    if is_plain and all(arrays := [*map(_few, inputs)]):
        dtype = BOOL if node.op in ("Equal", "Greater", "Less") else arrays[0].dtype  # type: ignore[union-attr]
        dtype = elements.dtype_of(node.attributes["to"]) if node.op == "Cast" else dtype
        if dtype in (*_TYPES, BOOL):
            return _mapped(_FORMULAS[node.op], arrays, dtype)  # type: ignore[arg-type]
    return handler(inputs)


def _is_on_host(value: object) -> bool:
    return not (is_tensor(value) and value.storage.is_traced)


def _few(value: object) -> SizeArray | None:
    if is_tensor(value) and value.storage.host is not None and value.dtype in _TYPES:
        is_few = value.size <= _FEW
        return (
            SizeArray(value.numpy().ravel().tolist(), value.shape, value.dtype) if is_few else None
        )
    return value if isinstance(value, SizeArray) else None


def _moved(
    arrays: list[SizeArray], data: slice, inputs: list[Any], handler: Callable[[list[Any]], Any]
) -> Any:
    """The handler moves the elements' numbers in their place."""
    items: list[Any] = []
    numbered, given = [], [*inputs]
    for array in arrays:
        numbered.append(constant(len(items) + np.arange(array.size).reshape(array.shape)))
        items += array.items
    given[data] = numbered

    def restored(y: Tensor) -> Any:
        return array_of([items[at] for at in y.numpy().flat], y.shape, arrays[0].dtype)

    made = handler(given)
    return tuple(map(restored, made)) if isinstance(made, tuple) else restored(made)


def _mapped(formula: Callable[..., Any], arrays: list[SizeArray], dtype: Dtype) -> Any:
    places = np.broadcast_arrays(*[np.arange(x.size).reshape(x.shape) for x in arrays])
    columns = [[x.items[at] for at in own.flat] for x, own in zip(arrays, places, strict=True)]
    results = map(functools.partial(_as_type, dtype), map(formula, *columns))
    return array_of([*results], places[0].shape, dtype)


def _as_type(dtype: Dtype, number: Any) -> Any:
    if dtype == BOOL:
        return bool(number)
    if dtype == FLOAT32:
        return varying.applied(_rounded, number)
    whole = math.trunc(number) if isinstance(number, float) else number
    if not np.iinfo(dtype).min <= whole <= np.iinfo(dtype).max:
        raise OverflowError("it wraps around")
    return whole


def _rounded(number: float) -> float:
    return float(np.float32(number))
