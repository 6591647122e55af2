"""A dispatch as plain data, and the rule that puts barriers between dispatches."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias


class Span(NamedTuple):
    """Bytes of a named operand. Which buffer that is gets settled when the dispatch runs."""

    operand: str
    offset: int
    size: int
    gaps: int = 0
    """How many of its bytes the dispatch leaves alone, such as those between strides. They count
    for barriers, and not as bytes moved.
    """

    @property
    def touched(self) -> int:
        return self.size - self.gaps

    def touching(self, nbytes: int) -> "Span":
        """The same range, of which the dispatch loads or stores at most so many bytes."""
        return Span(self.operand, self.offset, self.size, max(0, self.size - nbytes))

    def share(self, part: int, whole: int) -> "Span":
        """The same range, for a dispatch that does a part of the work on it."""
        return self.touching(self.touched * part // whole)


Words: TypeAlias = Sequence[int | str]
"""The argument "words", a list of any length. A name stands for the two words of that span's
address. What does not fit the push constants goes to a parameter buffer: see words.glsl.
"""


class Dispatch(NamedTuple):
    """One launch of a shader. All names are the shader's own.

    The address of each span in `reads` and `writes` goes to the push constant or the words of that
    name, and the shader must touch nothing outside those spans.
    """

    shader: Path
    constants: Mapping[str, float]
    """All the shader's specialization constants. One whose name starts with OPTIONAL_ may keep its
    default.
    """
    invocations: int
    """The invocations in a workgroup. Shaders take this as the constant with id 0."""
    arguments: Mapping[str, float | Words]
    reads: Mapping[str, Span]
    writes: Mapping[str, Span]
    grid: tuple[int, int, int]
    work: float
    """Estimated cost in FLOPs, by which submissions are cut."""
    subgroup_size: int = 0
    """If not 0, the workgroup is made of full subgroups of this size."""

    def bare(self) -> "Dispatch":
        """Without its arguments and spans, which a prepared dispatch has in a form of its own."""
        return self._replace(arguments={}, reads={}, writes={})


Binding: TypeAlias = tuple[str, int, int, bool, int]
"""Operand, start, end, whether it is written, and where in the arguments its address goes."""

Places: TypeAlias = Mapping[str, tuple[str, int]]
"""For each operand, another operand and an offset in that."""


def moved(bindings: Sequence[Binding], places: Places) -> tuple[Binding, ...]:
    found = []
    for operand, start, end, written, position in bindings:
        other, offset = places[operand]
        found.append((other, offset + start, offset + end, written, position))
    return tuple(found)


class Transfer(NamedTuple):
    """A copy of bytes, which takes no shader. It runs wherever a prepared dispatch does."""

    bindings: tuple[Binding, ...]
    work: float

    @classmethod
    def of(cls, source: Span, target: Span) -> "Transfer":
        ends = ((source, False), (target, True))
        bindings = [(name, at, at + size, written, 0) for (name, at, size, _), written in ends]
        return cls(tuple(bindings), source.size)

    def moved(self, places: Places) -> "Transfer":
        return Transfer(moved(self.bindings, places), self.work)


Access: TypeAlias = tuple[Hashable, int, int, bool]
"""A buffer, the start and the end of a range in it, and whether the range is written."""


class Hazards:
    """The ranges touched since the last barrier.

    Two ranges that share a 32-bit word conflict, since a shader may reach a byte through its word.
    """

    def __init__(self) -> None:
        self._read: dict[Hashable, set[tuple[int, int]]] = {}
        self._written: dict[Hashable, set[tuple[int, int]]] = {}

    def needs_barrier(self, accesses: Sequence[Access]) -> bool:
        """Note one command's accesses, and say whether a barrier has to come before it."""
        conflict = self._conflicts(accesses)
        if conflict:
            self._read, self._written = {}, {}
        for buffer, start, end, writes in accesses:
            (self._written if writes else self._read).setdefault(buffer, set()).add((start, end))
        return conflict

    def _conflicts(self, accesses: Sequence[Access]) -> bool:
        for buffer, start, end, writes in accesses:
            for earlier in (self._written, self._read) if writes else (self._written,):
                for low, high in earlier.get(buffer, ()):
                    if low & ~3 < end and start & ~3 < high:
                        return True
        return False
