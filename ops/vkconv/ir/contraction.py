"""What convolutions and matrix products share: weights, a bias and a precision."""

import functools
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass

from vkconv.core.blocks import FORMATS
from vkconv.core.dtypes import FLOAT16, INT8, INT32, UINT8, Dtype, Shape
from vkconv.core.precision import Precision
from vkconv.ir.chain import (
    MAX_OPERANDS,
    MAX_STEPS,
    RESULTS,
    Chain,
    ChainInstruction,
    Fusible,
    operands_of,
)
from vkconv.ir.op import Types

BYTES = (INT8, UINT8)

_ONE_STEP_LATER = dict(zip(("y", *RESULTS), RESULTS, strict=False))


@dataclass(frozen=True, kw_only=True)
class Contraction(Fusible):
    """It multiplies "x" by the weights "w", accumulates in float32, and adds the optional "bias".

    The operands of a prologue have a value for each channel, and perhaps for each image.
    """

    precision: Precision = "full"
    quantization: str | None = None
    """The format of quantized weights."""
    w_rounding: str | None = None
    """The function that rounds float32 weights as they are packed: a cast that has been fused."""
    exact: bool = False
    """Whether x and w are int8 or uint8, and the bias and the sums int32, which wrap around.

    Each factor is taken less its zero point, and padding counts as the zero point. That of x is the
    optional scalar "x_zero". An epilogue's "y" is the nearest float32. There is no prologue.
    """
    w_zero: tuple[int, ...] = ()
    """The zero point of exact weights: none, one for all, or one for each output channel."""

    def result_dtype(self, operands: Types) -> Dtype:
        return self.dtype or (INT32 if self.exact else operands["x"].dtype)

    def w_dtype(self, stored: Dtype) -> Dtype:
        """The type in which it takes the weights."""
        is_half = self.quantization and FORMATS[self.quantization].header == "half_pair"
        return FLOAT16 if is_half or self.w_rounding == "round_float16" else stored

    @abstractmethod
    def channel_axis(self, rank: int) -> int:
        """In x or a result with this many axes, the one of the channels."""

    @abstractmethod
    def fits_prologue(self, operand: Shape, x: Shape, w: Shape) -> bool: ...

    def bias_shape(self, y: Shape) -> Shape:
        """The shape in which the bias broadcasts to y."""
        axis = self.channel_axis(len(y))
        return y[axis], *[1] * (len(y) - axis - 1)

    def whole_epilogue(self, roles: Collection[str]) -> Chain:
        """The epilogue as a kernel runs it, which starts with the bias.

        Exact sums and their bias come as the bits of int32, and an int32 result leaves so.
        """
        if self.exact:
            function = "add_int32" if self.stores_sums else "add_int32_to_float"
            return _after(function, "bias" if "bias" in roles else 0.0, self.epilogue)
        return _after("add", "bias", self.epilogue) if "bias" in roles else self.epilogue

    @property
    def stores_sums(self) -> bool:
        """Whether its result is the exact sums themselves."""
        return self.exact and not self.epilogue and (self.dtype or INT32) == INT32

    def accepts(self, operands: Types) -> bool:
        biased, x, w = "bias" in operands, operands["x"].shape, operands["w"].shape
        if self.exact and self.prologue:
            return False
        if any(step.kept for step in self.prologue + self.epilogue):
            return False
        if len(self.epilogue) + (biased or self.exact) > MAX_STEPS:
            return False
        if len(operands_of(self.epilogue)) + biased > MAX_OPERANDS:
            return False
        shapes = [(), *[operands[role].shape for role in operands_of(self.prologue)]]
        return not self.prologue or all(self.fits_prologue(shape, x, w) for shape in shapes)

    def loads_as(self, stored: Dtype, taken: Dtype) -> bool:
        """The type of x decides whether a kernel may hold it as float16."""
        return stored == taken

    def check_channels(self, operands: Types, channels: int) -> None:
        """Checks what has a value for each output channel."""
        assert not self.exact or {operands["x"].dtype, operands["w"].dtype} <= {*BYTES}
        if len(self.w_zero) not in (0, 1, channels):
            raise ValueError(
                "the weights' zero point must be one value, or one for each of the "
                f"{channels} output channels; got {len(self.w_zero)}"
            )
        if "bias" in operands and operands["bias"].shape != (channels,):
            raise ValueError(
                f"bias must have shape {(channels,)}, one value for each output channel; "
                f"got {operands['bias'].shape}"
            )


@functools.lru_cache(1024)
def _after(function: str, bias: str | float, epilogue: Chain) -> Chain:
    later = [step.renamed(_ONE_STEP_LATER) for step in epilogue]
    return ChainInstruction(function, ("y", bias)), *later
