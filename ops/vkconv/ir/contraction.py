"""What convolutions and matrix products share: weights, and an epilogue."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, cast, get_args

from vkconv.core import parsing
from vkconv.ir.activations import IDENTITY, Activation
from vkconv.ir.op import Op, Types

Precision: TypeAlias = Literal["full", "fast", "half"]
"""With "full", an output depends on its own window alone. "fast" allows Winograd, which mixes the
values of a tile. "half" also lets float32 operands be rounded to float16.
"""

PRECISIONS: tuple[Precision, ...] = get_args(Precision)
"""From the strictest to the loosest."""


def parse_precision(op: str, value: object) -> Precision:
    return cast(Precision, parsing.choice(op, "precision", value, PRECISIONS))


class Epilogue(NamedTuple):
    """y = gain · activation(product + bias), with the operands "bias" and "residual" optional."""

    activation: Activation = IDENTITY
    gain: float = 1.0
    order: Literal["before", "after", "times"] = "before"
    """Whether the residual is added before the activation, or after the gain, or multiplies."""
    table: bool = False
    """Whether "bias" has three float32 values for each channel: a bias, a scale for the product,
    and a slope for PReLU.
    """


@dataclass(frozen=True, kw_only=True)
class Contraction(Op):
    """It multiplies "x" by the weights "w", and accumulates in float32."""

    epilogue: Epilogue = Epilogue()
    precision: Precision = "full"
    quantization: str | None = None
    """The format of quantized weights."""

    @abstractmethod
    def channel_axis(self, rank: int) -> int:
        """In a result with this many axes, the one that a bias runs along."""

    def check_bias(self, operands: Types, channels: int) -> None:
        wanted = (channels, 3) if self.epilogue.table else (channels,)
        if "bias" in operands and operands["bias"].shape != wanted:
            raise ValueError(
                f"bias must have shape {wanted}, one value for each output channel; "
                f"got {operands['bias'].shape}"
            )
