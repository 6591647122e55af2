"""Just enough SPIR-V reflection to bind constants by name."""

import functools
import itertools
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

HEADER_BYTES = 20
ENTRY_POINT, EXECUTION_MODE, CAPABILITY, DECORATE = 15, 16, 17, 71
NO_CONTRACTION = 42
_NAME, _MEMBER_NAME = 5, 6
_BOOL, _INT, _FLOAT, _VECTOR, _ARRAY, _STRUCT, _POINTER = 20, 21, 22, 23, 28, 30, 32
_CONSTANT = 43
_SPEC_CONSTANTS = (48, 49, 50)
_FUNCTION, _VARIABLE, _MEMBER_DECORATE = 54, 59, 72
SPEC_ID, _OFFSET = 1, 35
_PUSH_CONSTANT = 9


@dataclass(frozen=True)
class Module:
    """A shader's code and interface. The formats are those of the `struct` module."""

    code: bytes
    constants: dict[str, tuple[int, str]]
    """Specialization constants: name to id and format."""
    arguments: dict[str, tuple[int, str]]
    """Push constants: name to offset and format."""


class SpirvInstruction(NamedTuple):
    opcode: int
    operands: tuple[int, ...]
    end: int
    """The offset of the byte after it."""


@functools.cache
def load(path: Path) -> Module:
    code = path.read_bytes()
    declared: dict[int, list[tuple[int, ...]]] = defaultdict(list)
    for opcode, operands, _ in declarations(code):
        declared[opcode].append(operands)

    formats = {result: "I" for (result,) in declared[_BOOL]}
    formats |= {result: "i" if signed else "I" for result, _, signed in declared[_INT]}
    formats |= {result: "f" for result, *_ in declared[_FLOAT]}
    formats |= {result: formats[item] * count for result, item, count in declared[_VECTOR]}
    numbers = {result: value for _, result, value, *_ in declared[_CONSTANT]}
    formats |= {
        result: formats[item] * numbers[length]
        for result, item, length in declared[_ARRAY]
        if item in formats and length in numbers
    }

    names = {target: _text(words) for target, *words in declared[_NAME]}
    ids = {target: rest[0] for target, kind, *rest in declared[DECORATE] if kind == SPEC_ID}
    constants = {
        names[result]: (ids[result], formats[kind])
        for opcode in _SPEC_CONSTANTS
        for kind, result, *_ in declared[opcode]
        if result in names and result in ids
    }

    pointer = next(
        kind for kind, _, storage, *_ in declared[_VARIABLE] if storage == _PUSH_CONSTANT
    )
    block = next(target for result, _, target in declared[_POINTER] if result == pointer)
    members = next(kinds for result, *kinds in declared[_STRUCT] if result == block)
    offsets = {
        member: rest[0]
        for target, member, kind, *rest in declared[_MEMBER_DECORATE]
        if target == block and kind == _OFFSET
    }
    arguments = {
        _text(words): (offsets[member], formats[members[member]])
        for target, member, *words in declared[_MEMBER_NAME]
        if target == block
    }
    return Module(code, constants, arguments)


def instructions(code: bytes) -> Iterator[SpirvInstruction]:
    words = memoryview(code).cast("I")
    at = HEADER_BYTES // 4
    while at < len(words):
        end = at + (words[at] >> 16)
        yield SpirvInstruction(words[at] & 0xFFFF, tuple(words[at + 1 : end]), 4 * end)
        at = end


def declarations(code: bytes) -> Iterator[SpirvInstruction]:
    """The instructions that come before the first function."""
    return itertools.takewhile(lambda each: each.opcode != _FUNCTION, instructions(code))


def _text(words: list[int]) -> str:
    return struct.pack(f"<{len(words)}I", *words).rstrip(b"\0").decode()
