"""Interpolation at places that a tensor gives. Pixel centres are at whole coordinates."""

from dataclasses import dataclass

from vkconv.core.dtypes import Type
from vkconv.ir.op import Axes, Op, Shapes, Types

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
MOST_SAMPLES = 128
"""The most samples that a bin of a region gets on each axis."""


@dataclass(frozen=True)
class Sample(Op):
    """x (N, C, ...) at "points" (N, ..., rank), whose first coordinate is on x's last axis."""

    mode: str
    """One of `TAPS`."""
    padding: str
    """zeros, or one of NumPy's edge, reflect and symmetric."""

    def infer(self, operands: Types) -> Types:
        x, points = operands["x"].shape, operands["points"].shape
        if not 3 <= len(x) <= 5 or 0 in x[2:] or (points[0], points[-1]) != (x[0], len(x) - 2):
            raise ValueError(f"x {x} with 1 to 3 spatial axes cannot be sampled at {points}")
        return {"y": Type((*x[:2], *points[1:-1]), self.dtype or operands["x"].dtype)}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes:
        """Any point may lie anywhere in x."""
        return {"points": axis - 1} if axis > 1 else {"x": 1} if axis else {"x": 0, "points": 0}


@dataclass(frozen=True)
class RoiAlign(Op):
    """Pools x (N, C, H, W) in "regions" (R, 4) of left, top, width and height, each in the one of
    its "images" (R,).
    """

    bins: tuple[int, int]
    samples: int
    """The samples of a bin on each axis. 0 means one for each of its pixels."""
    maximum: bool = False

    def infer(self, operands: Types) -> Types:
        x, regions, images = (operands[role].shape for role in ("x", "regions", "images"))
        if len(x) != 4 or 0 in (x[0], *x[2:]) or regions != (*images, 4) or len(images) != 1:
            raise ValueError(
                f"expected (N, C, H, W), (R, 4) and (R,); got {x}, {regions}, {images}"
            )
        return {"y": Type((*images, x[1], *self.bins), self.dtype or operands["x"].dtype)}
