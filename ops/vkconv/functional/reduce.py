"""Reductions and running totals, with NumPy's values. Integers add and multiply in int64."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from vkconv.compiler.apply import apply, apply_all
from vkconv.core import dtypes, parsing
from vkconv.core.dtypes import BOOL, FLOAT16, FLOAT32, INT64, Dtype, Shape
from vkconv.core.operands import constant, operand
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import evaluate, function, with_numbers
from vkconv.functional.operands import as_type
from vkconv.functional.shape import along, concat, expand, flip
from vkconv.ir.chain import call
from vkconv.ir.op import with_size
from vkconv.ir.reduce import Cumulative, Moments, Reduce
from vkconv.kernels.strided import MAX_AXES

Axes: TypeAlias = int | Sequence[int] | None


@parsing.axis_or_dim
def sum(
    x: ArrayLike, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The sum over some axes, or over all."""
    return _total("sum", x, axis, dtype, keepdims)


@parsing.axis_or_dim
def prod(
    x: ArrayLike, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The product over some axes, or over all."""
    return _total("prod", x, axis, dtype, keepdims)


@parsing.axis_or_dim
def mean(
    x: ArrayLike, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The mean over some axes, or over all."""
    return _total("mean", x, axis, dtype, keepdims)


@parsing.axis_or_dim
def max(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest value over some axes, or over all. A NaN wins."""
    source, axes = _parsed("max", x, axis, keepdims)
    return reduced("max", _not_empty("max", source, axes), "max", axes, keepdims)


@parsing.axis_or_dim
def min(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest value over some axes, or over all. A NaN wins."""
    source, axes = _parsed("min", x, axis, keepdims)
    return reduced("min", _not_empty("min", source, axes), "min", axes, keepdims)


@parsing.axis_or_dim
def argmax(x: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The int64 place of the largest value along an axis, or in all of x, flattened.

    Of equal values it takes the first. A NaN wins.
    """
    return _place_of_largest("argmax", operand(x, "argmax", "x"), axis, keepdims)


@parsing.axis_or_dim
def argmin(x: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """As `argmax`, for the smallest value."""
    source = operand(x, "argmin", "x")
    # For integers, the complement reverses the order and cannot overflow.
    opposite = -source if source.dtype.kind == "f" else ~source
    return _place_of_largest("argmin", opposite, axis, keepdims)


@parsing.axis_or_dim
def all(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is zero, over some axes or over all."""
    source, axes = _parsed("all", x, axis, keepdims)
    return reduced("all", as_type(source, BOOL), "prod", axes, keepdims, BOOL)


@parsing.axis_or_dim
def any(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is not zero, over some axes or over all."""
    source, axes = _parsed("any", x, axis, keepdims)
    return reduced("any", as_type(source, BOOL), "sum", axes, keepdims, BOOL)


@parsing.axis_or_dim
def count_nonzero(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero, over some axes or over all."""
    source, axes = _parsed("count_nonzero", x, axis, keepdims)
    return reduced("count_nonzero", as_type(source, BOOL), "sum", axes, keepdims, INT64)


@parsing.axis_or_dim
def var(
    x: ArrayLike,
    axis: Axes = None,
    *,
    correction: float | None = None,
    keepdims: bool = False,
    ddof: float | None = None,
) -> Tensor:
    """The sum of the squared deviations over their count less `correction`, or `ddof`."""
    return _spread("var", x, axis, correction, ddof, keepdims)


@parsing.axis_or_dim
def std(
    x: ArrayLike,
    axis: Axes = None,
    *,
    correction: float | None = None,
    keepdims: bool = False,
    ddof: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _spread("std", x, axis, correction, ddof, keepdims)


@parsing.axis_or_dim
def logsumexp(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))) over some axes or over all, with no overflow on the way."""
    source, axes = _parsed("logsumexp", x, axis, keepdims)
    y = log_of_exponentials(source, axes, _float_type(source))
    return y if keepdims else without(y, axes)


@parsing.axis_or_dim
def cumulative_sum(
    x: ArrayLike,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running sum along an axis. With `include_initial` it starts with 0."""
    return _cumulative("sum", operand(x, "cumulative_sum", "x"), axis, dtype, include_initial)


@parsing.axis_or_dim
def cumulative_prod(
    x: ArrayLike,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running product along an axis. With `include_initial` it starts with 1."""
    return _cumulative("prod", operand(x, "cumulative_prod", "x"), axis, dtype, include_initial)


@parsing.axis_or_dim
def cumsum(x: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running sum along an axis, or through all of x, flattened."""
    source = operand(x, "cumsum", "x")
    return _cumulative("sum", source.ravel() if axis is None else source, axis, dtype, False)


@parsing.axis_or_dim
def cumprod(x: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running product along an axis, or through all of x, flattened."""
    source = operand(x, "cumprod", "x")
    return _cumulative("prod", source.ravel() if axis is None else source, axis, dtype, False)


def reduced(
    op: str, x: Tensor, kind: str, axes: Shape, keepdims: bool, dtype: Dtype | None = None
) -> Tensor:
    """One of `Reduce`'s kinds, over axes that x is known to have."""
    own = sorted(axes)
    if x.ndim > MAX_AXES and len(own) > 1:  # With one axis at a time, the others merge.
        wide = None
        if x.dtype.kind == "f":
            wide, dtype = working_type(x), dtype or x.dtype
        x, own = reduced(op, x, kind, tuple(own[1:]), True, wide), own[:1]
    y = apply(op, Reduce(kind, tuple(own), dtype=dtype), {"x": x})
    return y if keepdims else without(y, axes)


def without(y: Tensor, axes: Shape) -> Tensor:
    """A result less the axes that were reduced."""
    return y.reshape([size for axis, size in enumerate(y.shape) if axis not in axes])


def running(kind: str, x: Tensor, axis: int, dtype: Dtype, include_initial: bool = False) -> Tensor:
    """The running "sum" or "prod" along an axis that x is known to have."""
    if include_initial:
        initial = expand(constant(int(kind == "prod"), x.dtype), with_size(x.shape, axis, 1))
        x = concat([initial, x], axis)
    return apply(f"cum{kind}", Cumulative(kind, axis, dtype=dtype), {"x": x})


def scanned(kind: str, x: Tensor, axis: int, exclusive: bool, backward: bool) -> Tensor:
    """`running` in the type of x. An exclusive total leaves out the element at its own place."""
    if backward:
        return flip(scanned(kind, flip(x, axis), axis, exclusive, False), axis)
    if shifts := bool(exclusive and x.shape[axis]):
        x = along(x, axis, range(x.shape[axis] - 1))
    return running(kind, x, axis, x.dtype, include_initial=shifts)


def last_place(find: Callable[..., Tensor], x: Tensor, axis: int, keepdims: bool) -> Tensor:
    """What `argmax` or `argmin` finds, but of equal values the last."""
    from_the_end = find(flip(x, axis), axis, keepdims=keepdims)
    return x.shape[axis] - 1 - from_the_end


def log_of_exponentials(x: Tensor, axes: Shape, dtype: Dtype) -> Tensor:
    """`logsumexp` in that type. The axes stay, with size 1."""
    op, wide = "logsumexp", working_type(x)
    largest = float(np.finfo(wide).max)
    # The bounds keep a row of infinities from giving ∞ − ∞.
    peak = with_numbers("clip", reduced(op, x, "max", axes, True, wide), -largest, largest)
    shares = evaluate(op, call("exp", call("sub", "a", "b")), x, peak, dtype=wide)
    total = reduced(op, shares, "sum", axes, True)
    return evaluate(op, call("add", call("log", "a"), "b"), total, peak, dtype=dtype)


def moments(x: Tensor, axes: Shape, correction: float = 0) -> tuple[Tensor, Tensor]:
    """The mean and the variance, in the working type. The axes stay, with size 1."""
    if x.dtype in (FLOAT32, FLOAT16):
        centre, variance = apply_all("moments", Moments(tuple(sorted(axes))), {"x": x})
    else:  # A front end's other types stay on the host, which has only the plain reductions.
        wide, deviation = working_type(x), call("sub", "a", "b")
        centre = reduced("mean", x, "mean", axes, True, wide)
        squares = evaluate("variance", call("mul", deviation, deviation), x, centre, dtype=wide)
        variance = reduced("variance", squares, "mean", axes, True)
    if correction:
        count = math.prod([x.shape[axis] for axis in axes])
        variance = variance * (count / (count - correction) if count > correction else math.inf)
    return centre, variance


def working_type(x: Tensor) -> Dtype:
    """The type of statistics: float32, unless x is a front end's float64 on the host."""
    return x.dtype if x.dtype == np.float64 else FLOAT32


def _float_type(x: Tensor) -> Dtype:
    return x.dtype if x.dtype.kind == "f" else FLOAT32


def _parsed(op: str, x: ArrayLike, axis: Axes, keepdims: bool) -> tuple[Tensor, Shape]:
    source = operand(x, op, "x")
    parsing.flag(op, "keepdims", keepdims)
    return source, parsing.axes(op, "axis", axis, source.ndim)


def _not_empty(op: str, x: Tensor, axes: Shape) -> Tensor:
    if 0 in [x.shape[axis] for axis in axes]:
        extreme = "largest" if op.endswith("max") else "smallest"
        raise ValueError(f"{op}: an empty axis has no {extreme} value; x is {x.shape}")
    return x


def for_totals(x: Tensor, dtype: Dtype) -> Tensor:
    """x as a total of that type takes it. The kernels widen within a kind by themselves."""
    widens = np.can_cast(x.dtype, dtype) and (x.dtype.kind == "f") == (dtype.kind == "f")
    return x if widens else as_type(x, dtype)


def _total(kind: str, x: ArrayLike, axis: Axes, dtype: DTypeLike | None, keepdims: bool) -> Tensor:
    source, axes = _parsed(kind, x, axis, keepdims)
    if dtype is None:
        return reduced(kind, source, kind, axes, keepdims)
    wanted = dtypes.parse(kind, dtype)
    if kind == "mean" and wanted.kind != "f":
        raise TypeError(f"mean: dtype must be a floating-point type, got {wanted}")
    return reduced(kind, for_totals(source, wanted), kind, axes, keepdims, wanted)


def _cumulative(
    kind: str, x: Tensor, axis: int | None, dtype: DTypeLike | None, include_initial: bool
) -> Tensor:
    op = f"cumulative_{kind}"
    if axis is None and x.ndim > 1:
        raise ValueError(f"{op}: x {x.shape} has several axes, so name one with axis=")
    x = x if x.shape else x.reshape(1)
    axis = parsing.axis(op, "axis", 0 if axis is None else axis, x.ndim)
    usual = x.dtype if x.dtype.kind == "f" else INT64
    wanted = usual if dtype is None else dtypes.parse(op, dtype)
    parsing.flag(op, "include_initial", include_initial)
    return running(kind, for_totals(x, wanted), axis, wanted, include_initial)


def _place_of_largest(op: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    keepdims = parsing.flag(op, "keepdims", keepdims)
    if axis is None:
        place = _place_of_largest(op, x.ravel(), 0, False)
        return place.reshape((1,) * x.ndim) if keepdims else place
    axes = (parsing.axis(op, "axis", axis, x.ndim),)
    return reduced(op, _not_empty(op, x, axes), "argmax", axes, keepdims)


def _spread(
    op: str, x: ArrayLike, axis: Axes, correction: float | None, ddof: float | None, keepdims: bool
) -> Tensor:
    source, axes = _parsed(op, x, axis, keepdims)
    if correction is not None and ddof is not None:
        raise TypeError(f"{op}: give correction or ddof, not both")
    lost = parsing.number(op, "correction", correction or ddof or 0)
    dtype = _float_type(source)
    if source.dtype.kind == "i" and source.itemsize > 1 and source.size:
        # float32 would round away small differences between large integers.
        low, high = (reduced(op, source, kind, axes, True, INT64) for kind in ("min", "max"))
        source = source - ((low >> 1) + (high >> 1) + 1)
    _, variance = moments(source, axes, lost)
    y = function("sqrt", variance, dtype=dtype) if op == "std" else as_type(variance, dtype)
    return y if keepdims else without(y, axes)


# NumPy's other names.
amax, amin = max, min
