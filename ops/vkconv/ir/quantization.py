"""Affine quantization as chains, in which a pass can recognize it.

A *level* is a quantized value. The chains' operands are the values "a", the scale "b" and the zero
point "c".
"""

import numpy as np

from vkconv.core.dtypes import UINT8, Dtype
from vkconv.ir.chain import Chain, Expression, Formula, call, steps_of

DEQUANTIZE = steps_of(call("dequantize", "a", "b", "c"))
"""(a − c) · b."""


def saturated(value: Expression, zero: Expression, levels: Dtype) -> Formula:
    """round(value) + zero, within the range of this integer type.

    The step has room for one limit. It gets the one further from 0, from which the other follows.
    """
    limits = np.iinfo(levels)
    return call("saturate", value, zero, float(limits.min or limits.max))


def quantizing(levels: Dtype) -> Chain:
    return steps_of(saturated(call("div", "a", "b"), "c", levels))


DYNAMIC_ZERO = steps_of(saturated(call("div", call("mul", "a", -1.0), "b"), 0.0, UINT8))
"""The zero point of a range that starts at "a", if that is negative."""
