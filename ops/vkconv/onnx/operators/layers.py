"""Convolutions."""

from vkconv.core.dtypes import Array
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional import patches
from vkconv.functional.sliding_window import Sizes, SlidingWindow
from vkconv.onnx.operands import ints
from vkconv.onnx.registry import operator

AUTO_PAD = {"auto_pad": ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")}


@operator("Conv", choices=AUTO_PAD)
def conv(
    X: Tensor, W: Tensor, B: Tensor | None = None, *, window: SlidingWindow, group: int = 1
) -> Tensor:
    return window.conv(X, W, B, group)


@operator("ConvTranspose", choices=AUTO_PAD)
def conv_transpose(
    X: Tensor,
    W: Tensor,
    B: Tensor | None = None,
    *,
    window: SlidingWindow,
    group: int = 1,
    output_padding: PerAxis = 0,
    output_shape: Sizes = (),
) -> Tensor:
    return window.conv_transpose(X, W, B, group, output_padding, output_shape)


@operator("Col2Im", known=("image_shape", "block_shape"))
def col2im(
    input: Tensor, image_shape: Array, block_shape: Array, *, window: SlidingWindow
) -> Tensor:
    image, block = ints(image_shape), ints(block_shape)
    pairs = window.padding(image, block)
    return patches.col2im(input, image, block, window.strides, window.dilations, pairs)
