"""Folding constants into an epilogue's table, which has a bias, a scale and a slope per channel.

The epilogue computes sum · scale + bias. That may round otherwise than the steps that it stands
for, but a step that would overflow, underflow or be lost in the table is not folded. Nor is a
division, unless by a power of 2: any other reciprocal is rounded, and 61 / 61 would not be 1.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.floating[Any]]

_BIAS, _SCALE, _SLOPE = range(3)
_FLOAT32 = np.finfo(np.float32)

_MAX_BIAS = 2.0**100  # A larger one could cancel a sum · scale that has overflowed.

# How many times larger than a shift the bias may be. Of float32's 24 bits, the largest shift then
# keeps 17, and each other 10: among hundreds of trained channels, some shift is always small.
_OVER_LARGEST_SHIFT, _OVER_EACH_SHIFT = 2**7, 2**14


def of_bias(channels: int, bias: Array) -> Array:
    """`bias` has one value for each channel, or is a table already."""
    table = np.tile([0.0, 1.0, 0.0], (channels, 1))
    table[:, : bias.size // channels] = bias.reshape(channels, -1)
    return table


def folded(table: Array, function: str, operands: Sequence[Array]) -> Array | None:
    """The float32 table for function(y, *operands), or None if that must stay a step of its own."""
    table, first, last = table.copy(), operands[0], operands[-1]
    bias, scale = table[:, _BIAS], table[:, _SCALE]
    if function == "div" and (np.abs(np.frexp(first)[0]) != 0.5).any():
        return None
    with np.errstate(all="ignore"):
        if function in ("mul", "div", "muladd"):
            factor = 1 / first if function == "div" else first
            bias *= factor
            scale *= factor
            if _underflows(scale, first):
                return None
        if function in ("add", "sub", "muladd"):
            if _swamps(bias, last):
                return None
            bias += -last if function == "sub" else last
        if function == "prelu":
            table[:, _SLOPE] = first
        rounded = table.astype(np.float32)
    return rounded if np.isfinite(rounded).all() and np.abs(bias).max() <= _MAX_BIAS else None


def _underflows(scale: Array, operand: Array) -> bool:
    """An operand that is denormal itself loses nothing. Trained batch norms have such channels."""
    return bool(np.any((np.abs(scale) < _FLOAT32.tiny) & (scale != 0) & (scale != operand)))


def _swamps(bias: Array, shift: Array) -> bool:
    shift = np.abs(shift)
    room = np.minimum(_OVER_LARGEST_SHIFT * shift.max(), _OVER_EACH_SHIFT * shift)
    return bool(np.any((np.abs(bias) > room) & (shift != 0)))
