"""Changes of type. The device keeps bfloat16 in float32, so a cast to it has to round."""

import torch

from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import function
from vkconv.functional.operands import as_type
from vkconv.functional.shape import broadcast_to
from vkconv.torch.registry import current, handles, result_dtype
from vkconv.torch.types import device_dtype

_NARROW = (torch.uint8, torch.int8, torch.int32, torch.float16, torch.bfloat16)


def inferred_dtype() -> torch.dtype:
    dtype: torch.dtype = current.get().node.meta["val"].dtype
    return dtype


def converted(x: Tensor, at: int, dtype: torch.dtype) -> Tensor:
    """The op's argument at this place, in one of PyTorch's types."""
    own = current.get().node.args[at].meta["val"].dtype
    if dtype == torch.bfloat16 and own != dtype:
        return function("round_bfloat16", x, dtype=device_dtype(dtype))
    return as_type(x, device_dtype(dtype))


@handles("_to_copy prims.convert_element_type")
def cast(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return converted(x, 0, inferred_dtype())


@handles("copy")
def copy(x: Tensor, source: Tensor, non_blocking: bool) -> Tensor:
    return broadcast_to(converted(source, 1, inferred_dtype()), x.shape)


def checked_number(value: float, count: int = 2) -> Tensor:
    """A number in the result's type. PyTorch raises if it does not fit, except that it lets a
    `count` of one element overflow float16.
    """
    elements = torch.full([min(max(count, 1), 2)], value, dtype=inferred_dtype(), device="cpu")
    return constant(elements[0].item(), result_dtype())


def fill_value(value: Tensor | float, count: int) -> Tensor:
    """The value for so many elements, in the result's type."""
    if isinstance(value, int | float):
        return checked_number(value, count)
    return converted(value, 1, inferred_dtype())


def promoted(a: Tensor | float, b: Tensor | float) -> list[Tensor | float]:
    """The op's first two operands, in the type that PyTorch gives both before it computes.

    A number, or a tensor without axes, gives way to the other's type: beside uint8, 300 is 44.
    """
    pairs = zip((a, b), current.get().node.args, strict=False)
    common = torch.result_type(
        *[x if isinstance(x, int | float) else n.meta["val"] for x, n in pairs]
    )
    if common not in _NARROW:
        return [a, b]
    return [
        torch.tensor(x, device="cpu").to(common).item()
        if isinstance(x, int | float)
        else converted(x, at, common)
        for at, x in enumerate((a, b))
    ]
