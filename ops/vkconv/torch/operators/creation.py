"""Constants and random numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vkconv.core.dtypes import FLOAT16
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.functional import random
from vkconv.ir.elementwise import call
from vkconv.torch.operands import filled
from vkconv.torch.operators.elementwise import formula
from vkconv.torch.registry import current, handles, result_dtype


@handles("full")
def full(size: Sequence[int], value: Any) -> Any:
    return filled(size, value, result_dtype())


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


def _uniform(shape: Sequence[int]) -> Tensor:
    return random.uniform(shape, next(current.get().keys))


@handles("rand", random=True)
def rand(size: Sequence[int]) -> Tensor:
    """It is cut to the result's precision, since rounding could give 1."""
    inferred = current.get().node.meta["val"].dtype
    if inferred.itemsize == 4:
        return _uniform(size)
    steps = 2048.0 if result_dtype() == FLOAT16 else 256.0
    return formula(call("div", call("floor", call("mul", "a", steps)), steps), _uniform(size))


@handles("rand_like", random=True)
def rand_like(x: Any) -> Tensor:
    return rand(x.shape)


@handles("uniform", random=True)
def uniform(x: Any, low: float, high: float) -> Tensor:
    return formula(call("muladd", "a", float(high - low), float(low)), rand(x.shape))


@handles("randn", random=True)
def randn(size: Sequence[int]) -> Tensor:
    return random.normal(size, next(current.get().keys))


@handles("randn_like normal_functional", random=True)
def normal(x: Any, mean: float = 0, deviation: float = 1) -> Tensor:
    return random.normal(x.shape, next(current.get().keys), float(mean), float(deviation))


@handles("bernoulli bernoulli.p bernoulli.Tensor", random=True)
def bernoulli(x: Any, probability: Any = None) -> Tensor:
    return formula(
        call("less", "a", "b"), _uniform(x.shape), x if probability is None else probability
    )


@handles("native_dropout", random=True)
def dropout(x: Any, probability: float, train: bool | None) -> tuple[Any, Any]:
    probability = 0.0 if train is False else probability
    kept = _uniform(x.shape) >= probability
    scale = 1 / (1 - probability) if probability < 1 else 0.0
    return formula(call("mul", call("mul", "a", "b"), scale), x, kept), kept
