"""Operators that move values. Each takes tensors and constants alike."""

import itertools
import math
from typing import Any

import numpy as np

from vkconv.core import parsing
from vkconv.functional import shape as ops
from vkconv.functional.resample import pad as padded
from vkconv.onnx.operands import check_size, ints, typed
from vkconv.onnx.registry import operator

_MOVES: dict[str, Any] = {"runs": "both", "never_shrinks": True}
_TO_THE_END = (2**31 - 1, 2**63 - 1)


@operator("Identity", blind=True, **_MOVES)
def identity(input: Any) -> Any:
    return input


@operator("Reshape", known=("shape",), **_MOVES)
def reshape(data: Any, shape: Any, *, allowzero: int = 0) -> Any:
    return data.reshape([n if n or allowzero else data.shape[i] for i, n in enumerate(ints(shape))])


@operator("Flatten", **_MOVES)
def flatten(input: Any, *, axis: int = 1) -> Any:
    parsing.integer("Flatten", "axis", axis, -len(input.shape), len(input.shape))
    return input.reshape(math.prod(input.shape[:axis]), math.prod(input.shape[axis:]))


@operator("Squeeze", known=("axes",), **_MOVES)
def squeeze(data: Any, axes: Any = None) -> Any:
    chosen = None if axes is None else tuple(ints(axes)) or None
    return data.reshape(np.broadcast_to(False, data.shape).squeeze(chosen).shape)


@operator("Unsqueeze", known=("axes",), **_MOVES)
def unsqueeze(data: Any, axes: Any) -> Any:
    return data.reshape(np.expand_dims(np.broadcast_to(False, data.shape), ints(axes)).shape)


@operator("Transpose", **_MOVES)
def transpose(data: Any, *, perm: Any = None) -> Any:
    return data.transpose(perm)


@operator("Concat", **_MOVES)
def concat(*inputs: Any, axis: int) -> Any:
    return ops.concat(inputs, axis)


def _along(data: Any, slices: dict[int, slice]) -> Any:
    return data[tuple(slices.get(axis, slice(None)) for axis in range(len(data.shape)))]


@operator("Slice", known=("starts", "ends", "axes", "steps"), runs="both")
def slice_(data: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    listed = range(len(ints(starts))) if axes is None else ints(axes)
    chosen = parsing.axes("Slice", "axes", listed, len(data.shape))
    strides = [1] * len(chosen) if steps is None else ints(steps)
    # Going backward, ONNX starts no earlier than the first element, where NumPy takes nothing.
    # The largest integer means "to the end" in either direction, as in onnxruntime.
    slices = {
        axis: slice(max(start, -data.shape[axis]), None if end in _TO_THE_END else end, step)
        for axis, start, end, step in zip(chosen, ints(starts), ints(ends), strides, strict=True)
    }
    return _along(data, slices)


@operator("Split", known=("split",), outputs=math.inf, runs="both")
def split_(
    input: Any, split: Any = None, *, outputs: int, axis: int = 0, num_outputs: int | None = None
) -> tuple[Any, ...]:
    axis = parsing.axis("Split", "axis", axis, len(input.shape))
    length = input.shape[axis]
    even = -(-length // (num_outputs or outputs))
    sizes = [] if split is None else ints(split)
    sizes = sizes or [even] * (outputs - 1) + [length - even * (outputs - 1)]
    if sum(sizes) != length or min(sizes) < 0 or {len(sizes), num_outputs or outputs} != {outputs}:
        raise ValueError(f"an axis of {length} cannot be split into {outputs} outputs of {sizes}")
    edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return tuple(_along(input, {axis: slice(*pair)}) for pair in edges)


@operator("Expand", known=("shape",), **_MOVES)
def expand(input: Any, shape: Any) -> Any:
    full = np.broadcast_shapes(input.shape, tuple(ints(shape)))
    if input.host is not None:
        check_size(full, input.itemsize)
    return ops.expand(input, full)


@operator("Tile", known=("repeats",), **_MOVES)
def tile(input: Any, repeats: Any) -> Any:
    pairs = list(zip(ints(repeats), input.shape, strict=True))
    spread = expand(input.reshape([n for size in input.shape for n in (1, size)]), pairs)
    return spread.reshape([count * size for count, size in pairs])


@operator("DepthToSpace", choices={"mode": ("DCR", "CRD")}, **_MOVES)
def depth_to_space(input: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (n, depth, h, w), b = input.shape, blocksize
    c = depth // (b * b)
    if mode == "DCR":
        moved = transpose(input.reshape(n, b, b, c, h, w), perm=(0, 3, 4, 1, 5, 2))
    else:
        moved = transpose(input.reshape(n, c, b, b, h, w), perm=(0, 1, 4, 2, 5, 3))
    return moved.reshape(n, c, h * b, w * b)


@operator("SpaceToDepth", choices={"mode": ("DCR", "CRD")}, **_MOVES)
def space_to_depth(input: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (n, c, h, w), b = input.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    moved = transpose(input.reshape(n, c, h // b, b, w // b, b), perm=order)
    return moved.reshape(n, c * b * b, h // b, w // b)


@operator(
    "Pad",
    runs="both",
    known=("pads", "constant_value", "axes"),
    choices={"mode": ("constant", "reflect", "edge", "wrap")},
)
def pad(
    data: Any,
    pads: Any,
    constant_value: Any = None,
    axes: Any = None,
    *,
    mode: str = "constant",
    value: float = 0.0,
) -> Any:
    pairs = np.zeros((len(data.shape), 2), np.int64)
    chosen = parsing.axes("Pad", "axes", None if axes is None else ints(axes), len(pairs))
    pairs[[*chosen]] = np.reshape(ints(pads), (2, len(chosen))).T
    fill = value if constant_value is None or not constant_value.size else constant_value.item()
    if (cuts := np.maximum(-pairs, 0)).any():
        if (cuts.sum(1) > data.shape).any():
            if mode != "constant" or (shape := pairs.sum(1) + data.shape).min() < 0:
                raise ValueError(f"pads {ints(pads)} remove more than all of {data.shape}")
            return expand(typed(fill, data.dtype), shape)
        data = data[*(slice(a, n - b) for (a, b), n in zip(cuts, data.shape, strict=True))]
    pairs = np.maximum(pairs, 0)
    return padded(data, pairs, mode, constant_values=fill)
