"""Complex numbers. The device keeps complex64 as float32 *pairs*, along a last axis of 2."""

from dataclasses import dataclass
from typing import TypeAlias

from vkconv.core.dtypes import FLOAT32
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import function
from vkconv.functional.operands import as_type


@dataclass(frozen=True)
class Complex:
    """How a handler gets a complex operand. It returns a complex result as bare pairs."""

    pairs: Tensor

    @property
    def real(self) -> Tensor:
        return self.pairs[..., 0]

    @property
    def imag(self) -> Tensor:
        return self.pairs[..., 1]


Real: TypeAlias = Tensor | float
Number: TypeAlias = Complex | complex | Real


def for_both_parts(x: Real) -> Real:
    """A real operand, which broadcasts against pairs."""
    return as_type(x, FLOAT32)[..., None] if isinstance(x, Tensor) else x * 1.0


def from_parts(real: Real, imag: Real) -> Tensor:
    """A choice fuses with the arithmetic around it, which a join would not."""
    parts = map(for_both_parts, (real, imag))
    return function("where", constant([True, False]), *parts, dtype=FLOAT32)


def as_pairs(x: Number) -> Tensor:
    if isinstance(x, Complex):
        return x.pairs
    return from_parts(x.real, x.imag) if isinstance(x, complex) else from_parts(x, 0)


def conjugated(pairs: Tensor) -> Tensor:
    return pairs * constant([1, -1], FLOAT32)


def paired_axis(dim: int) -> int:
    """The axis of the pairs that is this axis of their complex tensor."""
    return dim - 1 if dim < 0 else dim
