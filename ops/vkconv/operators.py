"""The ops behind the operators of tensors and weights."""

import functools
from collections.abc import Callable
from typing import Any

from vkconv.elementwise.ops import function
from vkconv.products import matmul
from vkconv.shape.ops import sliced
from vkconv.tensor import Tensor
from vkconv.weights import operand

BINARY: dict[str, Callable[[Any, Any], Tensor]] = {
    **{name: functools.partial(function, name) for name in ("add", "sub", "mul", "div")},
    "matmul": matmul,
    "slice": lambda x, index: sliced(operand(x, "slice", "x"), index),
}
