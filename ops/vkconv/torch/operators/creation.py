"""Constants."""

import math
from collections.abc import Sequence

from vkconv.core.tensor import Tensor
from vkconv.functional.known import counted, filled
from vkconv.torch.operators import casts
from vkconv.torch.registry import handles, result_dtype


@handles("full")
def full(size: Sequence[int], value: Tensor | float) -> Tensor:
    return filled(size, casts.fill_value(value, math.prod(size)), result_dtype())


@handles("full_like fill.Scalar fill.Tensor")
def full_like(x: Tensor, value: Tensor | float) -> Tensor:
    return full(x.shape, value)


@handles("new_full")
def new_full(x: Tensor, size: Sequence[int], value: float) -> Tensor:
    return full(size, value)


@handles("scalar_tensor")
def scalar_tensor(value: float) -> Tensor:
    return full((), value)


@handles("empty.memory_format empty_strided empty_permuted")
def empty(size: Sequence[int], *layout: object) -> Tensor:
    return full(size, 0)


@handles("new_empty new_empty_strided")
def new_empty(x: Tensor, size: Sequence[int], *layout: object) -> Tensor:
    return full(size, 0)


@handles("arange.start_step")
def arange(start: float, end: float, step: float) -> Tensor:
    return counted(start, end, step, result_dtype())


@handles("prims.iota")
def iota(length: int, *, start: int, step: int, requires_grad: bool) -> Tensor:
    return counted(start, start + length * step, step, result_dtype())
