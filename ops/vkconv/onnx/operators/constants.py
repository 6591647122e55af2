"""Constants and shape arithmetic, which are folded on the host."""

from collections.abc import Sequence

import numpy as np

from vkconv.core.dtypes import Array
from vkconv.core.operands import check_size
from vkconv.core.tensor import Tensor
from vkconv.functional.known import counted
from vkconv.functional.shape import broadcast_to
from vkconv.onnx import elements, shapes
from vkconv.onnx.operands import ints
from vkconv.onnx.registry import operator


@operator("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Array:
    typed = [(value_float, "f4"), (value_floats, "f4"), (value_int, "i8"), (value_ints, "i8")]
    given = [np.asarray(each, kind) for each, kind in [(value, None), *typed] if each is not None]
    if len(given) != 1:
        raise ValueError(f"it must have one value, and has {len(given)}")
    return given[0]


@operator("ConstantOfShape", known=("input",))
def constant_of_shape(input: Array, *, value: Array | None = None) -> Array | Tensor:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    check_size(ints(input), fill.itemsize)
    if isinstance(input, shapes.SizeArray):
        return broadcast_to(Tensor.on_host(fill), ints(input))
    return np.broadcast_to(fill, ints(input))


@operator("Range", known=("start", "limit", "delta"), choices={"stash_type": [1]})
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Tensor:
    return counted(start.item(), limit.item(), delta.item(), start.dtype)


@operator("Shape", describes=True)
def shape(data: Tensor, *, start: int = 0, end: int | None = None) -> object:
    part = data.shape[start:end]
    return shapes.array_of(part, (len(part),))


@operator("Size", describes=True)
def size(data: Tensor) -> object:
    return shapes.array_of([data.size], ())


@operator("EyeLike", describes=True)
def eye_like(input: Tensor, *, dtype: int | None = None, k: int = 0) -> Array:
    rows, columns = input.shape
    own = elements.dtype_of(dtype) if dtype else input.dtype
    check_size(input.shape, own.itemsize)
    return np.eye(rows, columns, k, own)
