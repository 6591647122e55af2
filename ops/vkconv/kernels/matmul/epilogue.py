"""How the accumulators of a convolution or a matrix product become outputs: see epilogue.glsl."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from vkconv.core.view import View
from vkconv.ir.activations import IDENTITY, Activation
from vkconv.ir.contraction import Contraction
from vkconv.kernels import enums

_TABLE_SIZE = 12
"""The `bias_size` of a table that has a float32 bias, scale and slope for each channel."""


class KernelEpilogue(NamedTuple):
    """The sizes are bytes per element, or 0 for no such operand."""

    bias_size: int = 0
    residual_size: int = 0
    activation: Activation = IDENTITY
    gain: float = 1.0
    order: Literal["before", "after", "times"] = "before"
    """Whether the residual is added before the activation, or after the gain, or multiplies."""

    @classmethod
    def of(cls, op: Contraction, views: Mapping[str, View]) -> "KernelEpilogue":
        bias, residual = (views[r].itemsize if r in views else 0 for r in ("bias", "residual"))
        activation, gain, order, table = op.epilogue
        return cls(_TABLE_SIZE if table else bias, residual, activation, gain, order)

    def constants(self, vector_width: int = 1, accumulates: bool = False) -> dict[str, float]:
        return {
            "ACTIVATION": enums.FUNCTION[self.activation.name],
            "ACCUMULATES": accumulates,
            "HAS_BIAS": self.bias_size > 0,
            "BIAS_HALF": self.bias_size == 2,
            "TABLE": self.bias_size == _TABLE_SIZE,
            "RESIDUAL": enums.RESIDUAL[self.order if self.residual_size else "no_residual"],
            "RESIDUAL_HALF": self.residual_size == 2,
            "HAS_GAIN": self.gain != 1,
            "Y_VECTOR_WIDTH": vector_width,
            "Y_PITCH": 0,
            "RESIDUAL_PITCH": 0,
        }

    def arguments(self) -> dict[str, float]:
        return {"alpha": self.activation.alpha, "beta": self.activation.beta, "gain": self.gain}
