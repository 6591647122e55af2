"""The operands of an exact convolution: the host's side of exact_sums.glsl."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

STEP_TERMS = 64
"""The most products that a kernel may add in float32 before it carries them to int32."""

W_ZERO = "w_zero"
"""The table of the weights' zero points."""

W_SUMS = "w_sums"
"""The sums of packed weights: see `WeightLayout.summed`."""

BYTE_VALUES = "byte_values"
VALUES_TABLE = np.arange(-255, 256, dtype=np.float32).view(np.uint8)
"""Every difference of two bytes, for the kernels on lanes to look up."""


class Integers(NamedTuple):
    x_signed: bool = True
    w_signed: bool = True
    has_x_zero: bool = False
    """Whether there is the operand "x_zero"."""
    w_zero: tuple[int, ...] = ()
    """It repeats through the output channels of all groups. It is empty if all are 0."""

    @property
    def packed_zero(self) -> tuple[int, ...]:
        """The zero point of weights that are packed as signed bytes."""
        lowered = tuple([zero - (0 if self.w_signed else 128) for zero in self.w_zero or (0,)])
        return lowered if any(lowered) else ()


def zero_tables(zeros: tuple[int, ...], channels: int) -> dict[str, NDArray[np.uint8]]:
    """A schedule's tables, with an int32 for each channel."""
    return {W_ZERO: np.resize(np.array(zeros, np.int32), channels).view(np.uint8)} if zeros else {}
