"""Dropping the calls that a pipeline's constants rule out, before the driver sees its shader.

Drivers inline every call first, and fold the constants afterwards. So a shader with many optional
functions would take as long to build as if it used them all. The blocks themselves stay.
"""

import functools
import operator
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from vkrt import spirv

_UNDEFINED, _VOID = 1, 19
_TRUE, _FALSE, _CONSTANT = 41, 42, 43
_SPEC_TRUE, _SPEC_FALSE, _SPEC_CONSTANT, _SPEC_OPERATION = 48, 49, 50, 52
_FUNCTION, _CALL = 54, 57
_LABEL, _BRANCH, _CONDITIONAL, _SWITCH = 248, 249, 250, 251

# By opcode, on 32-bit words. A branch on any other operation is left to the driver.
_OPERATIONS: dict[int, Callable[..., int]] = {
    166: operator.or_,
    167: operator.and_,
    168: operator.not_,
    169: lambda condition, chosen, other: chosen if condition else other,
    170: operator.eq,
    171: operator.ne,
    172: operator.gt,
    174: operator.ge,
    176: operator.lt,
    178: operator.le,
    194: operator.rshift,
    197: operator.or_,
    199: operator.and_,
}


class _CallSite(NamedTuple):
    function: int
    start: int
    end: int
    stand_in: bytes
    """It defines the call's result, if there is one."""


@dataclass
class _SpirvBlock:
    calls: list[_CallSite] = field(default_factory=list)
    successors: tuple[int, ...] = ()
    condition: int = 0
    """If it holds, the first successor follows, and otherwise the second. No result is 0."""


class _ControlFlow:
    def __init__(self, code: bytes) -> None:
        self.functions: dict[int, dict[int, _SpirvBlock]] = {}
        """Each function's blocks by their labels, with the first one first."""
        self.constants: dict[int, int] = {}
        self.specialized: dict[int, int] = {}
        """The result of each specialization constant, by its number."""
        self.operations: list[tuple[int, ...]] = []
        blocks, block, void, start = dict[int, _SpirvBlock](), _SpirvBlock(), 0, 0
        for opcode, operands, end in spirv.instructions(code):
            if opcode == _CALL:
                kind, result, function, *_ = operands
                stand_in = struct.pack("<3I", 3 << 16 | _UNDEFINED, kind, result)
                block.calls.append(_CallSite(function, start, end, stand_in * (kind != void)))
            elif opcode == _LABEL:
                block = blocks[operands[0]] = _SpirvBlock()
            elif opcode == _BRANCH:
                block.successors = operands
            elif opcode == _CONDITIONAL:
                block.condition, block.successors = operands[0], operands[1:3]
            elif opcode == _SWITCH:
                block.successors = operands[1::2]
            elif opcode == _FUNCTION:
                blocks = self.functions[operands[1]] = {}
            elif opcode == _VOID:
                (void,) = operands
            elif not self.functions:
                self._declare(opcode, operands)
            start = end

    def _declare(self, opcode: int, operands: tuple[int, ...]) -> None:
        if opcode == spirv.ENTRY_POINT:
            self.entry = operands[1]
        elif opcode == spirv.DECORATE and operands[1] == spirv.SPEC_ID:
            self.specialized[operands[2]] = operands[0]
        elif opcode in (_TRUE, _FALSE, _SPEC_TRUE, _SPEC_FALSE):
            self.constants[operands[1]] = opcode in (_TRUE, _SPEC_TRUE)
        elif opcode in (_CONSTANT, _SPEC_CONSTANT) and len(operands) == 3:
            self.constants[operands[1]] = operands[2]
        elif opcode == _SPEC_OPERATION and operands[2] in _OPERATIONS:
            self.operations.append(operands[1:])

    def known(self, words: Mapping[int, int]) -> dict[int, int]:
        """The value of each result that the constants decide."""
        given = {self.specialized[n]: word for n, word in words.items() if n in self.specialized}
        known = self.constants | given
        for result, opcode, *arguments in self.operations:
            if all(each in known for each in arguments):
                known[result] = _OPERATIONS[opcode](*[known[each] for each in arguments])
        return known


_control_flow = functools.cache(_ControlFlow)


def pruned(code: bytes, words: Mapping[int, int]) -> bytes:
    """`words` has the bits of the specialization constants, by their numbers."""
    flow = _control_flow(code)
    known, dropped = flow.known(words), list[_CallSite]()
    waiting, seen = [flow.entry], {flow.entry}
    while waiting:
        blocks = flow.functions[waiting.pop()]
        reached = _reached(blocks, known)
        dropped += [call for label in blocks.keys() - reached for call in blocks[label].calls]
        called = {call.function for label in reached for call in blocks[label].calls}
        waiting += called - seen
        seen |= called
    parts, start = list[bytes](), 0
    for call in sorted(dropped, key=operator.attrgetter("start")):
        parts += code[start : call.start], call.stand_in
        start = call.end
    return b"".join([*parts, code[start:]])


def _reached(blocks: Mapping[int, _SpirvBlock], known: Mapping[int, int]) -> set[int]:
    waiting, reached = [next(iter(blocks))], set[int]()
    while waiting:
        if (label := waiting.pop()) not in reached:
            reached.add(label)
            block = blocks[label]
            if block.condition in known:
                waiting.append(block.successors[not known[block.condition]])
            else:
                waiting += block.successors
    return reached
