"""A plan as data: all that it takes to run a graph, with no op and no kernel left in it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

import vkrt
from vkconv.compiler.arena import Lifetime
from vkconv.core.dtypes import Array
from vkconv.core.storage import Snapshot
from vkconv.core.view import View
from vkconv.kernels.schedule import PreparedSchedule

if TYPE_CHECKING:
    from vkconv.compiler.plan import Plan

ConstantName: TypeAlias = tuple[str, str]
"""The digest of the values, and the name of their layout, which is empty for the plain one."""


class Packer:
    """Turns plain weights into one layout."""

    def __init__(self, layout: str, nbytes: int, prepare: Callable[[], PreparedSchedule]) -> None:
        self.layout, self.nbytes, self._prepare = layout, nbytes, prepare

    @functools.cached_property
    def program(self) -> PreparedSchedule:
        return self._prepare()

    def pack(self, plain: vkrt.Buffer) -> vkrt.Buffer:
        packed = self.program.runtime.allocate(self.nbytes)
        self.program.run({"plain": plain, "w": packed})
        return packed


class Constant(NamedTuple):
    """Weights in one layout, or a table."""

    snapshot: Snapshot
    packer: Packer | None = None

    @property
    def name(self) -> ConstantName:
        return self.snapshot.digest, self.packer.layout if self.packer else ""

    @property
    def nbytes(self) -> int:
        return (self.packer or self.snapshot).nbytes


class Footprint(NamedTuple):
    """The memory that a plan takes, in bytes."""

    constants: Mapping[ConstantName, int]
    packing: int
    """The largest plain weights, which are on the device while they are packed."""
    arena: int
    ports: int
    """The arguments and the results."""

    @classmethod
    def of(cls, constants: Sequence[Constant], arena: int, ports: int) -> "Footprint":
        packing = max([each.snapshot.nbytes for each in constants if each.packer], default=0)
        return cls({each.name: each.nbytes for each in constants}, packing, arena, ports)


class Layer(NamedTuple):
    """One node of the final graph."""

    label: str
    names: tuple[str, ...]
    plan: "Plan"
    steps: Sequence[vkrt.Runnable]


class Description(NamedTuple):
    """The operands of its steps are "argument 0", "result 0", "constant 0", "table 0" and
    "arena 0", each with further numbers.
    """

    steps: Sequence[vkrt.Runnable]
    arguments: Sequence[int]
    """The bytes of each."""
    results: Sequence[View]
    constants: Sequence[Constant]
    tables: Sequence[Array]
    """The tables that each run uploads, where memory is too short to keep them."""
    arena_bytes: int
    layers: Sequence[Layer] | None = None
    lifetimes: Sequence[Lifetime] = ()
    """These two serve explanations. A plan that was loaded or resized has neither."""

    @property
    def port_bytes(self) -> int:
        return sum(self.arguments) + sum([y.size * y.itemsize for y in self.results])

    def footprint(self) -> Footprint:
        return Footprint.of(self.constants, self.arena_bytes, self.port_bytes)

    def stays_inside(self, block_bytes: int) -> bool:
        """Whether each range of each step lies within its operand."""
        blocks = range(0, self.arena_bytes, block_bytes)
        kinds = {
            "argument": self.arguments,
            "result": [y.size * y.itemsize for y in self.results],
            "constant": [each.nbytes for each in self.constants],
            "table": [each.nbytes for each in self.tables],
            "arena": [min(block_bytes, self.arena_bytes - start) for start in blocks],
        }
        sizes = {f"{kind} {at}": n for kind, own in kinds.items() for at, n in enumerate(own)}
        return stay_inside(self.steps, sizes)


def stay_inside(steps: Sequence[vkrt.Runnable], sizes: Mapping[str, int]) -> bool:
    """A range may end with the rest of a 32-bit word, which is always the buffer's own."""
    bindings = (binding for step in steps for binding in step.bindings)
    return all(
        0 <= start <= end <= sizes[name] + -sizes[name] % 4 for name, start, end, *_ in bindings
    )


def table_of(data: Array) -> Constant:
    return Constant(Snapshot.of(data.view(np.uint8)))
