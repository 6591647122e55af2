"""What pools and resizes share: applying a rule to each of some axes, and the gradient of that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from vkconv.compiler.apply import apply
from vkconv.compiler.guards import check_indices
from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT16, FLOAT32, INT32, INT64, Shape
from vkconv.core.operands import check_size, constant
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import evaluate, function
from vkconv.functional.index import scattered, taken
from vkconv.functional.known import filled
from vkconv.functional.operands import as_type, floats
from vkconv.functional.reduce import reduced
from vkconv.ir.chain import call
from vkconv.ir.peaks import FindPeaks, ToPeaks
from vkconv.ir.resample import Resample
from vkconv.ir.rules import Adaptive, Adjoint, Pooling, Rule, Rules
from vkrt import UnsupportedError

PoolWindow: TypeAlias = tuple[PerAxis, PerAxis | None, PerAxis, PerAxis]
"""The kernel size, stride, padding and dilation, as PyTorch takes them."""

KERNEL_TYPES = (FLOAT32, FLOAT16)
"""The floats that the window kernel reads and writes. It takes bytes too."""


def resampled(op: str, x: Tensor, rules: Rules, maximum: bool = False, fill: float = 0.0) -> Tensor:
    return apply(op, Resample(_listed(x, rules), maximum, fill), {"x": x})


def resampled_gradient(dy: Tensor, rules: Rules) -> Tensor:
    """The gradient of the weighted sums that these rules give."""
    adjoints = {axis: Adjoint.of(rule) for axis, rule in rules.items()}
    return resampled("gradient", dy, adjoints) if rules else dy


def pool_rules(
    op: str,
    rank: int,
    shape: Shape,
    window: PoolWindow,
    ceil_mode: bool,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Rules:
    """The rules of PyTorch's pools, for the last `rank` axes."""
    kernel_size, stride, padding, dilation = window
    ceil_mode, rules = parsing.flag(op, "ceil_mode", ceil_mode), {}
    axes = zip(
        range(len(shape) - rank, len(shape)),
        parsing.per_axis(op, "kernel_size", kernel_size, rank, 1),
        parsing.per_axis(op, "stride", kernel_size if stride is None else stride, rank, 1),
        parsing.per_axis(op, "dilation", dilation, rank, 1),
        parsing.per_axis(op, "padding", padding, rank, 0),
        strict=True,
    )
    for axis, taps, step, spacing, pad in axes:
        if 2 * pad > (taps - 1) * spacing + 1:
            raise ValueError(f"{op}: padding can be at most half the window, got {padding!r}")
        rules[axis] = Pooling.fitted(
            shape[axis],
            ceil_mode,
            taps=taps,
            stride=step,
            dilation=spacing,
            before=pad,
            after=pad,
            counts_padding=counts_padding,
            divisor=divisor,
        )
        divisor = None if divisor is None else 1  # The first axis divides for all.
    if any(rule.outputs < 1 for rule in rules.values()):
        raise ValueError(f"{op}: the window is larger than x {shape} with its padding")
    return rules


def adaptive_rules(op: str, shape: Shape, outputs: Sequence[int]) -> Rules:
    """The rules that divide each of the last axes into so many windows."""
    return {
        axis: Adaptive(shape[axis], parsing.integer(op, "output_size", count, 1))
        for axis, count in enumerate(outputs, len(shape) - len(outputs))
    }


def pooled(op: str, x: Tensor, rules: Rules, maximum: bool) -> Tensor:
    """The maximum of each window, in the type of x, or the mean of each window of floats."""
    if all(map(_is_global, rules.values())):
        return reduced(op, x, "max" if maximum else "mean", tuple(rules), keepdims=True)
    if not maximum:
        return resampled(op, x, rules)
    if x.dtype in KERNEL_TYPES or x.itemsize == 1:  # float32 holds each byte exactly.
        return resampled(op, x, rules, True, -math.inf)
    for axis, rule in rules.items():
        x = reduced(op, taken(x, _taps(rule), axis), "max", (axis + 1,), keepdims=False)
    return x


def lp_pooled(x: Tensor, rules: Mapping[int, Pooling] | None, p: float) -> Tensor:
    """The p-norm of each window, or of each whole channel."""
    powers = evaluate("pow", call("pow", call("abs", "a"), p), x, dtype=FLOAT32)
    if rules is None:
        sums = reduced("lp_pool", powers, "sum", tuple(range(2, x.ndim)), keepdims=True)
    else:
        summing = {axis: replace(rule, divisor=1) for axis, rule in rules.items()}
        sums = resampled("lp_pool", powers, summing)
    return evaluate("pow", call("pow", "a", 1 / p), sums, dtype=x.dtype)


def peaks(x: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    """A max pool's values, and the int32 place of each in its flattened channel."""
    if len(rules) > 3 or not np.can_cast(x.dtype, FLOAT32):
        raise UnsupportedError(f"a pool of {x.dtype} on {len(rules)} axes cannot give its indices")
    source = floats(x, "max_pool", "x")
    places = apply("max_pool", FindPeaks(_listed(x, rules)), {"x": source})
    return as_type(pooled("max_pool", source, rules, maximum=True), x.dtype), places


def peaks_gradient(dy: Tensor, rules: Rules, places: Tensor) -> Tensor:
    given = {"x": dy, "places": as_type(places, INT32)}
    return apply("max_pool_backward", ToPeaks(_listed(dy, rules)), given)


def places_in_batch(places: Tensor, shape: Shape, column_major: bool) -> Tensor:
    """The places that `peaks` gives for x of this shape, as int64 places in all of x."""
    image, area = shape[2:], math.prod(shape[2:])
    if column_major:
        places = taken(constant(np.arange(area).reshape(image, order="F").ravel()), places, 0)
    starts = np.arange(math.prod(shape[:2])).reshape(*shape[:2], *[1] * len(image)) * area
    return function("add", places, constant(starts), dtype=INT64)


def unpooled(x: Tensor, places: Tensor, shape: Shape) -> Tensor:
    """Zeros of this shape, with the values of x at places such as `places_in_batch` gives."""
    check_indices(places, size := math.prod(shape))
    return scattered(filled([size], 0, x.dtype), places.ravel(), x.ravel(), 0).reshape(shape)


def _listed(x: Tensor, rules: Rules) -> tuple[Rule | None, ...]:
    return tuple(map(rules.get, range(x.ndim)))


def _is_global(rule: Rule) -> bool:
    if isinstance(rule, Pooling):
        return rule == Pooling(rule.size, 1, rule.size, rule.stride)
    return rule.outputs == 1


def _taps(rule: Rule) -> Tensor:
    """(outputs, taps): the inputs of each window. A short window repeats its last one."""
    table = rule.table()
    lasts = np.maximum(table["taps"].astype(int), 1)[:, None] - 1
    check_size([rule.outputs, taps := lasts.max(initial=0) + 1], 8)
    return constant(table["start"][:, None] + np.minimum(np.arange(taps), lasts) * rule.step)
