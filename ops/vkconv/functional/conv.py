"""The public convolution ops. They follow `torch.nn.functional`; docs/api.md has the details."""

from collections.abc import Sequence
from typing import TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional.call import Form, Options, convolve
from vkconv.functional.exact_sums import Summing, ZeroPoints
from vkconv.ir.activations import ActivationLike

Padding: TypeAlias = int | Sequence[int | Sequence[int]] | str

_CONV = {rank: Form(f"conv{rank}d", rank) for rank in (1, 2, 3)}
_TRANSPOSED = {rank: Form(f"conv_transpose{rank}d", rank, transposed=True) for rank in (1, 2, 3)}


def conv1d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    activation: ActivationLike = None,
    residual: ArrayLike | None = None,
    padding_mode: str = "zeros",
    channels_last: bool = False,
    algorithm: str = "auto",
    precision: str = "full",
    dtype: DTypeLike | None = None,
    zero_points: ZeroPoints | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`conv2d` in one dimension: x is (N, C, W) and weight is (K, C / groups, S)."""
    shared = (stride, padding, dilation, groups, activation, channels_last, algorithm, precision)
    options = Options(*shared, padding_mode=padding_mode)
    return convolve(_CONV[1], x, weight, bias, residual, options, out, Summing(dtype, zero_points))


def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    activation: ActivationLike = None,
    residual: ArrayLike | None = None,
    padding_mode: str = "zeros",
    channels_last: bool = False,
    algorithm: str = "auto",
    precision: str = "full",
    dtype: DTypeLike | None = None,
    zero_points: ZeroPoints | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`activation(conv(x, weight) + bias + residual)`. It returns before the device has finished.

    Args:
        x: (N, C, H, W), or (N, H, W, C) with `channels_last`. N may be left out.
        weight: (K, C / groups, R, S). `vkconv.pack` it if it is used more than once.
        bias: (K,).
        padding: 1, (1, 2), ((top, bottom), (left, right)), "valid", "same" at any stride, or
            "full", which keeps every window that overlaps x.
        activation: "relu", "relu6", "leaky_relu", ("leaky_relu", slope), "silu", "gelu",
            "sigmoid", "tanh" or "hardswish".
        residual: Of the result's shape.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular", at any width.
        algorithm: "auto", "gemm", "register", "im2col", "depthwise", "stencil", "thin",
            "winograd", "fft" or "coopmat".
        precision: With "full", an output depends on its own window alone. "fast" lets "auto" take
            Winograd or the FFT. "half" also lets float32 operands be rounded to float16. Sums stay
            float32.
        dtype: "int32" gives the exact sums of an int8 or uint8 x and weight, with an int32 bias.
        zero_points: For such sums, what to subtract from x and from the weight, which may have one
            for each output channel. Padding counts as the zero point.
        out: A tensor to write the result to. It may be one of the inputs.
    """
    shared = (stride, padding, dilation, groups, activation, channels_last, algorithm, precision)
    options = Options(*shared, padding_mode=padding_mode)
    return convolve(_CONV[2], x, weight, bias, residual, options, out, Summing(dtype, zero_points))


def conv3d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    activation: ActivationLike = None,
    residual: ArrayLike | None = None,
    padding_mode: str = "zeros",
    channels_last: bool = False,
    algorithm: str = "auto",
    precision: str = "full",
    dtype: DTypeLike | None = None,
    zero_points: ZeroPoints | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`conv2d` in three dimensions: x is (N, C, D, H, W) and weight (K, C / groups, T, R, S)."""
    shared = (stride, padding, dilation, groups, activation, channels_last, algorithm, precision)
    options = Options(*shared, padding_mode=padding_mode)
    return convolve(_CONV[3], x, weight, bias, residual, options, out, Summing(dtype, zero_points))


def conv_transpose1d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    activation: ActivationLike = None,
    residual: ArrayLike | None = None,
    channels_last: bool = False,
    algorithm: str = "auto",
    precision: str = "full",
    dtype: DTypeLike | None = None,
    zero_points: ZeroPoints | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`conv_transpose2d` in one dimension: weight is (C, K / groups, S)."""
    shared = (stride, padding, dilation, groups, activation, channels_last, algorithm, precision)
    options = Options(*shared, output_padding=output_padding)
    return convolve(
        _TRANSPOSED[1], x, weight, bias, residual, options, out, Summing(dtype, zero_points)
    )


def conv_transpose2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    activation: ActivationLike = None,
    residual: ArrayLike | None = None,
    channels_last: bool = False,
    algorithm: str = "auto",
    precision: str = "full",
    dtype: DTypeLike | None = None,
    zero_points: ZeroPoints | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The transposed `conv2d`, with weight (C, K / groups, R, S).

    `padding` crops the result, and `output_padding` extends it at the bottom and the right.
    """
    shared = (stride, padding, dilation, groups, activation, channels_last, algorithm, precision)
    options = Options(*shared, output_padding=output_padding)
    return convolve(
        _TRANSPOSED[2], x, weight, bias, residual, options, out, Summing(dtype, zero_points)
    )


def conv_transpose3d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    activation: ActivationLike = None,
    residual: ArrayLike | None = None,
    channels_last: bool = False,
    algorithm: str = "auto",
    precision: str = "full",
    dtype: DTypeLike | None = None,
    zero_points: ZeroPoints | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`conv_transpose2d` in three dimensions: weight is (C, K / groups, T, R, S)."""
    shared = (stride, padding, dilation, groups, activation, channels_last, algorithm, precision)
    options = Options(*shared, output_padding=output_padding)
    return convolve(
        _TRANSPOSED[3], x, weight, bias, residual, options, out, Summing(dtype, zero_points)
    )
