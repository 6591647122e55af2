"""How much a convolution gains from having its channels last. The layout pass asks."""

import enum

from vkconv.core.dtypes import FLOAT16, Dtype
from vkconv.ir.conv import Conv
from vkconv.kernels.policy import Target

VECTOR = 8
"""The channels that the float16 kernels load at once."""


class Gain(enum.Enum):
    NONE = enum.auto()
    SOME = enum.auto()
    """It gets vector loads. That is worth having if it takes no copy."""
    MUCH = enum.auto()
    """It feeds matrix units or packed dot products with raw loads. That is worth a copy."""


def gain(op: Conv, channels: int, dtypes: tuple[Dtype, ...], target: Target) -> Gain:
    """The gain for an x or a y with this many channels. `dtypes` are the types of x and w."""
    policy, info = target.policy, target.info
    if op.quantization or channels < VECTOR:
        return Gain.NONE
    if op.exact:
        has_units = bool((policy.matrices and info.byte_matrix_shapes) or info.byte_dots)
    else:
        has_units = bool((policy.matrices and info.matrix_shapes) or info.packed_dot)
        has_units &= op.precision == "half" or set(dtypes) == {FLOAT16}
    if has_units and op.groups == 1:
        return Gain.MUCH
    in_vectors = policy.lane_tiles or channels % 4 == 0
    return Gain.SOME if policy.channels_last and in_vectors else Gain.NONE
