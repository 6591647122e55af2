"""Two linear layers with a few values between them, as in squeeze-and-excite."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from vkconv.core.dtypes import Shape
from vkconv.ir.contraction import Contraction
from vkconv.ir.op import Op, Shapes, Types

_T = TypeVar("_T")

INNER = "inner "
"""It starts the roles of the first layer's operands."""


@dataclass(frozen=True)
class Bottleneck(Op):
    """The second layer on the result of the first. Each is `linear`, `matmul`, or a convolution of
    single pixels.
    """

    first: Contraction
    second: Contraction
    hidden: Shape
    """The shape of the first one's result."""

    def infer(self, operands: Types) -> Types:
        hidden = self.first.infer(of_first(operands))["y"]
        return self.second.infer({**operands, "x": hidden})

    def flops(self, shapes: Shapes) -> int:
        first = self.first.flops(of_first(shapes) | {"y": self.hidden})
        return first + self.second.flops({**shapes, "x": self.hidden})


def of_first(operands: Mapping[str, _T]) -> dict[str, _T]:
    """The first layer's operands, in its own roles."""
    own = {role: each for role, each in operands.items() if role.startswith(INNER)}
    return {role.removeprefix(INNER): each for role, each in own.items()}
