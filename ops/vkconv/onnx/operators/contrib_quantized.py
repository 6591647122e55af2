"""The operators of `com.microsoft` that onnxruntime's quantizer writes."""

import functools
from collections.abc import Callable

from vkconv.core.tensor import Tensor
from vkconv.functional import activations, arithmetic
from vkconv.functional.elementwise import where
from vkconv.functional.operands import as_type
from vkconv.functional.quantized import (
    dequantized,
    dynamically_quantized,
    matmul_sums,
    quantized,
    scaled_sums,
)
from vkconv.functional.recurrent import RecurrentWeights, dequantized_gates, rounded_to_bytes
from vkconv.functional.shape import concat
from vkconv.functional.sliding_window import SlidingWindow
from vkconv.onnx.operators import layers, norms, pools, recurrent
from vkconv.onnx.registry import operator


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def handler(
        A: Tensor,
        A_scale: Tensor,
        A_zero_point: Tensor,
        B: Tensor,
        B_scale: Tensor,
        B_zero_point: Tensor,
        C_scale: Tensor,
        C_zero_point: Tensor | None = None,
    ) -> Tensor:
        pair = dequantized(A, A_scale, A_zero_point), dequantized(B, B_scale, B_zero_point)
        return quantized(function(*pair), C_scale, C_zero_point, A.dtype)

    return handler


operator("com.microsoft.QLinearAdd")(_binary(arithmetic.add))
operator("com.microsoft.QLinearMul")(_binary(arithmetic.multiply))


def _around(
    function: Callable[[Tensor], Tensor],
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
) -> Tensor:
    return quantized(function(dequantized(x, scale, zero)), y_scale, y_zero, x.dtype)


def _pooled(
    pool: Callable[[Tensor], Tensor], channels_last: int, x: Tensor, *rest: Tensor
) -> Tensor:
    if not channels_last:
        return _around(pool, x, *rest)
    y = _around(pool, x.transpose(0, -1, *range(1, x.ndim - 1)), *rest)
    return y.transpose(0, *range(2, x.ndim), 1)


@operator("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(*inputs: Tensor) -> Tensor:
    return _around(activations.sigmoid, *inputs)


@operator("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(*inputs: Tensor, alpha: float = 0.01) -> Tensor:
    return _around(lambda x: activations.leaky_relu(x, alpha), *inputs)


@operator("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(*inputs: Tensor, channels_last: int = 0) -> Tensor:
    return _pooled(pools.global_average_pool, channels_last, *inputs)


@operator("com.microsoft.QLinearAveragePool", choices=layers.AUTO_PAD)
def qlinear_average_pool(
    *inputs: Tensor,
    window: SlidingWindow,
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    pool = functools.partial(
        pools.average_pool, window=window, ceil_mode=ceil_mode, count_include_pad=count_include_pad
    )
    return _pooled(pool, channels_last, *inputs)


@operator("com.microsoft.QLinearSoftmax")
def qlinear_softmax(*inputs: Tensor, opset: int, axis: int = -1) -> Tensor:
    return _around(lambda x: norms.softmax(x, opset=opset, axis=axis), *inputs)


@operator("com.microsoft.QLinearConcat")
def qlinear_concat(Y_scale: Tensor, Y_zero_point: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    parts = [dequantized(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return quantized(concat(parts, axis), Y_scale, Y_zero_point)


@operator("com.microsoft.QLinearWhere")
def qlinear_where(condition: Tensor, *inputs: Tensor) -> Tensor:
    chosen = where(condition, dequantized(*inputs[:3]), dequantized(*inputs[3:6]))
    return quantized(chosen, inputs[6], inputs[7])


@operator("com.microsoft.QGemm")
def qgemm(
    A: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    B: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    C: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    sums = matmul_sums(A.T if transA else A, a_zero_point, B, b_zero_point, bool(transB), C)
    y = scaled_sums(sums, a_scale * alpha, b_scale)
    return y if y_scale is None else quantized(y, y_scale, y_zero_point)


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    A: Tensor,
    B: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = scaled_sums(matmul_sums(A, a_zero_point, B, b_zero_point), a_scale, b_scale)
    return as_type(y if bias is None else y + bias, b_scale.dtype)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    A: Tensor,
    B: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    x, scale, zero = dynamically_quantized(A)
    return matmul_integer_to_float(x, B, scale, b_scale, zero, b_zero_point, bias)


@operator("com.microsoft.DynamicQuantizeLSTM", choices=recurrent.CHOICES, outputs=3)
def dynamic_quantize_lstm(
    X: Tensor,
    W: Tensor,
    R: Tensor,
    B: Tensor,
    sequence_lens: Tensor,
    initial_h: Tensor,
    initial_c: Tensor,
    P: Tensor,
    W_scale: Tensor,
    W_zero_point: Tensor,
    R_scale: Tensor,
    R_zero_point: Tensor,
    *,
    cell: recurrent.CellOptions,
) -> tuple[Tensor, ...]:
    w, r = dequantized_gates(W, W_scale, W_zero_point), dequantized_gates(R, R_scale, R_zero_point)
    x, weights = rounded_to_bytes(X, sequence_lens), RecurrentWeights(w, r, B, P)
    return cell.run("LSTM", x, weights, [initial_h, initial_c], sequence_lens, rounds_state=True)
