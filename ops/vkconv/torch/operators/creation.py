"""Constants."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vkconv.core.operands import constant
from vkconv.torch.operands import filled
from vkconv.torch.operators import casts
from vkconv.torch.registry import handles, result_dtype


@handles("full")
def full(size: Sequence[int], value: Any) -> Any:
    return filled(size, casts.fill_value(value, math.prod(size)), result_dtype())


@handles("full_like fill.Scalar fill.Tensor")
def full_like(x: Any, value: Any) -> Any:
    return full(x.shape, value)


@handles("new_full")
def new_full(x: Any, size: Sequence[int], value: Any) -> Any:
    return full(size, value)


@handles("scalar_tensor")
def scalar_tensor(value: Any) -> Any:
    return full((), value)


@handles("empty.memory_format empty_strided empty_permuted")
def empty(size: Sequence[int], *layout: Any) -> Any:
    return full(size, 0)


@handles("new_empty new_empty_strided")
def new_empty(x: Any, size: Sequence[int], *layout: Any) -> Any:
    return full(size, 0)


@handles("arange.start_step")
def arange(start: float, end: float, step: float) -> Any:
    count = max(math.ceil((end - start) / step), 0)
    if result_dtype().kind != "f":
        start, step = int(start), int(step)
    return constant(start + step * np.arange(count), result_dtype())


@handles("prims.iota")
def iota(length: int, *, start: int, step: int, requires_grad: bool) -> Any:
    return constant(start + step * np.arange(length), result_dtype())
