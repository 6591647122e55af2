"""Views under another shape, and joins. They follow NumPy, and give views where it does."""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler.apply import apply, move
from vkconv.core import parsing, varying
from vkconv.core.dtypes import Shape
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional.operands import owned, together
from vkconv.ir.elementwise import broadcast
from vkconv.ir.index import Diagonal
from vkconv.ir.movement import Concat, Expand, Reshape, Slice, Transpose

Arrays: TypeAlias = Sequence[ArrayLike]


def reshape(x: ArrayLike, shape: PerAxis, *, copy: bool | None = None) -> Tensor:
    """x under another shape, in which one size may be -1. It is a view if it can be."""
    source = owned(x, "reshape")
    y = source.reshape(shape)
    if copy is False and y.size and y.storage is not source.storage:
        raise ValueError(f"reshape: this view of {source.shape} needs a copy to be {y.shape}")
    return apart(y, source) if copy else y


def ravel(x: ArrayLike) -> Tensor:
    """x with one axis. It is a view if it can be."""
    return owned(x, "ravel").ravel()


@parsing.axis_or_dim
def squeeze(x: ArrayLike, axis: PerAxis | None = None) -> Tensor:
    """x without these axes of size 1, or without all such axes."""
    source = owned(x, "squeeze")
    chosen = parsing.axes("squeeze", "axis", axis, source.ndim)
    if axis is not None and any(source.shape[each] != 1 for each in chosen):
        raise ValueError(f"squeeze: axis {axis} of {source.shape} must have size 1")
    kept = [n for at, n in enumerate(source.shape) if n != 1 or at not in chosen]
    return reshaped(source, tuple(kept))


@parsing.axis_or_dim
def expand_dims(x: ArrayLike, axis: PerAxis = 0) -> Tensor:
    """x with a new axis of size 1 at each of these places of the result."""
    source = owned(x, "expand_dims")
    added = axis if isinstance(axis, Sequence) else np.ravel(axis).tolist()
    shape = list(source.shape)
    for at in sorted(parsing.axes("expand_dims", "axis", added, source.ndim + len(added))):
        shape.insert(at, 1)
    return reshaped(source, tuple(shape))


@parsing.axis_or_dim
def transpose(x: ArrayLike, axes: Sequence[int] | None = None) -> Tensor:
    """x with its axes in this order, or else reversed."""
    return transposed(owned(x, "transpose"), axes)


permute_dims = transpose


def matrix_transpose(x: ArrayLike) -> Tensor:
    """x with its last two axes swapped."""
    return swapaxes(x, -2, -1)


def swapaxes(x: ArrayLike, axis1: int, axis2: int) -> Tensor:
    """x with two axes swapped."""
    source = owned(x, "swapaxes")
    first, second = (parsing.axis("swapaxes", "an axis", a, source.ndim) for a in (axis1, axis2))
    order = list(range(source.ndim))
    order[first], order[second] = second, first
    return move("transpose", Transpose(tuple(order)), source)


