"""The standard operators of quantized models."""

from vkconv.core.dtypes import FLOAT32
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.functional.quantized import (
    along_axis,
    conv_sums,
    dequantized,
    dynamically_quantized,
    levels_of,
    matmul_sums,
    quantized,
    scaled_sums,
)
from vkconv.functional.sliding_window import SlidingWindow
from vkconv.onnx import elements
from vkconv.onnx.operators.layers import AUTO_PAD
from vkconv.onnx.registry import operator


@operator(
    "QuantizeLinear",
    "com.microsoft.QuantizeLinear",
    choices={
        "output_dtype": (0, elements.UINT8, elements.INT8, elements.UINT16, elements.INT16),
        "precision": (0, elements.FLOAT),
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
    return quantized(x, scale, zero, elements.dtype_of(output_dtype or elements.UINT8))


@operator(
    "DequantizeLinear",
    "com.microsoft.DequantizeLinear",
    choices={"output_dtype": (0, elements.FLOAT, elements.FLOAT16)},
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
    dtype = elements.dtype_of(output_dtype) if output_dtype else x_scale.dtype
    scale = along_axis(x_scale, x.shape, axis, block_size)
    zero = along_axis(x_zero_point, x.shape, axis, block_size)
    return dequantized(x, scale, zero, dtype=dtype)


@operator("vkconv.QuantizeToFloats")
def quantize_to_floats(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    of: int,
    axis: int = 1,
    block_size: int = 0,
) -> Tensor:
    """See `wide_levels.py`."""
    given = scale, constant(0, FLOAT32) if zero is None else zero
    scale, zero = (along_axis(each, x.shape, axis, block_size) for each in given)
    return levels_of(x, scale, zero, elements.dtype_of(of))


operator("DynamicQuantizeLinear", outputs=3)(dynamically_quantized)


@operator("MatMulInteger")
def matmul_integer(
    A: Tensor, B: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    return matmul_sums(A, a_zero_point, B, b_zero_point)


@operator("ConvInteger", choices=AUTO_PAD)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    window: SlidingWindow,
    group: int = 1,
) -> Tensor:
    return conv_sums(window, group, x, x_zero_point, w, w_zero_point)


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
    sums = matmul_sums(a, a_zero_point, b, b_zero_point)
    return quantized(scaled_sums(sums, a_scale, b_scale), y_scale, y_zero_point)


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
    window: SlidingWindow,
    group: int = 1,
) -> Tensor:
    sums = conv_sums(window, group, x, x_zero_point, w, w_zero_point, B)
    y = scaled_sums(sums, x_scale, along_axis(w_scale, sums.shape, 1))
    return quantized(y, y_scale, y_zero_point)
