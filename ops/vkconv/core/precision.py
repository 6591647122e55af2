"""How much a call may round."""

from typing import Literal, TypeAlias, cast, get_args

from vkconv.core import parsing

Precision: TypeAlias = Literal["full", "fast", "half"]
"""With "full", an output depends on its own window alone. "fast" allows Winograd and the FFT,
which mix the values of a tile. "half" also lets float32 operands be rounded to float16.
"""

PRECISIONS: tuple[Precision, ...] = get_args(Precision)
"""From the strictest to the loosest."""


def parse_precision(op: str, value: object) -> Precision:
    return cast(Precision, parsing.choice(op, "precision", value, PRECISIONS))
