"""The standard operators of quantized models."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from onnx import TensorProto, helper

from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import INT32, Shape
from vkconv.core.operands import constant
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional import index
from vkconv.functional.call import Form, Options, parse
from vkconv.functional.matmul import linear, matmul
from vkconv.functional.operands import as_type
from vkconv.functional.quantized import accumulated, dequantized, quantized, requantized
from vkconv.ir.conv import Conv
from vkconv.onnx.operators.layers import AUTO_PAD, filter_rank, padding
from vkconv.onnx.registry import operator

_Factor = TypeVar("_Factor", Tensor, Tensor | None)


def along_axis(factor: _Factor, shape: Shape, axis: int, block_size: int = 0) -> _Factor:
    """A scale or a zero point so that it broadcasts: one number, one for each place on an axis, or
    one for each block of it.
    """
    if factor is None or factor.size == 1:
        return factor if factor is None else factor.reshape(())
    axis = parsing.axis("quantize", "axis", axis, len(shape))
    if not block_size:
        return factor.reshape(shape[axis], *[1] * (len(shape) - 1 - axis))
    return index.taken(factor, constant(np.arange(shape[axis]) // block_size), axis)


@operator(
    "QuantizeLinear",
    "com.microsoft.QuantizeLinear",
    choices={
        "output_dtype": (0, TensorProto.UINT8, TensorProto.INT8),
        "precision": (0, TensorProto.FLOAT),
    },
)
def quantize_linear(
    x: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    scale = along_axis(y_scale, x.shape, axis, block_size)
    zero = along_axis(y_zero_point, x.shape, axis, block_size)
    return quantized(
        x, scale, zero, helper.tensor_dtype_to_np_dtype(output_dtype or TensorProto.UINT8)
    )


@operator(
    "DequantizeLinear",
    "com.microsoft.DequantizeLinear",
    choices={"output_dtype": (0, TensorProto.FLOAT, TensorProto.FLOAT16)},
)
def dequantize_linear(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = helper.tensor_dtype_to_np_dtype(output_dtype) if output_dtype else x_scale.dtype
    scale = along_axis(x_scale, x.shape, axis, block_size)
    zero = along_axis(x_zero_point, x.shape, axis, block_size)
    return as_type(dequantized(x, scale, zero), dtype)


def matmul_sums(
    a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None, b_transposed: bool = False
) -> Tensor:
    if a_zero is not None and a_zero.ndim == 1:
        a_zero = along_axis(a_zero, a.shape, -2)
    if b_transposed:
        return accumulated(linear, a, a_zero, b, along_axis(b_zero, b.shape, 0), (1,))
    return accumulated(matmul, a, a_zero, b, b_zero, (max(0, b.ndim - 2),))


def _conv_sums(
    op: Conv, x: Tensor, x_zero: Tensor | None, w: Tensor, w_zero: Tensor | None
) -> Tensor:
    def product(images: Tensor, filters: Tensor) -> Tensor:
        return apply("conv", op, {"x": images, "w": filters})

    return accumulated(product, x, x_zero, w, along_axis(w_zero, w.shape, 0), (*range(1, w.ndim),))


@operator("MatMulInteger")
def matmul_integer(
    A: Tensor, B: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    return as_type(matmul_sums(A, a_zero_point, B, b_zero_point), INT32)


@operator("ConvInteger", choices=AUTO_PAD)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: PerAxis = 1,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: PerAxis = 1,
) -> Tensor:
    pairs = padding(auto_pad, pads, x.shape[2:], w.shape[2:], strides, dilations)
    op = parse(
        Form("conv", filter_rank(x, w, kernel_shape)), Options(strides, pairs, dilations, group)
    )
    return as_type(_conv_sums(op, x, x_zero_point, w, w_zero_point), INT32)


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    a_scale = along_axis(a_scale, a.shape, -2) if a_scale.ndim == 1 else a_scale
    return requantized(
        matmul_sums(a, a_zero_point, b, b_zero_point), a_scale, b_scale, y_scale, y_zero_point
    )


@operator("QLinearConv", choices=AUTO_PAD)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    B: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: PerAxis = 1,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: PerAxis = 1,
) -> Tensor:
    pairs = padding(auto_pad, pads, x.shape[2:], w.shape[2:], strides, dilations)
    op = parse(
        Form("conv", filter_rank(x, w, kernel_shape)), Options(strides, pairs, dilations, group)
    )
    sums = _conv_sums(op, x, x_zero_point, w, w_zero_point)
    sums = sums if B is None else sums + as_type(along_axis(B, sums.shape, 1), sums.dtype)
    return requantized(sums, x_scale, along_axis(w_scale, sums.shape, 1), y_scale, y_zero_point)
