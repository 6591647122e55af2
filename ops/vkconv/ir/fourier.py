"""The discrete Fourier transform. A complex number is a last axis of 2, and a real one of 1."""

from dataclasses import dataclass

from vkconv.core.dtypes import Type
from vkconv.ir.op import Axes, Op, Shapes, Types, with_size


@dataclass(frozen=True)
class Fourier(Op):
    """x is cut to the places that the transform takes, or filled up with zeros."""

    axis: int
    length: int
    """The length of the signal."""
    inverse: bool = False
    onesided: bool = False
    """Whether the spectrum has only its first `length // 2 + 1` bins. An inverse is then real."""
    scale: float = 1.0

    @property
    def to_real(self) -> bool:
        return self.inverse and self.onesided

    def infer(self, operands: Types) -> Types:
        x = operands["x"]
        if self.axis == len(x.shape) - 1 or x.shape[-1] not in (1, 2):
            raise ValueError(
                f"the last axis of {x.shape} must be that of the 1 or 2 parts of a number"
            )
        places = self.length // 2 + 1 if self.onesided and not self.inverse else self.length
        shape = (*with_size(x.shape, self.axis, places)[:-1], 1 if self.to_real else 2)
        return {"y": Type(shape, self.dtype or x.dtype)}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        return None if axis in (self.axis, len(shapes["y"]) - 1) else {"x": axis}
