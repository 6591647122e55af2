"""What the convolutions and the products do with bytes, when they are asked for int32 sums."""

from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from vkconv.compiler.apply import apply, infer
from vkconv.core import dtypes
from vkconv.core.dtypes import INT32, Dtype
from vkconv.core.operands import constant, operand
from vkconv.core.tensor import Tensor
from vkconv.functional.known import filled, known_values
from vkconv.functional.operands import as_type
from vkconv.ir.contraction import BYTES, Contraction
from vkconv.ir.elementwise import COPY

ZeroPoints: TypeAlias = tuple[ArrayLike | None, ArrayLike | None]
"""The zero points of x and of the weights."""


class Summing(NamedTuple):
    """A call's arguments that say how it sums, as the user gave them."""

    dtype: DTypeLike | None = None
    zero_points: ZeroPoints | None = None

    def is_exact(self, name: str) -> bool:
        if self.dtype is None and self.zero_points is not None:
            raise TypeError(f'{name}: zero_points need dtype="int32"')
        if self.dtype is not None and dtypes.parse(name, self.dtype) != INT32:
            raise TypeError(
                f"{name}: dtype must be int32 or None, got {np.dtype(self.dtype)}. "
                "Use .astype on the result"
            )
        return self.dtype is not None


def byte_operands(
    name: str, x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None
) -> dict[str, Tensor]:
    given = {"x": operand(x, name, "x"), "w": operand(weight, name, "weight")}
    if any(each.dtype not in BYTES for each in given.values()):
        raise TypeError(
            f'{name}: dtype="int32" takes factors of int8 or uint8, '
            f"got {given['x'].dtype} and {given['w'].dtype}"
        )
    if bias is not None:
        given["bias"] = _integers(name, "bias", bias, INT32)
    return given


def exact_sums(
    name: str,
    op: Contraction,
    given: dict[str, Tensor],
    zero_points: ZeroPoints | None,
    out: Tensor | None = None,
) -> Tensor:
    """The op on `byte_operands`."""
    x, w = given["x"], given["w"]
    x_zero, w_zero = _parsed(name, zero_points, x.dtype, w.dtype)
    op = replace(op, exact=True, precision="full")
    if x_zero is not None and ((known := known_values(x_zero)) is None or known.any()):
        given = given | {"x_zero": x_zero.reshape(())}
    if w_zero is None:
        return apply(name, op, given, out)
    if (known := known_values(w_zero)) is not None:
        op = replace(op, w_zero=tuple(known.ravel().tolist()))
        infer(name, op, given)  # Zeros of the wrong number are an error too.
        return apply(name, op if known.any() else replace(op, w_zero=()), given, out)

    # A zero point that only the device knows cannot be packed. It multiplies the sums of x.
    y = infer(name, replace(op, w_zero=(0,) * w_zero.size), given)["y"]
    ones = {role: each for role, each in given.items() if role != "bias"}
    ones["w"] = filled(w.shape, 1, w.dtype)
    by_channel = as_type(w_zero, INT32).reshape(op.bias_shape(y.shape) if w_zero.size > 1 else ())
    sums = apply(name, op, given) - by_channel * apply(name, op, ones)
    return apply(name, COPY, {"a": sums}, out) if out is not None else sums


def _parsed(
    name: str, zero_points: ZeroPoints | None, x: Dtype, w: Dtype
) -> tuple[Tensor | None, Tensor | None]:
    """The zero points in their factors' types."""
    if zero_points is None:
        return None, None
    if not isinstance(zero_points, tuple | list) or len(zero_points) != 2:
        raise TypeError(f"{name}: zero_points must be a pair, for x and for the weights")
    x_zero, w_zero = (
        None if value is None else _integers(name, f"the zero point of {owner}", value, dtype)
        for value, dtype, owner in zip(zero_points, (x, w), ("x", "the weights"), strict=True)
    )
    if x_zero is not None and x_zero.size != 1:
        raise ValueError(f"{name}: the zero point of x must be one value, got {x_zero.shape}")
    if w_zero is not None and (w_zero.ndim > 1 or not w_zero.size):
        raise ValueError(
            f"{name}: the weights' zero point must be one value, or one for each output channel; "
            f"got {w_zero.shape}"
        )
    return x_zero, w_zero


def _integers(name: str, what: str, value: ArrayLike, dtype: Dtype) -> Tensor:
    """Other integers are converted if the host can see that they fit."""
    given = operand(value, name, what)
    if given.dtype == dtype:
        return given
    if given.dtype.kind not in "iu" or (known := known_values(given)) is None:
        raise TypeError(f"{name}: {what} must be {dtype}, got {given.dtype}")
    if (outside := known[known != known.astype(dtype)]).size:
        raise ValueError(f"{name}: {what} holds {outside[0]}, which does not fit {dtype}")
    return constant(known, dtype)
