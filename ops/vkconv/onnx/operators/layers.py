"""Convolutions."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from vkconv.core.dtypes import Array
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional import conv as ops
from vkconv.functional import patches
from vkconv.onnx.operands import ints
from vkconv.onnx.registry import operator
from vkrt import UnsupportedError

Sizes: TypeAlias = Sequence[int]

AUTO_PAD = {"auto_pad": ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")}


def padding(
    auto_pad: str,
    pads: Sizes | None,
    image: Sizes,
    taps: Sizes,
    strides: PerAxis,
    dilations: PerAxis,
) -> list[tuple[int, int]]:
    """The padding before and after each axis of a forward window."""
    if auto_pad not in ("NOTSET", "") and any(pads or ()):
        raise ValueError(f"it has both auto_pad={auto_pad} and pads={pads}")
    if auto_pad.startswith("SAME"):
        return halves(np.maximum(overhang(image, taps, strides, dilations), 0), auto_pad)
    pads = pads or [0] * 2 * len(taps)
    return list(zip(pads[: len(taps)], pads[len(taps) :], strict=True))


def overhang(image: Sizes, taps: Sizes, strides: PerAxis, dilations: PerAxis) -> Array:
    """How far the windows of `SAME` padding reach past x. It is negative if they leave some out."""
    last_starts = (np.array(image) - 1) // strides * strides
    return np.asarray(last_starts + (np.array(taps) - 1) * dilations + 1 - image)


def halves(totals: Array, auto_pad: str) -> list[tuple[int, int]]:
    odd_first = auto_pad != "SAME_UPPER"
    befores = [math.trunc((total + odd_first) / 2) for total in ints(totals)]
    return [(n, max(total - n, 0)) for n, total in zip(befores, ints(totals), strict=True)]


def filter_rank(X: Tensor, W: Tensor, kernel_shape: Sizes | None) -> int:
    if X.ndim != W.ndim or tuple(kernel_shape or W.shape[2:]) != W.shape[2:]:
        raise ValueError(f"X {X.shape}, W {W.shape} and kernel_shape {kernel_shape} do not agree")
    if not 3 <= W.ndim <= 5:
        raise UnsupportedError(f"a filter can have 1 to 3 axes, and W is {W.shape}")
    return W.ndim - 2


@operator("Conv", choices=AUTO_PAD)
def conv(
    X: Tensor,
    W: Tensor,
    B: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: PerAxis = 1,
    group: int = 1,
    kernel_shape: Sizes | None = None,
    pads: Sizes | None = None,
    strides: PerAxis = 1,
) -> Tensor:
    op = (ops.conv1d, ops.conv2d, ops.conv3d)[filter_rank(X, W, kernel_shape) - 1]
    window = X.shape[2:], W.shape[2:], strides, dilations
    if auto_pad.startswith("SAME"):  # onnxruntime moves windows that leave inputs out inward.
        skipped = halves(np.minimum(overhang(*window) + 1, 0), auto_pad)
        X = X[..., *(slice(-before, None) for before, _ in skipped)]
    return op(X, W, B, strides, padding(auto_pad, pads, *window), dilations, group)


@operator("ConvTranspose", choices=AUTO_PAD)
def conv_transpose(
    X: Tensor,
    W: Tensor,
    B: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: PerAxis = 1,
    group: int = 1,
    kernel_shape: Sizes | None = None,
    output_padding: PerAxis = 0,
    output_shape: Sizes | None = None,
    pads: Sizes | None = None,
    strides: PerAxis = 1,
) -> Tensor:
    rank, image = filter_rank(X, W, kernel_shape), np.array(X.shape[2:])
    pairs = padding(auto_pad, pads, X.shape[2:], W.shape[2:], strides, dilations)
    if output_shape or auto_pad.startswith("SAME"):
        full = (image - 1) * strides + (np.array(W.shape[2:]) - 1) * dilations + 1 + output_padding
        excess = full - (
            output_shape[-rank:] if output_shape else np.minimum(image * strides, full)
        )
        pairs = halves(np.maximum(excess, 0), auto_pad)
        output_padding = ints(np.maximum(-excess, 0) + output_padding)
    op = (ops.conv_transpose1d, ops.conv_transpose2d, ops.conv_transpose3d)[rank - 1]
    return op(X, W, B, strides, pairs, output_padding, group, dilations)


@operator("Col2Im", known=("image_shape", "block_shape"))
def col2im(
    input: Tensor,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: PerAxis = 1,
    pads: Sizes | None = None,
    strides: PerAxis = 1,
) -> Tensor:
    image, block = ints(image_shape), ints(block_shape)
    pairs = padding("", pads, image, block, strides, dilations)
    return patches.col2im(input, image, block, strides, dilations, pairs)
