"""The gradient of a convolution's weights. That of its input is a transposed convolution."""

from dataclasses import dataclass

from vkconv.core.dtypes import Shape, Type
from vkconv.ir.chain import Fusible, kept_types, operands_of
from vkconv.ir.conv import Conv
from vkconv.ir.op import Shapes, Types


@dataclass(frozen=True)
class WeightGradient(Fusible):
    """From a convolution's input "x", and "dy", the gradient of its result."""

    conv: Conv
    """It is forward, and pads with zeros."""
    weight_shape: Shape

    def accepts(self, operands: Types) -> bool:
        """Its last pass can scale a gradient, or change its type."""
        is_plain = not operands_of(self.epilogue) and not kept_types(self.epilogue, ())
        return is_plain and not self.prologue and self.infer(operands)["y"].dtype.kind == "f"

    def infer(self, operands: Types) -> Types:
        x, dy = operands["x"], operands["dy"]
        result = self.conv.infer({"x": x, "w": Type(self.weight_shape, x.dtype)})["y"]
        if dy.shape != result.shape:
            raise ValueError(f"grad_output must have the shape {result.shape}, got {dy.shape}")
        return {"y": Type(self.weight_shape, self.dtype or x.dtype)}

    def flops(self, shapes: Shapes) -> int:
        return self.conv.flops({"x": shapes["x"], "w": self.weight_shape, "y": shapes["dy"]})
