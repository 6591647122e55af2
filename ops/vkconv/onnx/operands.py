"""Reading the inputs that a handler gets as arrays."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from vkconv.core.dtypes import Array
from vkconv.onnx.shapes import SizeArray

Ints: TypeAlias = int | Sequence[int] | Array | SizeArray
"""A known input, or the attribute that it was in earlier opsets."""


def ints(value: Ints) -> list[int]:
    if isinstance(value, SizeArray) and value.dtype.kind == "i":
        return [*value.items]
    return [*map(int, np.asarray(value).ravel().tolist())]
