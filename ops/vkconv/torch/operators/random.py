"""Random numbers. Bad parameters raise eager PyTorch's errors."""

import math
from collections.abc import Sequence

import torch

from vkconv.core.tensor import Tensor
from vkconv.functional import random
from vkconv.torch.operators.casts import inferred_dtype
from vkconv.torch.registry import current, handles, result_dtype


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


@handles("bernoulli bernoulli.p bernoulli.Tensor", random=True)
def bernoulli(x: Tensor, probability: Tensor | float | None = None) -> Tensor:
    chance = x if probability is None else probability
    if not isinstance(chance, int | float):
        random.check_chances(chance, RuntimeError, "Expected p_in >= 0 && p_in <= 1 to be true")
    elif not 0 <= chance <= 1:
        raise RuntimeError(f"bernoulli_ expects p to be in [0, 1], but got p={chance}")
    return random.bernoulli(x.shape, _key(), chance, result_dtype())


@handles("native_dropout", random=True)
def dropout(x: Tensor, probability: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is not False and not 0 <= probability <= 1:
        raise RuntimeError(f"dropout expects p to be in [0, 1], but got p={probability}")
    return random.dropout(x, _key(), 0.0 if train is False else probability)
