"""Convolutions and matrix products, with their gradients."""

from collections.abc import Sequence

from vkconv.core.tensor import Tensor
from vkconv.functional import gradients, matmul
from vkconv.functional.call import Form, Options, convolve
from vkconv.functional.reduce import reduced
from vkconv.torch.registry import handles, require, result_dtype


def _require_floats() -> None:
    require(result_dtype().kind == "f", "integers")


@handles("convolution")
def convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    _require_floats()
    options = Options(stride, padding, dilation, groups, output_padding=output_padding)
    form = Form("convolution", len(w.shape) - 2, transposed)
    return convolve(form, x, w, bias, None, options, None)


@handles("convolution_backward")
def convolution_backward(
    dy: Tensor,
    x: Tensor,
    w: Tensor,
    bias_size: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    form = Form("convolution_backward", len(w.shape) - 2, transposed)
    options, over_pixels = Options(stride, padding, dilation, groups), (0, *range(2, len(dy.shape)))
    return [
        gradients.of_input(form, x.shape, w, dy, options) if wanted[0] else None,
        gradients.of_weight(form, x, w.shape, dy, options) if wanted[1] else None,
        reduced(form.name, dy, "sum", over_pixels, False) if wanted[2] else None,
    ]


handles("linear")(matmul.linear)


@handles("mm bmm")
def product(a: Tensor, b: Tensor) -> Tensor:
    _require_floats()
    return matmul.matmul(a, b)


@handles("addmm baddbmm")
def added_product(term: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    _require_floats()
    return matmul.scaled_matmul(a, b, alpha, term, beta)
