"""The scalar unit's arithmetic, which runs once for a wave. Most of it also sets the flag SCC."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tools.rdna3 import operands
from tools.rdna3.decode import EXEC, LITERAL, Instruction, signed
from tools.rdna3.floats import Array
from tools.rdna3.operands import Operand
from tools.rdna3.operations import (
    ARITHMETIC,
    BITWISE,
    COMPARISONS,
    Function,
    bit_field,
    shift_left,
    shift_right,
    width,
)
from tools.rdna3.waves import Action, Waves

_Flagged: TypeAlias = Callable[..., tuple[Any, Any]]
"""Takes SCC and the sources, and returns the result and the new SCC."""


def _keeps_flag(function: Function) -> _Flagged:
    return lambda scc, *sources: (function(*sources), scc)


def _flags_nonzero(function: Function) -> _Flagged:
    return lambda scc, *sources: (result := function(*sources), result != 0)


def _flags_overflow(function: Function) -> _Flagged:
    """For an unsigned type that is the carry or the borrow."""

    def flagged(scc: Array, a: Array, b: Array) -> tuple[Array, Array]:
        exact = function(a.astype(np.int64), b.astype(np.int64), scc)
        return exact, exact.astype(a.dtype) != exact

    return flagged


def _shifted_sum(shift: int) -> Function:
    return lambda a, b, scc: (a << shift) + b


def _one_bit(like: Array, position: Array) -> Array:
    return shift_left(np.ones_like(like), position)


def _doubled_bits(values: Array) -> Array:
    bit = np.arange(32, dtype=np.uint64)
    doubled: Array = ((values >> bit & 1) * 3 << 2 * bit).sum(1, keepdims=True)
    return doubled


def _whole_quads(mask: Array) -> Array:
    firsts = np.iinfo(mask.dtype).max // 15
    quads: Array = ((mask | mask >> 1 | mask >> 2 | mask >> 3) & firsts) * 15
    return quads


_KEEP_FLAG: dict[str, Function] = {
    **{name: ARITHMETIC[name] for name in ("mov", "mul", "mul_hi", "brev", "clz", "ctz", "cls")},
    "bitset0": lambda old, position: old & ~_one_bit(old, position),
    "bitset1": lambda old, position: old | _one_bit(old, position),
    "bitreplicate": _doubled_bits,
    "pack_ll": lambda a, b: a & 0xFFFF | b << 16,
    "pack_lh": lambda a, b: a & 0xFFFF | b & 0xFFFF0000,
    "pack_hl": lambda a, b: a >> 16 | b << 16,
    "pack_hh": lambda a, b: a >> 16 | b & 0xFFFF0000,
    "s_sext_i32_i8": lambda a: a.astype(np.int8),
    "s_sext_i32_i16": lambda a: a.astype(np.int16),
    "s_bfm_b32": ARITHMETIC["bfm"],
    "s_bfm_b64": lambda size, offset: shift_left((1 << (size & 63).astype(np.uint64)) - 1, offset),
}
_FLAG_NONZERO: dict[str, Function] = {
    **BITWISE,
    "lshl": shift_left,
    "lshr": shift_right,
    "ashr": shift_right,
    "bfe": lambda a, field: bit_field(a, field, field >> 16 & 127),
    "wqm": _whole_quads,
    "abs": np.abs,
    "absdiff": lambda a, b: np.abs(a - b),
    "bcnt0": lambda a: np.bitwise_count(~a),
    "bcnt1": np.bitwise_count,
}
_FLAG_OVERFLOW: dict[str, Function] = {
    "add": lambda a, b, scc: a + b,
    "sub": lambda a, b, scc: a - b,
    "addc": lambda a, b, scc: a + b + scc,
    "subb": lambda a, b, scc: a - b - scc,
    **{f"lshl{shift}_add": _shifted_sum(shift) for shift in (1, 2, 3, 4)},
}
_OPERATIONS: dict[str, _Flagged] = {
    **{name: _keeps_flag(function) for name, function in _KEEP_FLAG.items()},
    **{name: _flags_nonzero(function) for name, function in _FLAG_NONZERO.items()},
    **{name: _flags_overflow(function) for name, function in _FLAG_OVERFLOW.items()},
    "min": lambda scc, a, b: (np.minimum(a, b), a < b),
    "max": lambda scc, a, b: (np.maximum(a, b), a >= b),
    "cselect": lambda scc, a, b: (np.where(scc, a, b), scc),
    "cmov": lambda scc, old, a: (np.where(scc, a, old), scc),
}
_READ_DESTINATION = ("bitset0", "bitset1", "cmov")

_TESTS: dict[str, Function] = {
    **{f"cmp_{name}": function for name, function in COMPARISONS.items()},
    "bitcmp0": lambda a, position: a >> (position & (width(a) - 1)) & 1 == 0,
    "bitcmp1": lambda a, position: a >> (position & (width(a) - 1)) & 1 == 1,
}


def build(instruction: Instruction) -> Action:
    if "_f" in instruction.name:  # RDNA3 has no scalar floats, though tinygrad's tables do.
        raise instruction.unknown()
    operation, sources = _operation_and_sources(instruction)
    if operation in _TESTS:
        test, (a, b) = _TESTS[operation], map(operands.reader, sources)
        return lambda waves: waves.set_scc(test(a(waves), b(waves)))
    if operation.endswith(("_saveexec", "_wrexec")):
        return _exec_update(instruction, sources[0])
    function = _OPERATIONS.get(instruction.name, _OPERATIONS.get(operation))
    if function is None:
        raise instruction.unknown()
    destination = _operand(instruction, "sdst")
    if operation in _READ_DESTINATION and instruction.encoding != "SOPK":
        sources.insert(0, destination)
    reads, write = [operands.reader(each) for each in sources], operands.writer(destination)

    def compute(waves: Waves) -> None:
        result, scc = function(waves.scc, *[read(waves) for read in reads])
        if scc is not waves.scc:
            waves.set_scc(scc)
        write(waves, result)

    return compute


def _operation_and_sources(instruction: Instruction) -> tuple[str, list[Operand]]:
    if instruction.encoding != "SOPK":
        fields = [field for field in ("ssrc0", "ssrc1") if field in instruction.types]
        return instruction.operation, [_operand(instruction, field) for field in fields]
    # These take their destination and a 16-bit constant, and have a "k" in their names.
    operation, kind = instruction.operation.replace("k", ""), instruction.name[-3:].upper()
    constant = instruction.fields["simm16"]
    if kind == "I32":
        constant = signed(constant, 16)
    sources = [Operand(instruction.fields["sdst"], kind), Operand(LITERAL, kind, constant)]
    return operation, sources[1:] if operation == "mov" else sources


def _operand(instruction: Instruction, field: str) -> Operand:
    kind = instruction.types[field]
    if instruction.operation.startswith(("pack", "sext")):
        kind = "B32"
    return Operand(instruction.fields[field], kind, instruction.fields.get("literal", 0))


def _exec_update(instruction: Instruction, source: Operand) -> Action:
    """Combines a mask with EXEC, and keeps the old or the new EXEC in the destination."""
    operation, kept = instruction.operation.rsplit("_", 1)
    function, kind = BITWISE[operation], instruction.name[-3:].upper()
    read, read_exec = (
        operands.reader(source._replace(code=c, type=kind)) for c in (source.code, EXEC)
    )
    write, write_exec = (
        operands.writer(Operand(c, kind)) for c in (instruction.fields["sdst"], EXEC)
    )

    def update(waves: Waves) -> None:
        old = read_exec(waves).copy()
        new = function(read(waves), old)
        write(waves, old if kept == "saveexec" else new)
        write_exec(waves, new)
        waves.set_scc(new != 0)

    return update
