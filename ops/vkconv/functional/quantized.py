"""Affine quantization. Weights stay 8-bit on the device, and are widened as a run needs them.

Products are taken in float32, on whole numbers, and so are exact.
"""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from vkconv.compiler import trace
from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32, INT32, UINT8, Dtype, Shape
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.functional import index
from vkconv.functional.elementwise import evaluate, function, minimum
from vkconv.functional.matmul import linear, matmul
from vkconv.functional.operands import as_type
from vkconv.functional.reduce import reduced
from vkconv.functional.sliding_window import SlidingWindow
from vkconv.ir.chain import call, steps_of
from vkconv.ir.elementwise import Elementwise
from vkrt import UnsupportedError

_EXACT = 1 << 24  # float32 holds every integer below this.
_DEQUANTIZE = steps_of(call("mul", call("sub", "a", "b"), "c"))
_Factor = TypeVar("_Factor", Tensor, Tensor | None)


def along_axis(factor: _Factor, shape: Shape, axis: int, block_size: int = 0) -> _Factor:
    """A scale or a zero point so that it broadcasts: one number, one for each place on an axis, or
    one for each block of it.
    """
    if factor is None or factor.size == 1:
        return factor if factor is None else factor.reshape(())
    axis = parsing.axis("quantize", "axis", axis, len(shape))
    if not block_size:
        return factor.reshape(shape[axis], *[1] * (len(shape) - 1 - axis))
    return index.taken(factor, constant(np.arange(shape[axis]) // block_size), axis)


def dequantized(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """(x − zero) · scale in float32. The scale and the zero point broadcast to x."""
    given = {"a": x, "b": constant(0, x.dtype) if zero is None else zero, "c": scale}
    are_weights = x.itemsize == 1 and x.ndim > 1
    return apply(
        "dequantize", Elementwise(_DEQUANTIZE, dtype=FLOAT32, folds=not are_weights), given
    )


def quantized(
    x: Tensor, scale: Tensor | float, zero: Tensor | None, dtype: Dtype = UINT8
) -> Tensor:
    """x / scale + zero, rounded and saturated. A zero point overrides `dtype` with its own."""
    zero = constant(0, dtype) if zero is None else zero
    limits, steps = np.iinfo(zero.dtype), call("add", call("round", call("div", "a", "b")), "c")
    held = call("clip", steps, float(limits.min), float(limits.max))
    return evaluate("quantize", held, x, scale, zero, dtype=zero.dtype)


def dynamically_quantized(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """x in uint8, with the scale and the zero point that span its values and 0."""
    low, high = (reduced(kind, x, kind, tuple(range(x.ndim)), False) for kind in ("min", "max"))
    low = minimum(low, 0)
    span = call("sub", call("max", "a", 0.0), "b")
    scale = evaluate("scale", call("where", span, call("div", span, 255.0), 1.0), high, low)
    zero = quantized(-low, scale, None)
    return quantized(x, scale, zero), scale, zero


def requantized(
    sums: Tensor, a_scale: Tensor, b_scale: Tensor, y_scale: Tensor, y_zero: Tensor | None
) -> Tensor:
    """The scales are combined first, as in onnxruntime, so that the same ties round alike."""
    combined = call("div", call("mul", "a", "b"), "c")
    ratio = evaluate("scale", combined, a_scale, b_scale, y_scale, dtype=FLOAT32)
    return quantized(function("mul", sums, ratio, dtype=FLOAT32), 1.0, y_zero)


def matmul_sums(
    a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None, b_transposed: bool = False
) -> Tensor:
    """The exact matrix product of a and b less their zero points."""
    if a_zero is not None and a_zero.ndim == 1:
        a_zero = along_axis(a_zero, a.shape, -2)
    if b_transposed:
        return _accumulated(linear, a, a_zero, b, along_axis(b_zero, b.shape, 0), (1,))
    return _accumulated(matmul, a, a_zero, b, b_zero, (max(0, b.ndim - 2),))


def conv_sums(
    window: SlidingWindow,
    groups: int,
    x: Tensor,
    x_zero: Tensor | None,
    w: Tensor,
    w_zero: Tensor | None,
    bias: Tensor | None = None,
) -> Tensor:
    """The exact convolution of x and w less their zero points, plus a bias of integers."""
    product = functools.partial(window.conv, groups=groups)
    sums = _accumulated(product, x, x_zero, w, along_axis(w_zero, w.shape, 0), (*range(1, w.ndim),))
    return sums if bias is None else sums + as_type(along_axis(bias, sums.shape, 1), sums.dtype)


def _accumulated(
    product: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    x_zero: Tensor | None,
    w: Tensor,
    w_zero: Tensor | None,
    axes: Shape,
) -> Tensor:
    """The exact product of x and w less their zero points, which sums over these axes of w.

    It is float32 if no sum can be too large for that. Otherwise x goes through in digits.
    """
    one = constant(1, FLOAT32)
    rest, factors, mass = (
        dequantized(x, one, x_zero),
        dequantized(w, one, w_zero),
        _mass(w, w_zero, axes),
    )
    if 255 * mass < _EXACT:
        return product(rest, factors)
    if (bits := (_EXACT // mass).bit_length() - 1) < 1:
        raise UnsupportedError(f"its weights {w.shape} give sums that are too long")
    parts = []
    for shift in range(0, 8, bits):
        digits = function("fmod", rest, 1 << bits)
        rest = (rest - digits) / (1 << bits)
        parts.append(product(digits, factors).astype(INT32) * (1 << shift))
    return functools.reduce(Tensor.__add__, parts)


def _mass(w: Tensor, zero: Tensor | None, axes: Shape) -> int:
    """A bound on the sum of the magnitudes of one output's weights."""
    zero = constant(0, w.dtype) if zero is None else zero
    if w.host is None or zero.host is None:
        return 255 * math.prod(w.shape[axis] for axis in axes)

    def largest() -> int:
        centred = np.asarray(w, np.int16) - np.asarray(zero, np.int16)
        return int(abs(centred).sum(axes).max(initial=0))

    if (own := trace.current()) is None:
        return largest()
    sources = [(own.constants.weights(x).snapshot, x.shape) for x in (w, zero)]
    return own.graph.memo.get(("mass", axes, *sources), largest)
