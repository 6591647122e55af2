"""Recurrent layers, less the product with their input, which needs no order."""

import math
from dataclasses import dataclass

from vkconv.core.dtypes import FLOAT32, Type
from vkconv.ir.activations import Activation
from vkconv.ir.op import Op, Shapes, Types

GATES = {"rnn": 1, "gru": 3, "gru_after_reset": 3, "lstm": 4}
"""In ONNX's order. A "gru" resets its product, and a "gru_after_reset" the state before it."""


@dataclass(frozen=True)
class Recurrence(Op):
    """The states after each step, as (steps, directions, batch, parts, units). The parts are h, and
    for an LSTM c. A direction that goes backward starts with the last time.

    - x, (times, batch, directions, gates, units): what the input and the biases add to the gates.
    - r, (directions, gates, units, units): for each unit of a gate, the weights of h.
    - initial: the states before the first step.
    - extra, (directions, 3, units), optional: an LSTM's peepholes, or the bias in a GRU's reset.
    - lengths, int32 (batch,), optional: at later times the states stay as they are.
    """

    cell: str
    backward: tuple[bool, ...]
    """Whether each direction runs backward in time."""
    activations: tuple[Activation, ...]
    bound: float = math.inf
    """The magnitude to which a gate is clipped before its activation."""
    rounds_state: bool = False
    """Whether each item's h is rounded to 256 steps, which span its values and 0, before r."""

    def infer(self, operands: Types) -> Types:
        times, batch, *_, units = operands["x"].shape
        directions, gates = len(self.backward), GATES[self.cell]
        states = (directions, batch, 2 if self.cell == "lstm" else 1, units)
        wanted = {"x": (times, batch, directions, gates, units), "initial": states}
        wanted |= {"r": (directions, gates, units, units), "extra": (directions, 3, units)}
        for role, operand in operands.items():
            if operand.shape != (shape := wanted.get(role, (batch,))):
                raise ValueError(f"{role} must have shape {shape}, got {operand.shape}")
        return {"y": Type((times, *states), FLOAT32)}

    def flops(self, shapes: Shapes) -> int:
        return 2 * math.prod(shapes["x"]) * shapes["x"][-1]