def moveaxis(x: ArrayLike, source: PerAxis, destination: PerAxis) -> Tensor:
    """x with some axes moved to new places. The others keep their order."""
    given = owned(x, "moveaxis")
    moved = parsing.axes("moveaxis", "source", source, given.ndim)
    places = parsing.axes("moveaxis", "destination", destination, given.ndim)
    if len(moved) != len(places):
        raise ValueError(f"moveaxis: source {source} and destination {destination} must pair up")
    order = [axis for axis in range(given.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return move("transpose", Transpose(tuple(order)), given)


def broadcast_to(x: ArrayLike, shape: PerAxis) -> Tensor:
    """A view that repeats x to fill a shape. It is read-only if it repeats anything."""
    source, wanted = owned(x, "broadcast_to"), shape_of("broadcast_to", shape)
    sizes = zip(source.shape[::-1], wanted[::-1], strict=False)
    if source.ndim > len(wanted) or any(own not in (1, size) for own, size in sizes):
        raise ValueError(f"broadcast_to: {source.shape} cannot be broadcast to {wanted}")
    return expand(source, wanted)


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Tensor, ...]:
    """Views of the arrays that all have one shape."""
    given = [owned(each, "broadcast_arrays", "an array") for each in arrays]
    shape = broadcast([each.shape for each in given])
    return tuple([expand(each, shape) for each in given])


@parsing.axis_or_dim
def flip(x: ArrayLike, axis: PerAxis | None = None) -> Tensor:
    """x in reverse order along some axes, or along all."""
    source = owned(x, "flip")
    chosen = parsing.axes("flip", "axis", axis, source.ndim)
    ranges = [range(n)[::-1] if at in chosen else range(n) for at, n in enumerate(source.shape)]
    return move("slice", Slice(tuple(ranges)), source)


def diagonal(x: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A read-only view of a diagonal of two axes, which becomes the last axis."""
    matrices = moveaxis(owned(x, "diagonal"), (axis1, axis2), (-2, -1))
    offset = parsing.integer("diagonal", "offset", offset, -parsing.AXIS_LIMIT)
    corner = matrices[..., max(-offset, 0) :, max(offset, 0) :]
    side = min(corner.shape[-2:])
    y = move("diagonal", Diagonal(), corner[..., :side, :side])
    y.is_writable = False
    return y


@parsing.axis_or_dim
def concat(arrays: Arrays, axis: int | None = 0) -> Tensor:
    """The arrays joined along an axis, or flattened and joined. The result has the widest type."""
    parts = _listed("concat", arrays)
    if axis is None:
        return _joined("concat", [part.ravel() for part in parts], 0)
    return _joined("concat", parts, axis)


concatenate = concat


@parsing.axis_or_dim
def stack(arrays: Arrays, axis: int = 0) -> Tensor:
    """Arrays of one shape, joined along a new axis."""
    parts = _listed("stack", arrays)
    if any(part.shape != parts[0].shape for part in parts):
        raise ValueError(f"stack: the shapes must be equal, got {[part.shape for part in parts]}")
    shape = parts[0].shape
    axis = parsing.axis("stack", "axis", axis, len(shape) + 1)
    return _joined("stack", [p.reshape(*shape[:axis], 1, *shape[axis:]) for p in parts], axis)


def hstack(arrays: Arrays) -> Tensor:
    """The arrays side by side: joined along axis 1, or along axis 0 if they are vectors."""
    parts = [_with_rank(part, 1) for part in _listed("hstack", arrays)]
    return _joined("hstack", parts, min(parts[0].ndim - 1, 1))


def vstack(arrays: Arrays) -> Tensor:
    """The arrays joined along axis 0. A vector counts as a row."""
    return _joined("vstack", [_with_rank(part, 2) for part in _listed("vstack", arrays)], 0)


@parsing.axis_or_dim
def unstack(x: ArrayLike, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of x along an axis, each without that axis."""
    return tuple(moveaxis(owned(x, "unstack"), axis, 0))


@parsing.axis_or_dim
def split(x: ArrayLike, indices_or_sections: PerAxis, axis: int = 0) -> list[Tensor]:
    """As `numpy.split`: x in so many equal parts along an axis, or cut at these indices."""
    source = owned(x, "split")
    axis = parsing.axis("split", "axis", axis, len(source.shape))
    size, name, given = source.shape[axis], "indices_or_sections", np.asarray(indices_or_sections)
    if given.ndim:
        limit = parsing.AXIS_LIMIT
        cuts = [parsing.integer("split", name, at, -limit) for at in given.tolist()]
    else:
        count = parsing.integer("split", name, given.item(), 1)
        if size % count:
            raise ValueError(f"split: an axis of {size} has no {count} equal parts")
        cuts = [size // count * part for part in range(1, count)]
    pairs = itertools.pairwise([0, *cuts, size])
    return [along(source, axis, range(size)[start:stop]) for start, stop in pairs]


def split_by_sizes(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    axis = parsing.axis("split", "axis", axis, x.ndim)
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"split: an axis of {x.shape[axis]} has no parts of {list(sizes)}")
    edges = itertools.accumulate(sizes, initial=0)
    return [along(x, axis, varying.range(*ends)) for ends in itertools.pairwise(edges)]


def shape_of(op: str, shape: PerAxis) -> Shape:
    """A shape that a user has given."""
    sizes = shape if isinstance(shape, Sequence) else np.ravel(shape).tolist()
    return tuple([parsing.integer(op, "the shape", size, 0, 1 << 62) for size in sizes])


def apart(y: Tensor, x: Tensor) -> Tensor:
    """y, or a copy if it is a view of x."""
    return y.copy() if y.storage is x.storage else y


def transposed(source: Tensor, axes: Sequence[int] | None) -> Tensor:
    rank = len(source.shape)
    order = parsing.axes("transpose", "axes", axes, rank)[:: -1 if axes is None else 1]
    if len(order) != rank:
        raise ValueError(f"transpose: axes must name all {rank} axes of x, got {axes!r}")
    return move("transpose", Transpose(order), source)


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    """x under a shape that is known to have its size."""
    return x if shape == x.shape else move("reshape", Reshape(shape), x)


def along(x: Tensor, axis: int, places: range) -> Tensor:
    """A slice of one axis, at places that it is known to have."""
    return move("slice", Slice.along(x.shape, axis, places), x)


def expand(x: Tensor, shape: Shape) -> Tensor:
    """x broadcast to a shape that it is known to fit."""
    return x if shape == x.shape else move("expand", Expand(shape), x)


def _listed(op: str, arrays: Arrays) -> list[Tensor]:
    if not isinstance(arrays, list | tuple) or not arrays:
        raise TypeError(f"{op}: expected a list of arrays, got {arrays!r:.60}")
    return together(op, arrays, "an array")


def _with_rank(x: Tensor, least: int) -> Tensor:
    return reshaped(x, (1,) * (least - x.ndim) + x.shape)


def _joined(op: str, parts: list[Tensor], axis: int) -> Tensor:
    axis = parsing.axis(op, "axis", axis, len(parts[0].shape))
    return apply(op, Concat(axis), {f"x{i}": part for i, part in enumerate(parts)})
