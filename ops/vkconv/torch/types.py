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
    torch.complex64: dtypes.FLOAT32,  # In pairs.
}
DOUBLES = (torch.float64, torch.complex128)


class OutOfRangeError(IndexError, RuntimeError):
    """For a bad index, eager PyTorch raises the one in some ops and the other in others."""


def device_dtype(dtype: torch.dtype) -> Dtype:
    """A double gets here only as a single number, which is how PyTorch passes Python's."""
    return dtypes.FLOAT32 if dtype in DOUBLES else DTYPES[dtype]


def is_a_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def is_complex(value: object) -> bool:
    return value.is_complex() if isinstance(value, torch.Tensor) else isinstance(value, complex)


def hint(number: Any) -> Any:
    """A symbolic number as it was when the graph was traced. None if data decides it."""
    is_symbolic = isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool)
    return number.node.hint if is_symbolic else number


def hints(numbers: Sequence[object]) -> Shape:
    return tuple(map(hint, numbers))


def device_shape(tensor: torch.Tensor) -> Shape:
    """Complex numbers have a last axis for their two parts."""
    return (*hints(tensor.shape), 2) if tensor.is_complex() else hints(tensor.shape)


def memory_order(tensor: torch.Tensor) -> Order:
    """The axes of its `device_shape`, from the outermost in memory to the innermost."""
    shape, strides = hints(tensor.shape), hints(tensor.stride())
    order = list(range(len(shape)))
    if None not in (*shape, *strides):
        order.sort(key=lambda axis: (-strides[axis], shape[axis] == 1))
    return (*order, len(order)) if tensor.is_complex() else tuple(order)
