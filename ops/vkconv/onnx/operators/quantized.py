"""Quantized models. Their weights stay 8-bit on the device, and are widened as a run needs them.

The products are taken in float32, on whole numbers, and so are exact.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32, INT8, INT32, UINT8, Dtype, Shape
from vkconv.core.tensor import Tensor
from vkconv.core.weights import from_array
from vkconv.functional import index
from vkconv.functional.call import Form, Options, parse
from vkconv.functional.elementwise import evaluate, function
from vkconv.functional.matmul import linear, matmul
from vkconv.ir.elementwise import call
from vkconv.ir.quantized import Dequantize
from vkconv.onnx.operands import as_type, derived, typed
from vkconv.onnx.operators.layers import AUTO_PAD, filter_rank, padding
from vkconv.onnx.registry import operator
from vkrt import UnsupportedError

_EXACT = 1 << 24  # float32 holds every integer below this.


def dequantized(x: Any, scale: Any, zero: Any) -> Tensor:
    """In float32. The scale and the zero point, which may be None, broadcast to x."""
    zero = typed(0, x.dtype) if zero is None else zero
    if not _is_stored_in_bytes(x):
        return evaluate(
            "dequantize", call("mul", call("sub", "a", "b"), "c"), x, zero, scale, dtype=FLOAT32
        )
    return _widened(_words(x), x.shape, x.dtype, scale, zero)


def quantized(x: Any, scale: Any, zero: Any, dtype: Dtype = UINT8) -> Tensor:
    """Of the zero point's type, if there is one."""
    zero = typed(0, dtype) if zero is None else zero
    limits, steps = np.iinfo(zero.dtype), call("add", call("round", call("div", "a", "b")), "c")
    held = call("clip", steps, float(limits.min), float(limits.max))
    return evaluate("quantize", held, x, scale, zero, dtype=zero.dtype)


def is_table(x: Any) -> bool:
    """Whether it is an 8-bit constant whose rows are whole words."""
    return _is_stored_in_bytes(x) and math.prod(x.shape[1:]) % 4 == 0


def rows_of(table: Tensor, indices: Any) -> Any:
    words = index.take(_words(table).reshape(len(table), -1), indices, 0)
    shape = (*indices.shape, *table.shape[1:])
    return _widened(words, shape, table.dtype, typed(1, FLOAT32), typed(0, FLOAT32)).astype(
        table.dtype
    )


def _is_stored_in_bytes(x: Any) -> bool:
    return x.host is not None and x.dtype in (INT8, UINT8) and x.ndim > 1 and 0 not in x.shape


def _words(x: Tensor) -> Tensor:
    def packed() -> Tensor:
        data = np.asarray(x).ravel()
        return from_array(np.pad(data, (0, -len(data) % 4)).view(INT32))

    return derived("words", packed, x)


def _widened(words: Any, shape: Shape, dtype: Dtype, scale: Any, zero: Any) -> Tensor:
    given = {"x": words, "scale": as_type(scale, FLOAT32), "zero": as_type(zero, FLOAT32)}
    return apply("dequantize", Dequantize(shape, dtype == INT8), given)


