"""Reading the inputs that a handler gets as arrays."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from vkconv.core.dtypes import Array

Ints: TypeAlias = int | Sequence[int] | Array
"""A known input, or the attribute that it was in earlier opsets."""


def ints(value: Ints) -> list[int]:
    return [*map(int, np.asarray(value).ravel().tolist())]
