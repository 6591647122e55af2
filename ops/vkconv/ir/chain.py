"""A chain: the straight-line program of elementwise steps that every fusion is made of.

It is an op of its own (`Elementwise`), and the prologue or the epilogue of a `Fusible` op. Each
step rounds to float32.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

from vkconv.core.dtypes import Dtype, Shape, Type
from vkconv.ir.op import Axes, Op, Shapes, Types

MAX_STEPS = 16
MAX_OPERANDS = 12
"""The results that a chain keeps count as operands."""

RESULTS = tuple(f"t{index}" for index in range(MAX_STEPS))
"""The names of the steps' results."""

_RARE = "cos tan asin acos atan atan2 hypot sinh cosh asinh acosh atanh fmod mod floor_divide"
RARE = frozenset(_RARE.split())
"""The functions that no prologue or epilogue has, since every kernel would be slower to build."""

OWN = ("x", "y", "z")
"""The names of a fusible op's own values."""

_NO_OPERANDS = frozenset((*OWN, *RESULTS))


class Kept(NamedTuple):
    """A further result of a node."""

    role: str
    dtype: Dtype


class ChainInstruction(NamedTuple):
    function: str
    arguments: tuple[str | float, ...]
    """Each is a number, an operand's role, or the name of an earlier step's result."""
    kept: Kept | None = None
    """Where its result is stored too. Later steps still see it unrounded."""

    def renamed(self, names: Mapping[str, str | float]) -> "ChainInstruction":
        arguments = [names.get(a, a) if isinstance(a, str) else a for a in self.arguments]
        return ChainInstruction(self.function, tuple(arguments), self.kept)


Chain: TypeAlias = tuple[ChainInstruction, ...]
"""Its value is that of the last step."""


@functools.lru_cache(1024)
def operands_of(chain: Chain) -> tuple[str, ...]:
    """The roles that it reads, but for a fusible op's own values."""
    names = [each for step in chain for each in step.arguments if isinstance(each, str)]
    return tuple([name for name in dict.fromkeys(names) if name not in _NO_OPERANDS])


def numbers_of(chain: Chain) -> list[float]:
    return [each for step in chain for each in step.arguments if isinstance(each, float)]


def kept_types(chain: Chain, shape: Shape) -> dict[str, Type]:
    return {step.kept.role: Type(shape, step.kept.dtype) for step in chain if step.kept}


class Formula(NamedTuple):
    """A step whose arguments may be calls too: the convenient way to write a short chain."""

    function: str
    arguments: tuple["Expression", ...]
    kept: Kept | None = None


Expression: TypeAlias = Formula | str | float


def call(function: str, *arguments: Expression, kept: Kept | None = None) -> Formula:
    return Formula(function, arguments, kept)


def steps_of(*formulas: Expression) -> Chain:
    """The last formula gives the chain's value. The others are there for what they keep."""
    steps: dict[ChainInstruction, str] = {}

    def name(part: Expression) -> str | float:
        if not isinstance(part, Formula):
            return part
        step = ChainInstruction(part.function, tuple(map(name, part.arguments)), part.kept)
        return steps.setdefault(step, f"t{len(steps)}")

    for formula in formulas:
        name(formula)
    return tuple(steps)


@dataclass(frozen=True, kw_only=True)
class Fusible(Op):
    """An op whose kernel runs a chain on each element that it loads, and one on each result."""

    prologue: Chain = ()
    """It gives what the op takes for an element of x. There "x" is the element as it is stored, and
    all else broadcasts to x.
    """
    epilogue: Chain = ()
    """It gives what is stored. There "y" is the op's own result, and "z" its second one if it has
    two. All else broadcasts to y.
    """

    loaded_with_x: ClassVar[tuple[str, ...]] = ()
    """The op's own operands that its prologue may name too, at no further load."""

    def accepts(self, operands: Types) -> bool:
        """Whether these chains are fit for its kernels, and pay. The fusions ask before they give
        it one.
        """
        return True

    def loads_as(self, stored: Dtype, taken: Dtype) -> bool:
        """Whether a prologue may make values of the type `taken` from an x that is `stored`."""
        return True

    def with_kept(self, x: Shape, y: Type) -> Types:
        """All the results, for `infer`."""
        return {"y": y} | kept_types(self.prologue, x) | kept_types(self.epilogue, y.shape)

    def chain_axes(self, x_axis: int, y_axis: int, shapes: Shapes) -> Axes:
        """The part of `axes_read` that is the chains', given the axis in x and in y."""
        found = {}
        for chain, own, axis in ((self.prologue, "x", x_axis), (self.epilogue, "y", y_axis)):
            back = axis - len(shapes[own])
            for role in operands_of(chain):
                if len(shape := shapes[role]) >= -back and shape[back] > 1:
                    found[role] = len(shape) + back
        return found