def along_axis(factor: Any, shape: Shape, axis: int, block_size: int = 0) -> Any:
    """A scale or a zero point so that it broadcasts: one number, one for each place on an axis, or
    one for each block of it.
    """
    if factor is None or math.prod(factor.shape) == 1:
        return factor if factor is None else factor.reshape(())
    axis = parsing.axis("quantize", "axis", axis, len(shape))
    if not block_size:
        return factor.reshape(shape[axis], *[1] * (len(shape) - 1 - axis))
    return index.take(factor, typed(np.arange(shape[axis]) // block_size), axis)


@operator(
    "QuantizeLinear",
    "com.microsoft.QuantizeLinear",
    choices={
        "output_dtype": (0, TensorProto.UINT8, TensorProto.INT8),
        "precision": (0, TensorProto.FLOAT),
    },
)
def quantize_linear(
    x: Any,
    y_scale: Any,
    y_zero_point: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    scale, zero = (along_axis(each, x.shape, axis, block_size) for each in (y_scale, y_zero_point))
    return quantized(x, scale, zero, INT8 if output_dtype == TensorProto.INT8 else UINT8)


@operator(
    "DequantizeLinear",
    "com.microsoft.DequantizeLinear",
    choices={"output_dtype": (0, TensorProto.FLOAT, TensorProto.FLOAT16)},
)
def dequantize_linear(
    x: Any,
    x_scale: Any,
    x_zero_point: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    dtype = helper.tensor_dtype_to_np_dtype(output_dtype) if output_dtype else x_scale.dtype
    scale, zero = (along_axis(each, x.shape, axis, block_size) for each in (x_scale, x_zero_point))
    return as_type(dequantized(x, scale, zero), dtype)


def _accumulated(
    product: Callable[[Any, Any], Tensor], x: Any, x_zero: Any, w: Any, w_zero: Any, axes: Shape
) -> Tensor:
    """The exact product of x and w less their zero points, which sums over these axes of w.

    It is float32 if no sum can be too large for that. Otherwise x goes through in digits.
    """
    rest, factors = (
        dequantized(v, typed(1, FLOAT32), zero) for v, zero in ((x, x_zero), (w, w_zero))
    )
    mass = 255 * math.prod(w.shape[axis] for axis in axes)
    if w.host is not None and (w_zero is None or w_zero.host is not None):
        zeros = [] if w_zero is None else [w_zero]
        mass = derived(f"mass {axes}", functools.partial(_mass, axes, w, *zeros), w, *zeros)
    if 255 * mass < _EXACT:
        return product(rest, factors)
    if (bits := (_EXACT // mass).bit_length() - 1) < 1:
        raise UnsupportedError(f"its weights {w.shape} give sums that are too long")
    parts = []
    for shift in range(0, 8, bits):
        digits = function("fmod", rest, 1 << bits)
        rest = (rest - digits) / (1 << bits)
        parts.append(product(digits, factors).astype(INT32) * (1 << shift))
    return functools.reduce(Tensor.__add__, parts)


def _mass(axes: Shape, w: Tensor, zero: Any = 0) -> int:
    """The largest sum of the magnitudes of one output's weights."""
    return int(abs(np.asarray(w, np.int16) - np.asarray(zero, np.int16)).sum(axes).max(initial=0))


def matmul_sums(a: Any, a_zero: Any, b: Any, b_zero: Any, b_transposed: bool = False) -> Tensor:
    if a_zero is not None and a_zero.ndim == 1:
        a_zero = along_axis(a_zero, a.shape, -2)
    if b_transposed:
        return _accumulated(linear, a, a_zero, b, along_axis(b_zero, b.shape, 0), (1,))
    return _accumulated(matmul, a, a_zero, b, b_zero, (max(0, b.ndim - 2),))


def _conv_sums(x: Any, x_zero: Any, w: Any, w_zero: Any, window: tuple[Any, ...]) -> Tensor:
    auto_pad, dilations, group, kernel_shape, pads, strides = window
    pairs = padding(auto_pad, pads, x.shape[2:], w.shape[2:], strides, dilations)
    op = parse(
        Form("conv", filter_rank(x, w, kernel_shape)), Options(strides, pairs, dilations, group)
    )

    def product(images: Any, filters: Any) -> Tensor:
        return apply("conv", op, {"x": images, "w": filters})

    return _accumulated(
        product, x, x_zero, w, along_axis(w_zero, w.shape, 0), tuple(range(1, w.ndim))
    )


@operator("MatMulInteger")
def matmul_integer(A: Any, B: Any, a_zero_point: Any = None, b_zero_point: Any = None) -> Any:
    return as_type(matmul_sums(A, a_zero_point, B, b_zero_point), INT32)


@operator("ConvInteger", choices=AUTO_PAD)
def conv_integer(
    x: Any,
    w: Any,
    x_zero_point: Any = None,
    w_zero_point: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = 1,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> Any:
    window = (auto_pad, dilations, group, kernel_shape, pads, strides)
    return as_type(_conv_sums(x, x_zero_point, w, w_zero_point, window), INT32)


def requantized(sums: Tensor, a_scale: Any, b_scale: Any, y_scale: Any, y_zero: Any) -> Tensor:
    """The scales are combined first, as in onnxruntime, so that the same ties round alike."""
    ratio = evaluate(
        "scale", call("div", call("mul", "a", "b"), "c"), a_scale, b_scale, y_scale, dtype=FLOAT32
    )
    return quantized(function("mul", sums, ratio, dtype=FLOAT32), 1.0, y_zero)


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Any,
    a_scale: Any,
    a_zero_point: Any,
    b: Any,
    b_scale: Any,
    b_zero_point: Any,
    y_scale: Any,
    y_zero_point: Any,
) -> Tensor:
    a_scale = along_axis(a_scale, a.shape, -2) if a_scale.ndim == 1 else a_scale
    return requantized(
        matmul_sums(a, a_zero_point, b, b_zero_point), a_scale, b_scale, y_scale, y_zero_point
    )


@operator("QLinearConv", choices=AUTO_PAD)
def qlinear_conv(
    x: Any,
    x_scale: Any,
    x_zero_point: Any,
    w: Any,
    w_scale: Any,
    w_zero_point: Any,
    y_scale: Any,
    y_zero_point: Any,
    B: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = 1,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> Tensor:
    window = (auto_pad, dilations, group, kernel_shape, pads, strides)
    sums = _conv_sums(x, x_zero_point, w, w_zero_point, window)
    sums = sums if B is None else sums + as_type(along_axis(B, sums.shape, 1), sums.dtype)
    return requantized(sums, x_scale, along_axis(w_scale, sums.shape, 1), y_scale, y_zero_point)
