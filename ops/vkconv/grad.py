"""The gradients of the convolutions, as `vkconv.grad`. They follow `torch.nn.grad`.

`grad_output` has the shape of the convolution's result. With `transposed`, the convolution is the
transposed one with these arguments. The other options are those of `conv2d`.
"""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional import gradients
from vkconv.functional.call import Form, Options
from vkconv.functional.conv import Padding

__all__ = [
    "conv1d_input",
    "conv1d_weight",
    "conv2d_input",
    "conv2d_weight",
    "conv3d_input",
    "conv3d_weight",
]


def conv1d_input(
    input_size: Sequence[int],
    weight: ArrayLike,
    grad_output: ArrayLike,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    transposed: bool = False,
    channels_last: bool = False,
    algorithm: str = "auto",
    precision: str = "full",
) -> Tensor:
    """The gradient of `conv1d` with respect to its input, in the type of `grad_output`."""
    options = Options(stride, padding, dilation, groups, None, channels_last, algorithm, precision)
    form = Form("conv1d_input", 1, transposed)
    return gradients.of_input(form, input_size, weight, grad_output, options)


def conv1d_weight(
    input: ArrayLike,
    weight_size: Sequence[int],
    grad_output: ArrayLike,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    transposed: bool = False,
    channels_last: bool = False,
    algorithm: str = "auto",
    precision: str = "full",
) -> Tensor:
    """The gradient of `conv1d` with respect to its weight, in the type of `input`."""
    options = Options(stride, padding, dilation, groups, None, channels_last, algorithm, precision)
    form = Form("conv1d_weight", 1, transposed)
    return gradients.of_weight(form, input, weight_size, grad_output, options)


def conv2d_input(
    input_size: Sequence[int],
    weight: ArrayLike,
    grad_output: ArrayLike,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    transposed: bool = False,
    channels_last: bool = False,
    algorithm: str = "auto",
    precision: str = "full",
) -> Tensor:
    """The gradient of `conv2d` with respect to its input, in the type of `grad_output`."""
    options = Options(stride, padding, dilation, groups, None, channels_last, algorithm, precision)
    form = Form("conv2d_input", 2, transposed)
    return gradients.of_input(form, input_size, weight, grad_output, options)


def conv2d_weight(
    input: ArrayLike,
    weight_size: Sequence[int],
    grad_output: ArrayLike,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    transposed: bool = False,
    channels_last: bool = False,
    algorithm: str = "auto",
    precision: str = "full",
) -> Tensor:
    """The gradient of `conv2d` with respect to its weight, in the type of `input`."""
    options = Options(stride, padding, dilation, groups, None, channels_last, algorithm, precision)
    form = Form("conv2d_weight", 2, transposed)
    return gradients.of_weight(form, input, weight_size, grad_output, options)


def conv3d_input(
    input_size: Sequence[int],
    weight: ArrayLike,
    grad_output: ArrayLike,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    transposed: bool = False,
    channels_last: bool = False,
    algorithm: str = "auto",
    precision: str = "full",
) -> Tensor:
    """The gradient of `conv3d` with respect to its input, in the type of `grad_output`."""
    options = Options(stride, padding, dilation, groups, None, channels_last, algorithm, precision)
    form = Form("conv3d_input", 3, transposed)
    return gradients.of_input(form, input_size, weight, grad_output, options)


def conv3d_weight(
    input: ArrayLike,
    weight_size: Sequence[int],
    grad_output: ArrayLike,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    transposed: bool = False,
    channels_last: bool = False,
    algorithm: str = "auto",
    precision: str = "full",
) -> Tensor:
    """The gradient of `conv3d` with respect to its weight, in the type of `input`."""
    options = Options(stride, padding, dilation, groups, None, channels_last, algorithm, precision)
    form = Form("conv3d_weight", 3, transposed)
    return gradients.of_weight(form, input, weight_size, grad_output, options)
