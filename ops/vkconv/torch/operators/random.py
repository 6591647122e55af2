"""Random numbers. Bad parameters raise eager PyTorch's errors."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from vkconv.compiler import guards
from vkconv.core.dtypes import FLOAT32
from vkconv.core.tensor import Tensor
from vkconv.functional import random
from vkconv.functional.index import top_places
from vkconv.functional.operands import as_type
from vkconv.torch.operators.casts import inferred_dtype
from vkconv.torch.registry import current, handles, require, result_dtype


def _key() -> Tensor:
    return next(current.get().keys)


@handles("rand", random=True)
def rand(size: Sequence[int], low: float = 0, high: float = 1) -> Tensor:
    limits = torch.finfo(inferred_dtype())
    if not (limits.min <= low <= high <= limits.max and high - low <= limits.max):
        raise RuntimeError(
            f"uniform_ expects to return a [from, to) range, but found from={low}, to={high}"
        )
    return random.uniform(size, _key(), low, high, bits=1 - round(math.log2(limits.eps)))


@handles("rand_like uniform", random=True)
def uniform(x: Tensor, low: float = 0, high: float = 1) -> Tensor:
    return rand(x.shape, low, high)


@handles("randn", random=True)
def randn(size: Sequence[int]) -> Tensor:
    return random.normal(size, _key(), 0, 1)


@handles("randn_like normal_functional", random=True)
def normal(x: Tensor, mean: float = 0, deviation: float = 1) -> Tensor:
    if not deviation >= 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {deviation}")
    return random.normal(x.shape, _key(), mean, deviation)


@handles("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor", random=True)
def normal_around(mean: Tensor | float, deviation: Tensor | float) -> Tensor:
    if isinstance(deviation, int | float):
        require(deviation >= 0, "a negative deviation")
    else:
        guards.require(deviation >= 0, RuntimeError, "normal expects all elements of std >= 0.0")
    shape = np.broadcast_shapes(*[getattr(each, "shape", ()) for each in (mean, deviation)])
    return randn(shape) * deviation + mean


@handles("bernoulli bernoulli.p bernoulli.Tensor", random=True)
def bernoulli(x: Tensor, probability: Tensor | float | None = None) -> Tensor:
    chance = x if probability is None else probability
    if not isinstance(chance, int | float):
        random.check_chances(chance, RuntimeError, "Expected p_in >= 0 && p_in <= 1 to be true")
    elif not 0 <= chance <= 1:
        raise RuntimeError(f"bernoulli_ expects p to be in [0, 1], but got p={chance}")
    return random.bernoulli(x.shape, _key(), chance, result_dtype())


@handles("random random.to random.from", random=True)
def integers(x: Tensor, *ends: int | None) -> Tensor:
    dtype = inferred_dtype()
    # PyTorch may refuse the ends.
    torch.empty(1, dtype=dtype, device="cpu").random_(*ends, generator=torch.Generator())
    low, high = (0, *ends, None)[len(ends) == 2 :][:2]
    if high is None and dtype.is_floating_point:
        high = round(2 / torch.finfo(dtype).eps) + 1
    elif high is None:
        high = 2 if dtype == torch.bool else torch.iinfo(dtype).max + 1
    assert low is not None
    require(high - low <= 1 << 63 and dtype != torch.bfloat16, "this range or type")
    return random.integers(x.shape, _key(), low, high - low)


@handles("randperm randperm.generator", random=True)
def permutation(count: int) -> Tensor:
    require(inferred_dtype() in (torch.int64, torch.int32), "this type")
    return top_places(random.integers([count], _key(), 0, 1 << 63), count, 0)


@handles("exponential", random=True)
def exponential(x: Tensor, rate: float) -> Tensor:
    require(rate > 0 and x.dtype.kind == "f", "this rate or type")
    return random.exponential(x.shape, _key()) / rate


@handles("multinomial", random=True)
def multinomial(x: Tensor, count: int, replacement: bool) -> Tensor:
    require(x.size and count > 0 and x.dtype.kind == "f", "these arguments")
    require(replacement or count <= x.shape[-1], "more samples than classes")
    weights = as_type(x, FLOAT32).reshape(-1, x.shape[-1])
    message = "probability tensor contains either `inf`, `nan` or element < 0"
    guards.require((weights >= 0) & (weights < math.inf), RuntimeError, message)
    message = "invalid multinomial distribution (sum of probabilities <= 0)"
    guards.require(weights.max(1) > 0, RuntimeError, message)
    return random.weighted(weights, _key(), count, replacement).reshape(*x.shape[:-1], count)


@handles("native_dropout", random=True)
def dropout(x: Tensor, probability: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is not False and not 0 <= probability <= 1:
        raise RuntimeError(f"dropout expects p to be in [0, 1], but got p={probability}")
    return random.dropout(x, _key(), 0.0 if train is False else probability)
