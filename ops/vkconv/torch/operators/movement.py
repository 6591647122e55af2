"""Views, copies and joins. A handler sees values, and never PyTorch's strides."""

from collections.abc import Sequence

import numpy as np

from vkconv.core.tensor import Tensor
from vkconv.functional import patches, rearrange, shape
from vkconv.functional.subscripts import updated
from vkconv.torch.operands import axis_of, in_result_type
from vkconv.torch.registry import handles, require


@handles("alias detach clone lift_fresh_copy")
def same(x: Tensor) -> Tensor:
    return x


@handles("sym_size.int")
def size_of(x: Tensor, dim: int) -> int:
    return x.shape[dim]


@handles("sym_numel")
def count_of(x: Tensor) -> int:
    return x.size


handles("view _unsafe_view")(shape.reshape)
handles("unsqueeze")(shape.expand_dims)
handles("permute")(shape.transpose)
handles("split_with_sizes")(shape.split_by_sizes)
handles("repeat")(rearrange.tiled)
handles("diagonal")(shape.diagonal)


@handles("squeeze squeeze.dim squeeze.dims")
def squeeze(x: Tensor, dims: int | Sequence[int] | None = None) -> Tensor:
    """PyTorch keeps a listed axis whose size is not 1."""
    listed = range(x.ndim) if dims is None else [axis_of(x, dim) for dim in np.ravel(dims)]
    return shape.squeeze(x, [axis for axis, n in enumerate(x.shape) if n == 1 and axis in listed])


@handles("t transpose.int")
def transpose(x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    return x if x.ndim < 2 else shape.swapaxes(x, first, second)


@handles("expand")
def expand(x: Tensor, size: Sequence[int]) -> Tensor:
    own = (1,) * (len(size) - x.ndim) + x.shape
    return shape.broadcast_to(x, [old if n == -1 else n for old, n in zip(own, size, strict=True)])


@handles("prims.broadcast_in_dim")
def broadcast_in_dim(x: Tensor, size: Sequence[int], dims: Sequence[int]) -> Tensor:
    added = [axis for axis in range(len(size)) if axis not in dims]
    return shape.broadcast_to(shape.expand_dims(x, added), size)


def _key(x: Tensor, dim: int, item: int | slice) -> tuple[int | slice, ...]:
    return *[slice(None)] * axis_of(x, dim), item


@handles("slice.Tensor")
def slice_(x: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    return x[_key(x, dim, slice(start, end, step))]


@handles("select.int")
def select(x: Tensor, dim: int, at: int) -> Tensor:
    return x[_key(x, dim, at)]


@handles("slice_scatter")
def slice_scatter(x: Tensor, part: Tensor, dim: int, *bounds: int | None) -> Tensor:
    return updated(in_result_type(x), _key(x, dim, slice(*bounds)), part)


@handles("select_scatter")
def select_scatter(x: Tensor, part: Tensor, dim: int, at: int) -> Tensor:
    return updated(in_result_type(x), _key(x, dim, at), part)


@handles("diagonal_scatter")
def diagonal_scatter(x: Tensor, part: Tensor, offset: int, first: int, second: int) -> Tensor:
    return rearrange.with_diagonal(in_result_type(x), part, offset, first, second)


@handles("flip")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    return shape.flip(x, dims) if x.ndim else x


@handles("cat")
def cat(parts: Sequence[Tensor], dim: int) -> Tensor:
    """An empty vector may join tensors of any shape."""
    joined = [in_result_type(part) for part in parts if part.size]
    return shape.concat(joined or [part for part in parts if part.shape != (0,)] or parts[:1], dim)


@handles("roll")
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int]) -> Tensor:
    return rearrange.roll(x, shifts, dims or None)


@handles("unfold")
def unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    require(x.shape, "no axes")
    return patches.sliding(x, axis_of(x, dim), size, step)


@handles("unfold_backward")
def unfold_backward(dy: Tensor, sizes: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    require(sizes and dy.size, "no axes or no elements")
    axis = dim % len(sizes)
    return patches.overlap_added(dy, axis, sizes[axis], step)


@handles("col2im")
def col2im(
    x: Tensor,
    image: Sequence[int],
    taps: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Tensor:
    require(x.dtype.kind == "f", "integers")
    return patches.fold(x, image, taps, dilation, padding, stride)
