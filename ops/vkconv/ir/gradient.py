"""The gradient of a convolution's weights. That of its input is a transposed convolution."""

from dataclasses import dataclass

from vkconv.core.dtypes import Shape, Type
from vkconv.ir.conv import Conv
from vkconv.ir.op import Op, Shapes, Types


@dataclass(frozen=True)
class WeightGradient(Op):
    """From a convolution's input "x", and "dy", the gradient of its result."""

    conv: Conv
    """It is forward, and pads with zeros."""
    weight_shape: Shape

    def infer(self, operands: Types) -> Types:
        x, dy = operands["x"], operands["dy"]
        result = self.conv.infer({"x": x, "w": Type(self.weight_shape, x.dtype)})["y"]
        if dy.shape != result.shape:
            raise ValueError(f"grad_output must have the shape {result.shape}, got {dy.shape}")
        return {"y": Type(self.weight_shape, self.dtype or x.dtype)}

    def flops(self, shapes: Shapes) -> int:
        return self.conv.flops({"x": shapes["x"], "w": self.weight_shape, "y": shapes["dy"]})
