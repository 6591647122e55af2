"""Random numbers. On each run the host draws a key for a node, and the device a stream from it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vkconv.core.dtypes import BOOL, Array, Dtype
from vkconv.core.tensor import Tensor
from vkconv.functional import random
from vkconv.functional.known import filled
from vkconv.functional.operands import as_type
from vkconv.onnx import elements, runtime
from vkconv.onnx.model import OnnxNode
from vkconv.onnx.operators.casts import TYPES
from vkconv.onnx.registry import REWRITES, helper_of, operator

_FLOATS = {"dtype": (1, 10, 11)}


@operator("vkconv.Key", on_host=True)
def key(*, generator: np.random.Generator) -> np.int64:
    return generator.integers(-(2**63), 2**63, dtype=np.int64)


def _keyed(node: OnnxNode) -> list[OnnxNode]:
    attributes = dict(node.attributes)
    seed = attributes.pop("seed", None)
    entropy = runtime.next_seed() if seed is None else int(np.float32(seed).view(np.uint32))
    drawing = helper_of(node, "Key", generator=np.random.default_rng(entropy))
    return [drawing, replace(node, inputs=(*node.inputs, *drawing.outputs), attributes=attributes)]


@operator("RandomUniform", choices=_FLOATS)
def random_uniform(
    key: Tensor, *, shape: Sequence[int], dtype: int = 1, high: float = 1.0, low: float = 0.0
) -> Tensor:
    bits = np.finfo(_dtype(dtype)).nmant + 1
    return as_type(random.uniform(shape, key, low, high, bits), _dtype(dtype))


@operator("RandomNormal", choices=_FLOATS)
def random_normal(
    key: Tensor, *, shape: Sequence[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    return random.normal(shape, key, mean, scale, _dtype(dtype))


@operator("RandomUniformLike", choices=_FLOATS)
def random_uniform_like(
    input: Tensor, key: Tensor, *, dtype: int = 0, high: float = 1.0, low: float = 0.0
) -> Tensor:
    return random_uniform(key, shape=input.shape, dtype=dtype or _number(input), high=high, low=low)


@operator("RandomNormalLike", choices=_FLOATS)
def random_normal_like(
    input: Tensor, key: Tensor, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    return random.normal(input.shape, key, mean, scale, _dtype(dtype or _number(input)))


@operator("Bernoulli", choices={"dtype": TYPES})
def bernoulli(input: Tensor, key: Tensor, *, dtype: int = 0) -> Tensor:
    """It has a handler because ONNX's function body draws doubles."""
    return random.bernoulli(input.shape, key, input, _dtype(dtype or _number(input)))


@operator("Multinomial", choices={"dtype": (6, 7)})
def multinomial(input: Tensor, key: Tensor, *, dtype: int = 6, sample_size: int = 1) -> Tensor:
    return random.categorical(input, key, sample_size, _dtype(dtype))


@operator("Dropout", known=("ratio", "training_mode"), outputs=2)
def dropout(
    data: Tensor,
    ratio: Array | float | None = None,
    training_mode: Array | None = None,
    key: Tensor | None = None,
    *,
    opset: int,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    share = 0.5 if ratio is None else np.asarray(ratio).item()
    if key is None or not training_mode or not share:
        return data, filled(data.shape, 1, BOOL if opset >= 10 else data.dtype)
    if not 0 <= share < 1:
        raise ValueError(f"ratio must be from 0 to below 1, got {share}")
    return random.dropout(data, key, share)


def _dtype(number: int) -> Dtype:
    return elements.dtype_of(number)


def _number(x: Tensor) -> int:
    return elements.number_of(x.dtype)


for _name in ("RandomUniform", "RandomNormal", "RandomUniformLike", "RandomNormalLike"):
    REWRITES[_name] = _keyed
REWRITES.update(Bernoulli=_keyed, Multinomial=_keyed)
REWRITES["Dropout"] = lambda node: _keyed(node) if any(node.inputs[2:]) else [node]
