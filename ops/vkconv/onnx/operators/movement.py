"""Operators that move values."""

import math
from collections.abc import Sequence

import numpy as np

from vkconv.core import parsing
from vkconv.core.dtypes import Array
from vkconv.core.operands import check_size
from vkconv.core.tensor import Tensor
from vkconv.functional import rearrange
from vkconv.functional import shape as ops
from vkconv.functional.resample import padded
from vkconv.ir.elementwise import broadcast
from vkconv.onnx.operands import Ints, ints
from vkconv.onnx.registry import operator

_TO_THE_END = (2**31 - 1, 2**63 - 1)
_BLOCK_ORDERS = {"mode": ("DCR", "CRD")}


@operator("Identity", blind=True, never_shrinks=True)
def identity(input: object) -> object:
    return input


@operator("Reshape", known=("shape",), never_shrinks=True)
def reshape(data: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return data.reshape([n if n or allowzero else data.shape[i] for i, n in enumerate(ints(shape))])


@operator("Flatten", never_shrinks=True)
def flatten(input: Tensor, *, axis: int = 1) -> Tensor:
    parsing.integer("Flatten", "axis", axis, -input.ndim, input.ndim)
    return input.reshape(math.prod(input.shape[:axis]), math.prod(input.shape[axis:]))


@operator("Squeeze", known=("axes",), never_shrinks=True)
def squeeze(data: Tensor, axes: Ints | None = None) -> Tensor:
    listed = () if axes is None else ints(axes)  # One axis may be named twice.
    chosen = {parsing.axis("Squeeze", "an axis", axis, data.ndim) for axis in listed}
    return ops.squeeze(data, sorted(chosen) or None)


@operator("Unsqueeze", known=("axes",), never_shrinks=True)
def unsqueeze(data: Tensor, axes: Ints) -> Tensor:
    return ops.expand_dims(data, ints(axes))


@operator("Transpose", never_shrinks=True)
def transpose(data: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return data.transpose(perm)


@operator("Concat", never_shrinks=True)
def concat(*inputs: Tensor, axis: int) -> Tensor:
    return ops.concat(inputs, axis)


@operator("Slice", known=("starts", "ends", "axes", "steps"))
def slice_(
    data: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    listed = range(len(ints(starts))) if axes is None else ints(axes)
    chosen = parsing.axes("Slice", "axes", listed, data.ndim)
    strides = [1] * len(chosen) if steps is None else ints(steps)
    key = [slice(None)] * data.ndim
    # Going backward, ONNX starts no earlier than the first element, where NumPy takes nothing.
    # The largest integer means "to the end" in either direction, as in onnxruntime.
    for axis, start, end, step in zip(chosen, ints(starts), ints(ends), strides, strict=True):
        key[axis] = slice(max(start, -data.shape[axis]), None if end in _TO_THE_END else end, step)
    return data[*key]


@operator("Split", known=("split",), outputs=math.inf)
def split_(
    input: Tensor,
    split: Ints | None = None,
    *,
    outputs: int,
    axis: int = 0,
    num_outputs: int | None = None,
) -> tuple[Tensor, ...]:
    length = input.shape[parsing.axis("Split", "axis", axis, input.ndim)]
    even = -(-length // outputs)
    sizes = [] if split is None else ints(split)
    sizes = sizes or [even] * (outputs - 1) + [length - even * (outputs - 1)]
    if {len(sizes), num_outputs or outputs} != {outputs}:
        raise ValueError(f"an axis of {length} cannot be split into {outputs} outputs of {sizes}")
    return tuple(ops.split_by_sizes(input, sizes, axis))


@operator("Expand", known=("shape",), never_shrinks=True)
def expand(input: Tensor, shape: Ints) -> Tensor:
    full = broadcast([input.shape, ops.shape_of("Expand", ints(shape))])
    if input.host is not None:
        check_size(full, input.itemsize)
    return ops.expand(input, full)


@operator("Tile", known=("repeats",), never_shrinks=True)
def tile(input: Tensor, repeats: Ints) -> Tensor:
    if len(counts := ints(repeats)) != input.ndim:
        raise ValueError(f"repeats {counts} do not suit an input of {input.shape}")
    if input.host is not None:
        check_size([*counts, input.size], input.itemsize)
    return rearrange.tiled(input, counts)


@operator("DepthToSpace", choices=_BLOCK_ORDERS, never_shrinks=True)
def depth_to_space(input: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return rearrange.depth_to_space("DepthToSpace", input, blocksize, mode == "DCR")


@operator("SpaceToDepth", choices=_BLOCK_ORDERS, never_shrinks=True)
def space_to_depth(input: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return rearrange.space_to_depth("SpaceToDepth", input, blocksize, mode == "DCR")


@operator(
    "Pad",
    known=("pads", "constant_value", "axes"),
    choices={"mode": ("constant", "reflect", "edge", "wrap")},
)
def pad(
    data: Tensor,
    pads: Ints,
    constant_value: Array | None = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
    value: float = 0.0,
) -> Tensor:
    pairs = np.zeros((data.ndim, 2), np.int64)
    chosen = parsing.axes("Pad", "axes", None if axes is None else ints(axes), data.ndim)
    pairs[[*chosen]] = np.reshape(ints(pads), (2, len(chosen))).T
    fill = value if constant_value is None or not constant_value.size else constant_value.item()
    return padded(data, pairs, mode, fill)
