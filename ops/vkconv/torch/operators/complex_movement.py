"""Making, moving and summing complex numbers, with the handlers for real ones."""

import functools
import math
from collections.abc import Sequence

from vkconv.core.tensor import Tensor
from vkconv.functional import shape
from vkconv.functional.reduce import reduced
from vkconv.functional.resample import padded
from vkconv.torch.operands import axes_of
from vkconv.torch.operators import casts, creation, indexing, movement, random, reductions, resizing
from vkconv.torch.pairs import Complex, Number, as_pairs, paired_axis
from vkconv.torch.registry import HANDLERS, current, handles_complex, require

handles_complex("alias detach clone lift_fresh_copy")(as_pairs)
handles_complex("sym_size.int")(lambda z, dim: z.pairs.shape[paired_axis(dim)])
handles_complex("sym_numel")(lambda z: z.pairs.size // 2)
handles_complex("view _unsafe_view")(lambda z, size: shape.reshape(z.pairs, [*size, 2]))
handles_complex("expand")(lambda z, size: movement.expand(z.pairs, [*size, 2]))
handles_complex("unsqueeze")(lambda z, dim: shape.expand_dims(z.pairs, paired_axis(dim)))
handles_complex("permute")(lambda z, dims: shape.transpose(z.pairs, [*map(paired_axis, dims), -1]))
handles_complex("index.Tensor _unsafe_index.Tensor")(
    lambda z, indices: indexing.advanced_index(z.pairs, indices)
)


def _as_for_reals(*args: object, **named: object) -> Tensor:
    """The present op's handler for real numbers."""
    result = HANDLERS[str(current.get().node.target)](*args, **named)
    assert isinstance(result, Tensor)
    return result


@handles_complex("full")
def full(size: Sequence[int], value: Number) -> Tensor:
    """The result may be real, as that of `zeros_like(z, dtype=torch.float32)` is."""
    if casts.inferred_dtype().is_complex:
        return shape.broadcast_to(as_pairs(value), [*size, 2])
    if isinstance(value, Complex | complex):
        raise NotImplementedError("a complex value")
    return creation.full(size, value)


@handles_complex("full_like fill.Scalar fill.Tensor")
def full_like(x: Complex | Tensor, value: Number) -> Tensor:
    return full(as_pairs(x).shape[:-1], value)


@handles_complex("new_full")
def new_full(x: Complex | Tensor, size: Sequence[int], value: Number) -> Tensor:
    return full(size, value)


@handles_complex("empty.memory_format empty_strided empty_permuted")
def empty(size: Sequence[int], *layout: object) -> Tensor:
    return full(size, 0)


handles_complex("new_empty new_empty_strided")(lambda x, size, *layout: empty(size))
handles_complex("scalar_tensor")(as_pairs)
handles_complex("rand")(lambda size: random.rand([*size, 2]))
handles_complex("randn")(lambda size: random.randn([*size, 2]) * math.sqrt(0.5))


def _like(x: Complex | Tensor) -> Tensor:
    """A tensor that has the result's shape on the device."""
    return as_pairs(x) if casts.inferred_dtype().is_complex else as_pairs(x)[..., 0]


handles_complex("rand_like uniform")(lambda x, *ends: random.uniform(_like(x), *ends))


@handles_complex("randn_like normal_functional")
def normal(x: Complex | Tensor, mean: float = 0, deviation: float = 1) -> Tensor:
    """Each part has the mean, and its share of the variance."""
    parts = 2 if casts.inferred_dtype().is_complex else 1
    return random.normal(_like(x), mean, deviation / math.sqrt(parts))


@handles_complex("squeeze squeeze.dim squeeze.dims")
def squeeze(z: Complex, dims: int | Sequence[int] | None = None) -> Tensor:
    listed = [dims] if isinstance(dims, int) else dims
    return movement.squeeze(z.pairs, None if listed is None else [*map(paired_axis, listed)])


@handles_complex("t transpose.int")
def transpose(z: Complex, first: int = -2, second: int = -1) -> Tensor:
    axes = paired_axis(first), paired_axis(second)
    return z.pairs if z.pairs.ndim < 3 else shape.swapaxes(z.pairs, *axes)


@handles_complex("prims.broadcast_in_dim")
def broadcast_in_dim(z: Complex, size: Sequence[int], dims: Sequence[int]) -> Tensor:
    return movement.broadcast_in_dim(z.pairs, [*size, 2], [*dims, len(size)])


@handles_complex("cat")
def cat(parts: Sequence[Complex | Tensor], dim: int) -> Tensor:
    joined = [*map(as_pairs, parts)]
    kept = [each for each in joined if each.shape != (0, 2)]
    return movement.cat(kept, paired_axis(dim)) if kept else joined[0]


@handles_complex("flip")
def flip(z: Complex, dims: Sequence[int]) -> Tensor:
    return shape.flip(z.pairs, axes_of(z.real, dims) if dims else ())


@handles_complex("constant_pad_nd")
def pad(z: Number, widths: Sequence[int], value: complex) -> Tensor:
    require(value == 0, "a complex value")
    pairs = as_pairs(z)
    return padded(pairs, resizing.pads_by_axis(pairs, [0, 0, *widths]))


@handles_complex("unfold_backward")
def unfold_backward(dy: Complex, sizes: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    require(sizes, "no axes")
    taps_last = shape.swapaxes(dy.pairs, -2, -1)
    return movement.unfold_backward(taps_last, [*sizes, 2], paired_axis(dim), size, step)


def _reduce(kind: str, z: Number, dims: Sequence[int] | None = None, keep: bool = False) -> Tensor:
    own = Complex(as_pairs(z))
    axes = axes_of(own.real, dims)
    return reduced(kind, own.pairs, kind, axes, keep) if axes else own.pairs


handles_complex("sum sum.dim_IntList")(functools.partial(_reduce, "sum"))
handles_complex("mean mean.dim")(functools.partial(_reduce, "mean"))


@handles_complex("var.correction")
def var(z: Complex, dims: reductions.Dims, correction: float | None, keepdim: bool) -> Tensor:
    real, imag = (reductions.var(part, dims, correction, keepdim) for part in (z.real, z.imag))
    return real + imag


@handles_complex("slice.Tensor select.int index_select cumsum")
def along_an_axis(z: Number, dim: int, *rest: object) -> Tensor:
    require((pairs := as_pairs(z)).ndim > 1, "no axes")
    return _as_for_reals(pairs, paired_axis(dim), *rest)


@handles_complex("slice_scatter select_scatter")
def with_a_part(z: Number, part: Number, dim: int, *rest: object) -> Tensor:
    return _as_for_reals(as_pairs(z), as_pairs(part), paired_axis(dim), *rest)


@handles_complex("split_with_sizes")
def split(z: Complex, sizes: Sequence[int], dim: int) -> list[Tensor]:
    return shape.split_by_sizes(z.pairs, sizes, paired_axis(dim))


def _part_by_part(places: Sequence[int], *args: Number, **named: object) -> Tensor:
    """For an op that only moves or adds the elements of its arguments at these places."""
    split = {at: Complex(as_pairs(args[at])) for at in places}
    real = [split[at].real if at in split else each for at, each in enumerate(args)]
    imag = [split[at].imag if at in split else each for at, each in enumerate(args)]
    return shape.stack([_as_for_reals(*real, **named), _as_for_reals(*imag, **named)], -1)


_PADS = [f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)]

for _places, _ops in (
    ([0], "as_strided diagonal gather repeat roll unfold col2im"),
    ([0], " ".join(_PADS)),
    ([0, 1], " ".join(f"{name}_backward" for name in _PADS)),
    ([0, 1], "as_strided_scatter diagonal_scatter"),
    ([0, 2], "index_put _unsafe_index_put masked_scatter"),
    ([0, 3], "scatter.src scatter_add"),
):
    handles_complex(_ops)(functools.partial(_part_by_part, _places))
