"""Convolutions."""

from typing import Any

import numpy as np

from vkconv.core.tensor import Tensor
from vkconv.functional import conv as ops
from vkconv.functional import reduce
from vkconv.functional.index import taken
from vkconv.functional.resample import pad
from vkconv.functional.shape import transpose
from vkconv.onnx.operands import check_size, ints, typed
from vkconv.onnx.registry import operator
from vkrt import UnsupportedError

AUTO_PAD = {"auto_pad": ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")}


def padding(
    auto_pad: str, pads: Any, image: Any, taps: Any, strides: Any, dilations: Any
) -> list[tuple[int, int]]:
    """Before and after each axis of a forward window."""
    if auto_pad not in ("NOTSET", "") and any(pads or ()):
        raise ValueError(f"it has both auto_pad={auto_pad} and pads={pads}")
    if auto_pad.startswith("SAME"):
        image, reach = np.array(image), (np.array(taps) - 1) * dilations + 1
        return _halves(np.maximum(0, (image - 1) // strides * strides + reach - image), auto_pad)
    pads = pads or [0] * 2 * len(taps)
    return list(zip(pads[: len(taps)], pads[len(taps) :], strict=True))


def _halves(totals: Any, auto_pad: str) -> list[tuple[int, int]]:
    odd_first = auto_pad != "SAME_UPPER"
    return [((n + odd_first) // 2, n - (n + odd_first) // 2) for n in map(int, totals)]


def filter_rank(X: Any, W: Any, kernel_shape: Any) -> int:
    if len(X.shape) != len(W.shape) or tuple(kernel_shape or W.shape[2:]) != W.shape[2:]:
        raise ValueError(f"X {X.shape}, W {W.shape} and kernel_shape {kernel_shape} do not agree")
    if not 3 <= len(W.shape) <= 5:
        raise UnsupportedError(f"a filter can have 1 to 3 axes, and W is {W.shape}")
    return len(W.shape) - 2


@operator("Conv", choices=AUTO_PAD)
def conv(
    X: Any,
    W: Any,
    B: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = 1,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> Tensor:
    op = (ops.conv1d, ops.conv2d, ops.conv3d)[filter_rank(X, W, kernel_shape) - 1]
    pairs = padding(auto_pad, pads, X.shape[2:], W.shape[2:], strides, dilations)
    return op(X, W, B, strides, pairs, dilations, group)


@operator("ConvTranspose", choices=AUTO_PAD)
def conv_transpose(
    X: Any,
    W: Any,
    B: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = 1,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = 0,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> Tensor:
    rank, image = filter_rank(X, W, kernel_shape), np.array(X.shape[2:])
    pairs = padding(auto_pad, pads, image, W.shape[2:], strides, dilations)
    if output_shape or auto_pad.startswith("SAME"):
        full = (image - 1) * strides + (np.array(W.shape[2:]) - 1) * dilations + 1 + output_padding
        excess = full - (output_shape[-rank:] if output_shape else image * strides)
        pairs = _halves(np.maximum(excess, 0), auto_pad)
        output_padding = np.maximum(-excess, 0) + output_padding
    op = (ops.conv_transpose1d, ops.conv_transpose2d, ops.conv_transpose3d)[rank - 1]
    return op(X, W, B, strides, pairs, output_padding, group, dilations)


@operator("Col2Im", known=("image_shape", "block_shape"))
def col2im(
    input: Any,
    image_shape: Any,
    block_shape: Any,
    *,
    dilations: Any = 1,
    pads: Any = None,
    strides: Any = 1,
) -> Tensor:
    """Each place of the image adds up the taps that land on it, one axis at a time."""
    image, block = np.array(ints(image_shape)), np.array(ints(block_shape))
    rank, pairs = len(image), padding("", pads, image, block, strides, dilations)
    strides, dilations = np.broadcast_to(strides, rank), np.broadcast_to(dilations, rank)
    blocks = (image + np.sum(pairs, 1) - (block - 1) * dilations - 1) // strides + 1
    channels = input.shape[1] // int(block.prod())
    y = input.reshape(len(input) * channels, *ints(block), *ints(blocks))
    # Each axis of the taps goes beside its axis of the blocks.
    y = transpose(y, (0, *(1 + axis + side for axis in range(rank) for side in (0, rank))))
    for axis in range(rank):
        window = strides[axis], dilations[axis], pairs[axis][0]
        y = _overlapped(y, 1 + axis, int(image[axis]), *map(int, window))
    return y.reshape(len(input), channels, *ints(image))


def _overlapped(x: Tensor, axis: int, size: int, stride: int, dilation: int, before: int) -> Tensor:
    """Joins the taps along `axis` and the blocks along the next one into `size` places."""
    (taps, blocks), rest = x.shape[axis : axis + 2], x.shape[axis + 2 :]
    check_size([taps, blocks], 8)
    places = np.add.outer(np.arange(taps) * dilation, np.arange(blocks) * stride).ravel() - before
    in_order = np.argsort(places, kind="stable")
    starts = np.searchsorted(places[in_order], np.arange(size + 1))
    check_size([size, most := np.diff(starts).max(initial=1)], 8)
    # A place's list of sources is filled up with a zero that follows the last one.
    listed = starts[:-1, None] + np.arange(most)
    sources = np.where(listed < starts[1:, None], in_order.take(listed, mode="clip"), taps * blocks)
    flat = x.reshape(*x.shape[:axis], taps * blocks, *rest)
    padded = pad(flat, [(0, int(each == axis)) for each in range(flat.ndim)])
    return reduce.sum(taken(padded, typed(sources), axis), axis + 1)
