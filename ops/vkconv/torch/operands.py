"""PyTorch's rules for a handler's operands."""

from collections.abc import Sequence

from vkconv.core.dtypes import Shape
from vkconv.core.tensor import Tensor
from vkconv.functional.operands import as_type
from vkconv.torch.registry import result_dtype


def in_result_type(x: Tensor) -> Tensor:
    """This also widens int32 places, which stand for int64 until an op needs more."""
    return as_type(x, result_dtype())


def with_an_axis(x: Tensor) -> Tensor:
    """PyTorch lets a single number have the axis 0."""
    return x if x.shape else x.reshape(1)


def axis_of(x: Tensor, dim: int) -> int:
    return dim % max(x.ndim, 1)


def axes_of(x: Tensor, dims: int | Sequence[int] | None) -> Shape:
    """None, and an empty list, mean all axes. A single number has none."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return tuple(sorted({dim % x.ndim for dim in listed})) if x.ndim else ()
