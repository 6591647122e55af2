"""Random numbers, for the front ends. An int64 key names a stream, which the device draws from."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vkconv.core.dtypes import FLOAT32, INT32, INT64, Dtype
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import evaluate, function
from vkconv.ir.elementwise import call

_ROW = 4096


def uniform(shape: Sequence[int], key: Any, first: int = 0) -> Tensor:
    """Multiples of 2⁻²⁴ below 1, from this place in the key's stream on."""
    count = math.prod(shape)
    places = np.arange(first, first + count, _ROW)[:, None], np.arange(min(count, _ROW))
    rows, columns = (constant(each, INT64) for each in places)
    bits = function("random_bits", rows, columns, key, dtype=INT32)
    return bits.reshape(math.prod(bits.shape))[:count].reshape(shape) * 2.0**-24


def normal(
    shape: Sequence[int], key: Any, mean: float = 0.0, scale: float = 1.0, dtype: Dtype = FLOAT32
) -> Tensor:
    """By the Box-Muller transform."""
    radius = call("sqrt", call("mul", call("log", call("sub", 1.0, "a")), -2.0))
    standard = call("mul", radius, call("cos", call("mul", "b", math.tau)))
    uniforms = uniform(shape, key), uniform(shape, key, math.prod(shape))
    return evaluate("normal", call("muladd", standard, scale, mean), *uniforms, dtype=dtype)
