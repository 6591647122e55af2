"""A record's steps, and the function that they stand for.

A step puts values into the next free slots. The steps and the slots that are kept are the key of a
plan, so they hold no value and no tensor.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from vkconv.compiler.plan import ALIGNED
from vkconv.core.dtypes import INT32, INT64
from vkconv.core.tensor import Tensor
from vkconv.core.view import Order
from vkconv.functional.known import filled
from vkconv.functional.operands import as_type
from vkconv.functional.shape import concat
from vkconv.torch.device import segments
from vkconv.torch.device.cells import Geometry
from vkconv.torch.device.recipes import Recipe
from vkconv.torch.pairs import conjugated
from vkconv.torch.translation import translate
from vkconv.torch.types import device_dtype

INPUT = "input"
"""The step that takes the next input."""

NUMBER = None
"""The operand that is the next lifted number."""


class Viewed(NamedTuple):
    """An operand that is another view of a slot's value than its storage's base."""

    slot: int
    base: Geometry
    view: Geometry


class Signed(NamedTuple):
    """An operand that PyTorch conjugates or negates as it is read."""

    source: int | Viewed
    is_conjugated: bool
    is_negated: bool


class Zeros(NamedTuple):
    shape: Sequence[int]
    dtype: Any


class Taken(NamedTuple):
    source: Viewed


class Patched(NamedTuple):
    """A storage's value after a write to a view of it."""

    target: Viewed
    source: int


Operand: TypeAlias = int | Viewed | Signed | None


class Bundled(NamedTuple):
    """A bundle of these operands, each with its axes in this order."""

    parts: tuple[tuple[Operand, Order], ...]


class MemberNorms(NamedTuple):
    """The norm of each member of a bundle, in float32."""

    bundle: int
    sizes: tuple[int, ...]
    order: float


Step: TypeAlias = str | Zeros | Taken | Patched | Bundled | MemberNorms | tuple[Any, ...]
"""The last is a call: its recipe, and then its operands."""


def traced(
    steps: Sequence[Step], fixed: Sequence[float | None], kept: Sequence[int], given: list[Any]
) -> list[Tensor]:
    """The values of the kept slots. `given` has the inputs, the numbers that are not `fixed`, and
    the keys of the random streams.
    """
    *inputs, varying, keys = given
    waiting, streams, places = iter(inputs), iter(() if keys is None else keys), itertools.count()
    numbers = (varying[next(places)] if value is None else value for value in fixed)
    slots: list[Tensor] = []

    def operand(own: Operand) -> Tensor | float:
        if own is NUMBER:
            return next(numbers)
        if isinstance(own, Signed):
            x = stored(own.source)
            x = conjugated(x) if own.is_conjugated else x
            return -x if own.is_negated else x
        return stored(own)

    def stored(own: int | Viewed) -> Tensor:
        return slots[own] if isinstance(own, int) else own.view.taken(slots[own.slot], own.base)

    for step in steps:
        if isinstance(step, str):
            slots.append(next(waiting))
        elif isinstance(step, Zeros):
            slots.append(filled(step.shape, 0, device_dtype(step.dtype)))
        elif isinstance(step, Taken):
            slots.append(stored(step.source))
        elif isinstance(step, Patched):
            slot, base, view = step.target
            whole, part = (widened(slots[at], base) for at in (slot, step.source))
            slots.append(view.put(part, whole, base))
        elif isinstance(step, Bundled):
            parts = [operand(own).transpose(order).ravel() for own, order in step.parts]  # type: ignore[union-attr]
            slots.append(concat([each for part in parts for each in _with_padding(part)]))
        elif isinstance(step, MemberNorms):
            starts = np.cumsum([0, *map(padded, step.sizes[:-1])])
            slots.append(
                segments.norms(slots[step.bundle], starts, starts + step.sizes, step.order)
            )
        else:
            recipe, *operands = step
            slots += _cooked(recipe, [*map(operand, operands)], streams)
    return [slots[at] for at in kept]


def padded(size: int) -> int:
    """Each member of a bundle is aligned, so that kernels can read it in vectors."""
    return -(-size // ALIGNED) * ALIGNED


def _with_padding(x: Tensor) -> list[Tensor]:
    return [x, filled((rest,), 0, x.dtype)] if (rest := padded(x.size) - x.size) else [x]


def widened(x: Tensor, base: Geometry) -> Tensor:
    """A handler may leave places in int32, which stand for PyTorch's int64."""
    return as_type(x, INT64) if (x.dtype, device_dtype(base.dtype)) == (INT32, INT64) else x


def _cooked(recipe: Recipe, operands: list[Any], streams: Iterator[Tensor]) -> list[Tensor]:
    values = dict(zip(recipe.placeholders, operands, strict=True))
    for node in recipe.nodes:
        values[node] = translate(node, values, streams)
    return [values[node] for node in recipe.outputs]
