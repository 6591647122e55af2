"""Affine quantization. `compiler/passes/quantized.py` keeps its values in bytes."""

from typing import TypeVar

import numpy as np

from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32, INT32, UINT8, Dtype, Shape
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.functional import index
from vkconv.functional.elementwise import evaluate, function
from vkconv.functional.exact_sums import Summing
from vkconv.functional.matmul import linear, matmul
from vkconv.functional.operands import as_type
from vkconv.functional.reduce import reduced
from vkconv.functional.sliding_window import SlidingWindow
from vkconv.ir.chain import call
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.quantization import DEQUANTIZE, DYNAMIC_ZERO, quantizing

_Factor = TypeVar("_Factor", Tensor, Tensor | None)


def along_axis(factor: _Factor, shape: Shape, axis: int, block_size: int = 0) -> _Factor:
    """A scale or a zero point so that it broadcasts: one number, one for each place on an axis, or
    one for each block of it.
    """
    if factor is None or factor.size == 1:
        return _single(factor)
    axis = parsing.axis("quantize", "axis", axis, len(shape))
    if not block_size:
        return factor.reshape(shape[axis], *[1] * (len(shape) - 1 - axis))
    return index.taken(factor, constant(np.arange(shape[axis]) // block_size), axis)


def dequantized(x: Tensor, scale: Tensor, zero: Tensor | None, *, dtype: Dtype = FLOAT32) -> Tensor:
    """(x − zero) · scale. The scale and the zero point broadcast to x."""
    zero = constant(0, x.dtype) if zero is None else zero
    given = {"a": x, "b": _single(scale), "c": _single(zero)}
    are_weights = x.itemsize == 1 and x.ndim > 1
    return apply("dequantize", Elementwise(DEQUANTIZE, dtype=dtype, folds=not are_weights), given)


def quantized(x: Tensor, scale: Tensor, zero: Tensor | None, dtype: Dtype = UINT8) -> Tensor:
    """x / scale + zero, rounded and saturated. A zero point overrides `dtype` with its own."""
    zero = constant(0, dtype) if zero is None else zero
    return levels_of(x, scale, zero, zero.dtype)


def levels_of(x: Tensor, scale: Tensor, zero: Tensor, levels: Dtype) -> Tensor:
    """As `quantized`, in the range of one type, and stored in that of the zero point."""
    op = Elementwise(quantizing(levels), dtype=zero.dtype)
    return apply("quantize", op, {"a": x, "b": _single(scale), "c": _single(zero)})


def dynamically_quantized(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """x in uint8, with the scale and the zero point that span its values and 0."""
    low, high = (reduced(kind, x, kind, tuple(range(x.ndim)), True) for kind in ("min", "max"))
    span = call("sub", call("max", "a", 0.0), call("min", "b", 0.0))
    step = call("add", call("div", span, 255.0), call("equal", span, 0.0))  # 1 if all are 0.
    scale = evaluate("scale", step, high, low)
    zero = apply("zero_point", Elementwise(DYNAMIC_ZERO, dtype=UINT8), {"a": low, "b": scale})
    scale, zero = scale.reshape(()), zero.reshape(())
    return quantized(x, scale, zero), scale, zero


def matmul_sums(
    a: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_zero: Tensor | None,
    b_transposed: bool = False,
    bias: Tensor | None = None,
) -> Tensor:
    """The matrix product of a and b less their zero points, in int32.

    A zero point may differ among a's rows or b's columns, and among the matrices of a batch.
    """
    if a_zero is not None and a_zero.size > 1:
        by_row = along_axis(a_zero, a.shape, -2) if a_zero.ndim == 1 else a_zero
        columns = _total(b.T if b_transposed else b, b_zero, -2)
        return matmul_sums(a, None, b, b_zero, b_transposed, bias) - columns * by_row
    if b_zero is not None and b_zero.ndim > 1 and b_zero.size > 1:
        return matmul_sums(a, a_zero, b, None, b_transposed, bias) - _total(a, a_zero, -1) * b_zero
    zero_points = _single(a_zero), _single(b_zero)
    if bias is not None and b.ndim == 2 and bias.shape == (b.shape[0 if b_transposed else 1],):
        return linear(a, b if b_transposed else b.T, bias, dtype=INT32, zero_points=zero_points)
    if b_transposed:
        sums = linear(a, b, dtype=INT32, zero_points=zero_points)
    else:
        sums = matmul(a, b, dtype=INT32, zero_points=zero_points)
    return sums if bias is None else sums + bias


def conv_sums(
    window: SlidingWindow,
    groups: int,
    x: Tensor,
    x_zero: Tensor | None,
    w: Tensor,
    w_zero: Tensor | None,
    bias: Tensor | None = None,
) -> Tensor:
    """The convolution of x and w less their zero points, in int32."""
    return window.conv(x, w, bias, groups, Summing(INT32, (_single(x_zero), _single(w_zero))))


def scaled_sums(sums: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    """A product's sums in float32. The scales are combined first, as in onnxruntime."""
    return dequantized(sums, function("mul", a_scale, b_scale, dtype=FLOAT32), None)


def _single(factor: _Factor) -> _Factor:
    """One number has no axes, though a model may give it one."""
    return factor if factor is None or factor.size != 1 else factor.reshape(())


def _total(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """The sums of x less its zero point along an axis, which stays."""
    centred = as_type(x, INT32) if zero is None else as_type(x, INT32) - zero
    return reduced("sum", centred, "sum", (x.ndim + axis,), True, INT32)
