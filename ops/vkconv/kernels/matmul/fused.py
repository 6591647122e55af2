"""A convolution's prologue and epilogue, with the views that they read and write."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from vkconv.core import varying
from vkconv.core.dtypes import Shape
from vkconv.core.view import View
from vkconv.ir.chain import Chain
from vkconv.ir.conv import Conv


class Fused(NamedTuple):
    """Each view's operand is its role. Its offset only says how it is aligned."""

    prologue: Chain = ()
    epilogue: Chain = ()
    of_inputs: tuple[View, ...] = ()
    """The prologue's operands, as (N, C)."""
    of_outputs: tuple[View, ...] = ()
    """The epilogue's operands, and y if it is no plain image of floats. They are (N, K, D, H, W).
    One whose channels lie unevenly has several axes for K, and the same ones as any other such.
    """
    stores_bytes: bool = False
    """Whether x or y has bytes, and the device can reach one without its word."""

    @classmethod
    def of(cls, op: Conv, inputs: Mapping[str, View], outputs: Mapping[str, View]) -> "Fused":
        """The views have the shapes of x and of y, with their channels first."""
        factors = [
            View(v.shape[:2], v.strides[:2], v.dtype, v.offset, r) for r, v in inputs.items()
        ]
        placed = [_as_output(v, op.rank)._replace(operand=r) for r, v in outputs.items()]
        return cls(op.prologue, op.epilogue, tuple(factors), tuple(placed))

    @property
    def y(self) -> View | None:
        return next((view for view in self.of_outputs if view.operand == "y"), None)

    @property
    def channel_axes(self) -> Shape:
        return max([view.shape[1:-3] for view in self.of_outputs], key=len, default=(1,))

    @property
    def summing(self) -> "Fused":
        """For a kernel that leaves its sums to a later pass."""
        return Fused(self.prologue, (), self.of_inputs)

    def with_image(self, size: Shape) -> "Fused | None":
        """The same, with the pixels in other rows. None if strides cannot express that."""
        if not self.of_outputs:
            return self
        views = [view.reshaped((*view.shape[:-3], *size)) for view in self.of_outputs]
        return self._replace(of_outputs=tuple(filter(None, views))) if all(views) else None

    @property
    def has_one_row(self) -> bool:
        """Whether all pixels follow each other evenly in every view, from image to image too."""
        by_image = any(view.strides[0] for view in self.of_inputs)
        return not by_image and all(map(_has_one_row, self.of_outputs))


@varying.cached(4096)
def _has_one_row(view: View) -> bool:
    shape, strides = (view.shape[0], *view.shape[-3:]), (view.strides[0], *view.strides[-3:])
    pixels = View(shape, strides, view.dtype)
    is_even = shape[-1] > 1 and pixels.reshaped((pixels.size,)) is not None
    return is_even or not any(strides)


def _as_output(view: View, rank: int) -> View:
    batch, channels = view.shape[0], [size for size in view.shape[1:-rank] if size > 1]
    image = (1, 1, *view.shape[-rank:])[-3:]
    found = view.reshaped((batch, math.prod(channels), *image))
    found = found or view.reshaped((batch, *channels, *image))
    assert found is not None
    return found
