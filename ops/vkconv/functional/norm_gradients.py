"""The gradients of layer norm and group norm: of x, and in float32 of the weight and the bias.

`mean` and `inverse` are each row's mean and inverse deviation. A compiled function computes only
the gradients that it uses.
"""

import math

from vkconv.compiler.apply import apply_all
from vkconv.core.dtypes import FLOAT32, Shape
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import evaluate
from vkconv.functional.reduce import reduced
from vkconv.ir.chain import Kept, call, steps_of
from vkconv.ir.reduce import Sums

_DEVIATION = call("sub", "a", "b")
# Of x, the mean, a slope, a shift, dy, the weight and the inverse deviation.
_OF_X = call("mul", call("sub", call("mul", "e", "f"), call("muladd", _DEVIATION, "c", "d")), "g")


def of_layer_norm(
    dy: Tensor, x: Tensor, axes: Shape, weight: Tensor | None, mean: Tensor, inverse: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The axes are the last ones."""
    op, count = "layer_norm", float(math.prod([x.shape[axis] for axis in axes]))
    given = {"x": dy, "other": x, "centre": mean, "inverse": inverse}
    given |= {} if weight is None else {"weight": weight}
    weighted = () if weight is None else steps_of(call("mul", "x", "weight"))
    products = call("mul", call("mul", "z", "inverse"), "inverse")
    epilogue = steps_of(
        call("div", products, count, kept=Kept("slope", FLOAT32)), call("div", "y", count)
    )
    shift, slope = apply_all(op, Sums(axes, prologue=weighted, epilogue=epilogue), given)
    factor = 1.0 if weight is None else weight
    dx = evaluate(op, _OF_X, x, mean, slope, shift, dy, factor, inverse, dtype=x.dtype)

    rows, normalized = tuple(range(x.ndim - len(axes))), call("mul", _DEVIATION, "c")
    terms = evaluate(op, call("mul", normalized, "d"), x, mean, inverse, dy, dtype=FLOAT32)
    d_weight, d_bias = (reduced(op, each, "sum", rows, False, FLOAT32) for each in (terms, dy))
    return dx, d_weight, d_bias


def of_group_norm(
    dy: Tensor, x: Tensor, groups: int, weight: Tensor | None, mean: Tensor, inverse: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """One pass sums over each channel's pixels, and all other sums are sums of those."""
    op, (batch, channels, *image) = "group_norm", x.shape
    ones, members = [1] * len(image), channels // groups
    dy, rows = (each.reshape(batch, groups, members, *image) for each in (dy, x))
    mean, inverse = (each.reshape(batch, groups, 1, *ones) for each in (mean, inverse))
    factor = 1.0 if weight is None else weight.reshape(1, groups, members, *ones)

    scaled = call("mul", "z", "inverse", kept=Kept("products", FLOAT32))
    summing = Sums(tuple(range(3, rows.ndim)), epilogue=steps_of(scaled, call("identity", "y")))
    given = {"x": dy, "other": rows, "centre": mean, "inverse": inverse}
    sums, products = apply_all(op, summing, given)

    def in_a_group(totals: Tensor) -> Tensor:
        weighted = evaluate(op, call("mul", "a", "b"), totals, factor, dtype=FLOAT32)
        return reduced(op, weighted, "sum", (2,), True) / float(members * math.prod(image))

    slope, shift = in_a_group(products) * inverse, in_a_group(sums)
    dx = evaluate(op, _OF_X, rows, mean, slope, shift, dy, factor, inverse, dtype=x.dtype)
    d_weight, d_bias = (reduced(op, each, "sum", (0,), True).ravel() for each in (products, sums))
    return dx.reshape(x.shape), d_weight, d_bias
