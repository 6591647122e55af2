"""The activations that a convolution's call or a recurrent cell names."""

import math
import numbers
from typing import NamedTuple, TypeAlias

NAMES = ("relu", "relu6", "leaky_relu", "silu", "gelu", "sigmoid", "tanh", "hardswish")
"""The names that a convolution's `activation` takes."""

ActivationLike: TypeAlias = str | tuple[str, float] | None


class Activation(NamedTuple):
    name: str = "identity"
    alpha: float = 0.0
    beta: float = 0.0


IDENTITY = Activation()


def parse(op: str, value: object) -> Activation:
    match value:
        case None:
            return IDENTITY
        case str(name) if name in NAMES:
            return Activation(name, 0.01 if name == "leaky_relu" else 0.0)
        case ["leaky_relu", numbers.Real() as slope] if math.fabs(slope) < 3e38:
            return Activation("leaky_relu", float(slope))
    raise ValueError(
        f'{op}: activation must be one of {", ".join(NAMES)}, or ("leaky_relu", slope); '
        f"got {value!r}"
    )
