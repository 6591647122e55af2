"""Changes of type. Types that the device lacks exist only on the host."""

from dataclasses import replace

import numpy as np

from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor
from vkconv.functional.operands import as_type
from vkconv.onnx import elements
from vkconv.onnx.model import OnnxNode
from vkconv.onnx.registry import REWRITES, helper_of, operator
from vkrt import UnsupportedError

TYPES = [elements.number_of(np.dtype(code)) for code in "efd?bhiqBHIQ"]


@operator("Cast", never_shrinks=True, choices={"to": TYPES})
def cast(input: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` concern only the 8-bit floats, which are refused."""
    dtype = elements.dtype_of(to)
    if to not in TYPES:
        raise UnsupportedError(f"it cannot cast to {dtype}")
    return as_type(input, dtype)


@operator("CastLike", never_shrinks=True, known=("target_type",))
def cast_like(
    input: Tensor, target_type: Array, *, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    return cast(input, to=elements.number_of(target_type.dtype))


@operator("BitCast", on_host=True, choices={"to": TYPES})
def bit_cast(input: Array, *, to: int) -> Array:
    dtype = elements.dtype_of(to)
    if dtype.itemsize != input.itemsize:
        raise TypeError(f"{input.dtype} and {dtype} have different sizes")
    return input.view(np.uint8) != 0 if dtype.kind == "b" else input.copy().view(dtype)


@operator("vkconv.TypeOf", describes=True)
def type_of(value: Tensor) -> Array:
    return np.zeros((), value.dtype)


def _with_only_the_type(node: OnnxNode) -> list[OnnxNode]:
    """So a constant that is cast to a tensor's type is still a constant."""
    typing = helper_of(node, "TypeOf", node.inputs[1])
    return [typing, replace(node, inputs=(node.inputs[0], *typing.outputs))]


REWRITES["CastLike"] = _with_only_the_type
