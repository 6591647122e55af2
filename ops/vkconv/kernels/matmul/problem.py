"""A convolution as a frozen value: all that decides which work is done, and no data."""

import math
from typing import NamedTuple, TypeAlias

from vkconv.core.precision import Precision
from vkconv.kernels.matmul.fused import Fused
from vkconv.kernels.matmul.integers import Integers

FEW_PIXELS = 4

Triple: TypeAlias = tuple[int, int, int]
"""Depth, height and width. A 1D or 2D problem has axes of size 1 in front."""


class ChannelSlice(NamedTuple):
    """How an operand lies in a tensor that has more channels. The default is a whole tensor."""

    pitch: int = 0
    """The channels of the wider tensor, or 0 for a whole one."""
    alignment: int = 16
    """The alignment of the operand's first element, in elements. It holds for loads of up to 16
    bytes.
    """


class Problem(NamedTuple):
    """`c` and `k` are the input and output channels of one group."""

    batch: int
    c: int
    k: int
    image: Triple
    output: Triple
    groups: int = 1
    filter: Triple = (1, 1, 1)
    stride: Triple = (1, 1, 1)
    dilation: Triple = (1, 1, 1)
    before: Triple = (0, 0, 0)
    after: Triple = (0, 0, 0)
    """Padding. In a transposed problem it crops the output."""
    padding_mode: str = "zeros"
    transposed: bool = False
    x_channels_last: bool = False
    y_channels_last: bool = False
    x_size: int = 4
    w_size: int = 4
    y_size: int = 4
    """Bytes per element. A y of integers counts as float32. Either both factors have bytes, or
    neither has.
    """
    precision: Precision = "full"
    gradient: bool = False
    """Whether the result is the gradient of the weights. y then holds the gradient of the outputs.
    """
    repacks: bool = False
    """Whether the weights can change, so that each call packs them."""
    fused: Fused = Fused()
    x_slice: ChannelSlice = ChannelSlice()
    y_slice: ChannelSlice = ChannelSlice()
    w_strides: Triple | None = None
    """The plain weights' strides from group to group, along K and along C, unless they are dense.
    """
    integers: Integers = Integers()

    @property
    def is_exact(self) -> bool:
        """Whether it multiplies bytes, into int32."""
        return self.w_size == 1

    @property
    def streams_bytes(self) -> bool:
        """Whether it is exact, and has so few pixels that reading the weights is all its cost."""
        return self.is_exact and self.pixels <= FEW_PIXELS

    @property
    def sums_per_output(self) -> int:
        """The registers that an output takes in a kernel that multiplies in float32."""
        return 2 if self.is_exact else 1

    @property
    def bare(self) -> "Problem":
        """The problem without the fields that hardly change the ranking of configs. A tuning record
        is for this.
        """
        return Problem(*self[: len(RANKED_BY)])  # type: ignore[arg-type]

    @property
    def accumulating(self) -> "Problem":
        """The problem with no epilogue, and a dense float32 result that a later pass finishes."""
        return self._replace(y_size=4, fused=self.fused.summing, y_slice=ChannelSlice())

    @property
    def taps(self) -> int:
        return math.prod(self.filter)

    @property
    def pixels(self) -> int:
        return self.batch * math.prod(self.output)

    @property
    def x_count(self) -> int:
        return self.batch * self.groups * self.c * math.prod(self.image)

    @property
    def y_count(self) -> int:
        return self.pixels * self.groups * self.k

    @property
    def w_count(self) -> int:
        return self.groups * self.k * self.c * self.taps

    @property
    def takes_float16(self) -> bool:
        """Whether a kernel may hold both operands as float16."""
        return (self.precision == "half" and not self.is_exact) or self.x_size == self.w_size == 2

    @property
    def flops(self) -> int:
        """The useful FLOPs. A transposed problem's inserted zeros do not count."""
        places = math.prod(self.image if self.transposed else self.output)
        return 2 * self.batch * places * self.groups * self.k * self.c * self.taps


RANKED_BY = Problem._fields[: Problem._fields.index("fused")]
