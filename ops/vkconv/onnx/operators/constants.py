"""Constants and shape arithmetic, which are folded on the host."""

import math
from typing import Any

import numpy as np

from vkconv.onnx.registry import check_size, ints, operator

SHAPE_READERS = ("Shape", "Size")
"""Their results are known when a plan is made, even if their input is a tensor."""


@operator("Constant", runs="host")
def constant(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    typed = [(value_float, "f4"), (value_floats, "f4"), (value_int, "i8"), (value_ints, "i8")]
    given = [np.asarray(each, kind) for each, kind in [(value, None), *typed] if each is not None]
    if len(given) != 1:
        raise ValueError(f"it must have one value, and has {len(given)}")
    return given[0]


@operator("ConstantOfShape", runs="host", known=("input",))
def constant_of_shape(input: Any, *, value: Any = None) -> Any:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    check_size(ints(input), fill.itemsize)
    return np.broadcast_to(fill, ints(input))


@operator("Range", runs="host", known=("start", "limit", "delta"), choices={"stash_type": [1]})
def range_(start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Any:
    count = max(0, math.ceil((limit.item() - start.item()) / delta.item()))
    check_size([count], 8)
    return (start.item() + np.arange(count) * delta.item()).astype(start.dtype)


@operator("Shape", runs="both", moves=True)
def shape(data: Any, *, start: int = 0, end: int | None = None) -> Any:
    return np.array(data.shape[start:end], np.int64)


@operator("Size", runs="both", moves=True)
def size(data: Any) -> Any:
    return np.array(math.prod(data.shape), np.int64)


def broadcast(function: Any, *arrays: Any) -> Any:
    check_size(np.broadcast_shapes(*(a.shape for a in arrays)), max(a.itemsize for a in arrays))
    return function(*arrays)


@operator("Mod", runs="host")
def mod(A: Any, B: Any, *, fmod: int = 0) -> Any:
    return broadcast(np.fmod if fmod else np.mod, A, B)


for _name, _function in {
    "And": np.logical_and,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Round": np.round,
    "Where": np.where,
}.items():
    operator(_name, runs="host")((lambda f: lambda *inputs: broadcast(f, *inputs))(_function))
