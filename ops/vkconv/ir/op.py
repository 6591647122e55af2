"""What every op offers. An op says what is computed, and knows no device."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from vkconv.core.dtypes import Dtype, Shape, Type

Types: TypeAlias = Mapping[str, Type]
"""Types by role. The main operand is "x", and the main result "y"."""

Shapes: TypeAlias = Mapping[str, Shape]
"""The shapes of the operands and of "y"."""

Axes: TypeAlias = dict[str, int]
"""An axis of each of some operands."""


class Region(NamedTuple):
    """A part of an op's work, along one axis of its results."""

    made: range
    reads: Mapping[str, range] = {}
    """The places that it reads of each operand. One that is left out is read at the same places."""


@dataclass(frozen=True, kw_only=True)
class Op:
    """Subclasses add their attributes, and no data. Equal ops on equal operands are the same.

    It is no `ABC`, since that would slow each of the passes' many `isinstance` calls.
    """

    dtype: Dtype | None = None
    """The type of the result, where it is not the one that follows from the operands."""
    traps_overflow: bool = False
    """Whether a result too large for float16 is stored as NaN. An infinity could be lost on its
    way to the outputs, in a sigmoid or a division. A NaN cannot.
    """
    folds: bool = True
    """Whether its result is worked out once and kept, if all its operands are constants."""

    @abstractmethod
    def infer(self, operands: Types) -> Types:
        """The results' types. Operands that don't fit raise `ValueError`."""

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        """The operands of which a part of this axis of the results needs only a part, each with its
        own axis. It needs all of the others. None if the op cannot be divided along the axis.
        """
        return None

    def region(self, axis: int, wanted: range, shapes: Shapes) -> Region:
        """The least part that gives these places of an axis along which it can be divided."""
        return Region(wanted)

    def narrowed(self, axis: int, region: Region, shapes: Shapes) -> "Op":
        """The op that makes that part from the parts that it reads."""
        return self

    def keeps_places(self, axis: int, shapes: Shapes) -> bool:
        """Whether it can be narrowed to any places that it both reads and makes. Only those of them
        are then right whose `region` lies within.
        """
        return True

    def flops(self, shapes: Shapes) -> int:
        """The FLOPs of its products, by the definition. Other ops cost only what they move."""
        return 0


def broadcast_axes(axis: int, shapes: Shapes) -> Axes:
    """For operands that broadcast to y."""
    back = axis - len(shapes["y"])
    return {
        role: len(shape) + back
        for role, shape in shapes.items()
        if role != "y" and len(shape) >= -back and shape[back] > 1
    }


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def hull(first: range, second: range) -> range:
    """The least run of places that holds both runs."""
    if not first or not second:
        return first or second
    return range(min(first.start, second.start), max(first.stop, second.stop))
