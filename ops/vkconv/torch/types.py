"""PyTorch's element types, strides and errors, in our terms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from vkconv.core import dtypes
from vkconv.core.dtypes import Dtype, Shape
from vkconv.core.view import Order

DTYPES: dict[torch.dtype, Dtype] = {
    **{getattr(torch, dtype.name): dtype for dtype in dtypes.DEVICE_TYPES},
    torch.bfloat16: dtypes.FLOAT32,
}


class OutOfRangeError(IndexError, RuntimeError):
    """For a bad index, eager PyTorch raises the one in some ops and the other in others."""


def device_dtype(dtype: torch.dtype) -> Dtype:
    """A float64 gets here only as a single number, which is how PyTorch passes Python's floats."""
    return dtypes.FLOAT32 if dtype == torch.float64 else DTYPES[dtype]


def is_a_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def hint(number: Any) -> Any:
    """A symbolic number as it was when the graph was traced. None if data decides it."""
    is_symbolic = isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool)
    return number.node.hint if is_symbolic else number


def hints(numbers: Sequence[object]) -> Shape:
    return tuple(map(hint, numbers))


def memory_order(tensor: torch.Tensor) -> Order:
    """Its axes from the outermost in memory to the innermost."""
    shape, strides = hints(tensor.shape), hints(tensor.stride())
    if None in (*shape, *strides):
        return tuple(range(len(shape)))
    return tuple(sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1)))
