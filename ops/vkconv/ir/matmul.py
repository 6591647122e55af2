"""Matrix products and linear layers."""

import math
from dataclasses import dataclass

from vkconv.core.dtypes import Shape, Type
from vkconv.ir.contraction import Contraction
from vkconv.ir.elementwise import broadcast
from vkconv.ir.op import Axes, Shapes, Types, broadcast_axes

_FEW_ROWS, _FEW_QUANTIZED_ROWS = 4, 8
MAX_COLUMNS = 1 << 18
"""The most columns of weights that are read as they are stored."""


@dataclass(frozen=True, kw_only=True)
class Matmul(Contraction):
    """x (..., M, C) times w (..., C, K), with the batches broadcast. With one w, x is (..., C).

    With the operand "up", the product of x with those weights is the epilogue's "z".
    """

    linear: bool = False
    """Whether w is one matrix, and (K, C)."""

    def channel_axis(self, rank: int) -> int:
        return rank - 1

    def fits_prologue(self, operand: Shape, x: Shape, w: Shape) -> bool:
        is_plain = len(w) == 2 and not self.quantization and not self.is_thin(x, w)
        return is_plain and math.prod(operand[:-1]) == 1

    def is_thin(self, x: Shape, w: Shape) -> bool:
        """Whether reading the weights is all its cost, so that they are read as they are stored."""
        most = _FEW_QUANTIZED_ROWS if self.quantization else _FEW_ROWS
        few_rows = len(w) == 2 and math.prod(x[:-1]) <= most
        return few_rows and not self.exact and 0 < x[-1] <= MAX_COLUMNS

    def infer(self, operands: Types) -> Types:
        x, w = operands["x"].shape, operands["w"].shape
        if self.linear and (len(w) != 2 or x[-1:] != w[1:]):
            raise ValueError(f"expected x (..., C) and weight (K, C), got {x} and {w}")
        if not self.linear and (len(w) < 2 or x[-1:] != w[-2:-1]):
            raise ValueError(f"expected (..., M, C) and (..., C, N), got {x} and {w}")
        try:
            rows = x[:-1] if len(w) == 2 else (*broadcast([x[:-2], w[:-2]]), x[-2])
        except ValueError:
            raise ValueError(f"the batches of {x} and {w} cannot be broadcast together") from None
        channels = w[0] if self.linear else w[-1]
        self.check_channels(operands, channels)
        return {"y": Type((*rows, channels), self.result_dtype(operands))}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        rank = len(shapes["y"])
        if axis == rank - 1:
            return None
        batched = axis < rank - 2 and len(shapes["w"]) > 2
        axes = broadcast_axes(axis, shapes)
        return axes if batched else {role: own for role, own in axes.items() if role != "w"}

    def flops(self, shapes: Shapes) -> int:
        products = 2 if "up" in shapes else 1
        return 2 * products * math.prod(shapes["y"]) * shapes["x"][-1]


@dataclass(frozen=True, kw_only=True)
class Experts(Matmul):
    """Each row of x (..., C) times the matrices of w (E, K, C) that "ids" names for it."""

    def is_thin(self, x: Shape, w: Shape) -> bool:
        return True

    def infer(self, operands: Types) -> Types:
        x, w, ids = (operands[role].shape for role in ("x", "w", "ids"))
        if len(w) != 3 or x[-1:] != w[2:] or not w[2]:
            raise ValueError(f"expected x (..., C) and weights (E, K, C), got {x} and {w}")
        if x[:-1] not in (ids, ids[:-1]):
            raise ValueError(f"for x {x}, ids must be {x[:-1]} or have one more axis; got {ids}")
        return {"y": Type((*ids, w[1]), self.result_dtype(operands))}

    def axes_read(self, axis: int, shapes: Shapes) -> None:
        return None
