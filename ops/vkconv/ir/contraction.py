"""What convolutions and matrix products share: weights, a bias and a precision."""

import functools
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass

from vkconv.core.blocks import FORMATS
from vkconv.core.dtypes import FLOAT16, Dtype, Shape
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
        """The epilogue as a kernel runs it, which starts with the bias."""
        return _after_bias(self.epilogue) if "bias" in roles else self.epilogue

    def accepts(self, operands: Types) -> bool:
        biased, x, w = "bias" in operands, operands["x"].shape, operands["w"].shape
        if any(step.kept for step in self.prologue + self.epilogue):
            return False
        if len(self.epilogue) + biased > MAX_STEPS:
            return False
        if len(operands_of(self.epilogue)) + biased > MAX_OPERANDS:
            return False
        shapes = [(), *[operands[role].shape for role in operands_of(self.prologue)]]
        return not self.prologue or all(self.fits_prologue(shape, x, w) for shape in shapes)

    def loads_as(self, stored: Dtype, taken: Dtype) -> bool:
        """The type of x decides whether a kernel may hold it as float16."""
        return stored == taken

    def check_bias(self, operands: Types, channels: int) -> None:
        if "bias" in operands and operands["bias"].shape != (channels,):
            raise ValueError(
                f"bias must have shape {(channels,)}, one value for each output channel; "
                f"got {operands['bias'].shape}"
            )


@functools.lru_cache(1024)
def _after_bias(epilogue: Chain) -> Chain:
    later = [step.renamed(_ONE_STEP_LATER) for step in epilogue]
    return ChainInstruction("add", ("y", "bias")), *later
