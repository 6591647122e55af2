"""Random numbers. On each run the host draws a key for a node, and the device a stream from it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from vkconv.core.dtypes import FLOAT32, Dtype
from vkconv.core.tensor import Tensor
from vkconv.functional import index
from vkconv.functional.elementwise import evaluate
from vkconv.functional.random import normal, uniform
from vkconv.functional.reduce import reduced, softmax
from vkconv.ir.elementwise import call
from vkconv.onnx.model import Node
from vkconv.onnx.operands import check_size
from vkconv.onnx.registry import REWRITES, helper_of, operator

_FLOATS = {"dtype": (1, 10)}

_seeds = [np.random.SeedSequence()]


def set_seed(seed: int) -> None:
    """For the nodes that have no seed of their own, in the sessions that are made from now on."""
    _seeds[0] = np.random.SeedSequence(seed % 2**64)


@operator("vkconv.Key", runs="host")
def key(*, generator: np.random.Generator) -> Any:
    return generator.integers(-(2**63), 2**63, (), np.int64)


def _keyed(node: Node) -> list[Node]:
    attributes = dict(node.attributes)
    seed = attributes.pop("seed", None)
    entropy = _seeds[0].spawn(1)[0] if seed is None else int(np.float32(seed).view(np.uint32))
    drawing = helper_of(node, "Key", generator=np.random.default_rng(entropy))
    return [drawing, replace(node, inputs=(*node.inputs, *drawing.outputs), attributes=attributes)]


@operator("RandomUniform", choices=_FLOATS)
def random_uniform(
    key: Any, *, shape: Any, dtype: int = 1, high: float = 1.0, low: float = 0.0
) -> Tensor:
    formula = call("muladd", "a", high - low, low)
    return evaluate("uniform", formula, uniform(_fitting(shape), key), dtype=_dtype(dtype))


@operator("RandomNormal", choices=_FLOATS)
def random_normal(
    key: Any, *, shape: Any, dtype: int = 1, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    return normal(_fitting(shape), key, mean, scale, _dtype(dtype))


@operator("RandomUniformLike", choices=_FLOATS)
def random_uniform_like(
    input: Any, key: Any, *, dtype: int = 0, high: float = 1.0, low: float = 0.0
) -> Tensor:
    return random_uniform(key, shape=input.shape, dtype=dtype or _number(input), high=high, low=low)


@operator("RandomNormalLike", choices=_FLOATS)
def random_normal_like(
    input: Any, key: Any, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    return random_normal(
        key, shape=input.shape, dtype=dtype or _number(input), mean=mean, scale=scale
    )


@operator("Bernoulli", choices={"dtype": (1, 2, 3, 6, 7, 9, 10)})
def bernoulli(input: Any, key: Any, *, dtype: int = 0) -> Any:
    """ONNX's body for it draws doubles."""
    return (uniform(input.shape, key) < input).astype(_dtype(dtype or _number(input)))


@operator("Multinomial", choices={"dtype": (6, 7)})
def multinomial(input: Any, key: Any, *, dtype: int = 6, sample_size: int = 1) -> Tensor:
    totals = index.cumulative("sum", softmax(input.astype(FLOAT32)), 1)[:, None]
    draws = uniform((len(input), sample_size, 1), key) * totals[..., -1:]
    return reduced("sum", totals[..., :-1] <= draws, "sum", (2,), False, _dtype(dtype))


def _fitting(shape: Any) -> Any:
    check_size([math.prod(shape) >> 12], 8)  # The places at which the rows of the stream start.
    return shape


def _dtype(number: int) -> Dtype:
    return helper.tensor_dtype_to_np_dtype(number)


def _number(x: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(x.dtype)


for _name in ("RandomUniform", "RandomNormal", "RandomUniformLike", "RandomNormalLike"):
    REWRITES[_name] = _keyed
REWRITES.update(Bernoulli=_keyed, Multinomial=_keyed)
