"""The ops behind a tensor's operators and methods."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler import trace
from vkconv.compiler.apply import check_writable, compacted, write, write_through
from vkconv.core.methods import OPS
from vkconv.core.operands import is_real
from vkconv.core.tensor import Tensor
from vkconv.functional import (
    arithmetic,
    creation,
    elementwise,
    index,
    logic,
    matmul,
    rearrange,
    reduce,
    shape,
    subscripts,
)


def in_place(name: str, x: Tensor, other: ArrayLike) -> Any:
    """Weights never change. So with those, as with Python's numbers, `w += 1` is `w = w + 1`."""
    if not x.is_writable and x.storage.snapshot is not None:
        return NotImplemented
    check_writable(name, x)
    result = OPS[name](x, other)
    if result.shape != x.shape:
        raise ValueError(f"{name}: a result of {result.shape} cannot be written to {x.shape}")
    if not np.can_cast(result.dtype, x.dtype, "same_kind"):
        raise TypeError(
            f"{name}: a result of {result.dtype} cannot be written to a tensor of {x.dtype}. "
            "Write x = x + y in the place of x += y, or convert x first"
        )
    write(name, x, result)
    return x


for _module in (
    arithmetic,
    creation,
    elementwise,
    index,
    logic,
    matmul,
    rearrange,
    reduce,
    shape,
    subscripts,
):
    for _name, _op in vars(_module).items():
        if getattr(_op, "__module__", None) == _module.__name__:
            OPS[_name] = _op
OPS.update(in_place=in_place, is_real=is_real, compacted=compacted, packed=trace.packed)
OPS.update(write_through=write_through)
