"""Comparisons, logic and bits."""

import math

from vkconv.core.dtypes import BOOL
from vkconv.core.tensor import Tensor
from vkconv.functional import elementwise, logic
from vkconv.functional.known import filled
from vkconv.onnx.operators.arithmetic import pointwise

pointwise("Equal")(logic.equal)
pointwise("Less")(logic.less)
pointwise("Greater")(logic.greater)
pointwise("LessOrEqual")(logic.less_equal)
pointwise("GreaterOrEqual")(logic.greater_equal)
pointwise("IsNaN")(logic.isnan)
pointwise("And", "BitwiseAnd")(logic.bitwise_and)
pointwise("Or", "BitwiseOr")(logic.bitwise_or)
pointwise("Xor", "BitwiseXor")(logic.bitwise_xor)
pointwise("Not", "BitwiseNot")(logic.bitwise_invert)
pointwise("Where")(elementwise.where)


@pointwise("BitShift", choices={"direction": ("LEFT", "RIGHT")})
def bit_shift(X: Tensor, Y: Tensor, *, direction: str) -> Tensor:
    return X << Y if direction == "LEFT" else X >> Y


@pointwise("IsInf")
def is_inf(X: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return logic.isinf(X)
    if detect_negative or detect_positive:
        return logic.equal(X, math.inf if detect_positive else -math.inf)
    return filled(X.shape, False, BOOL)
