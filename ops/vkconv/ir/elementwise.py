"""Arithmetic, comparisons and activations, with NumPy's broadcasting."""

import itertools
import math
import string
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from vkconv.core.dtypes import BOOL, FLOAT32, Dtype, Shape, Type
from vkconv.core.operands import device_type
from vkconv.ir.chain import MAX_OPERANDS, Chain, ChainInstruction, call, kept_types, numbers_of
from vkconv.ir.op import Axes, Op, Shapes, Types, broadcast_axes

OPERANDS = tuple(string.ascii_lowercase[:MAX_OPERANDS])

COMPARISONS = ("equal", "not_equal", "less", "less_equal")
EXACT = (
    *("identity", "add", "sub", "mul", "max", "min", "pow", "abs", "sign", "where", *COMPARISONS),
    *("quotient", "floor_divide", "fmod", "mod"),
    *("bit_and", "bit_or", "bit_xor", "shift_left", "shift_right", "random_bits"),
)
"""The functions that keep integers integers. The others take them as float32."""


@dataclass(frozen=True)
class Elementwise(Op):
    """A chain on operands that broadcast together."""

    steps: Chain

    def infer(self, operands: Types) -> Types:
        shape = broadcast([operand.shape for operand in operands.values()])
        y = Type(shape, self.dtype or self._result_dtype(operands))
        return {"y": y, **kept_types(self.steps, shape)}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes:
        return broadcast_axes(axis, shapes)

    def on_integers(self, dtypes: Iterable[Dtype]) -> bool:
        """Whether it computes in 64-bit integers, given the types of its operands and result."""
        return not any(dtype.kind == "f" for dtype in dtypes) and not numbers_of(self.steps)

    def _result_dtype(self, operands: Types) -> Dtype:
        function, arguments, _ = self.steps[-1]
        if function in COMPARISONS:
            return BOOL
        condition = arguments[0] if function == "where" else None
        dtype = promoted([each for role, each in operands.items() if role != condition])
        exact = len(self.steps) == 1 and function in EXACT and not numbers_of(self.steps)
        return dtype if exact or dtype.kind == "f" else FLOAT32


RSQRT = call("div", 1.0, call("sqrt", "a"))
_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
_GELU_GAIN = call("muladd", call("mul", "a", "a"), 0.044715 * _GELU_SLOPE, _GELU_SLOPE)
TANH_GELU = call("mul", "a", call("sigmoid", call("mul", "a", _GELU_GAIN)))
"""(1 + tanh(u)) / 2 is sigmoid(2u)."""
COPY = Elementwise((ChainInstruction("identity", ("a",)),))


def broadcast(shapes: list[Shape]) -> Shape:
    first = next(filter(None, shapes), ())
    if shapes.count(first) + (shapes.count(()) if first else 0) == len(shapes):
        return first
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        size, *others = [n for n in sizes if n != 1] or [1]
        if others.count(size) < len(others):
            listed = " and ".join(map(str, shapes))
            raise ValueError(f"the shapes {listed} cannot be broadcast together")
        result.append(size)
    return tuple(result[::-1])


def promoted(types: Collection[Type]) -> Dtype:
    """NumPy's rule, with the nearest type that a device has. One thing differs: an array of floats
    keeps its type beside an operand with no axes.
    """
    if len(dtypes := {each.dtype for each in types}) == 1:
        return dtypes.pop()
    if any(each.shape and each.dtype.kind == "f" for each in types):
        types = [each for each in types if each.shape]
    widest = np.result_type(
        *[each.dtype.type().item() if each.weak else each.dtype for each in types]
    )
    return widest if widest in dtypes else device_type(widest)
