"""The vector unit's arithmetic: the VOP1, VOP2, VOPC and VOP3 encodings, and dual instructions."""

import numpy as np

from tools.rdna3 import floats, lanes, operands, packed
from tools.rdna3.decode import EXEC, LITERAL, V0, VCC, Instruction
from tools.rdna3.floats import Array
from tools.rdna3.operands import Operand, Reader, Writer
from tools.rdna3.operations import (
    ARITHMETIC,
    BY_FULL_NAME,
    CLASS_TESTS,
    COMPARISONS,
    INEXACT,
    SUMS,
    Function,
)
from tools.rdna3.waves import Action, Waves

_OUTPUT_FACTORS = (1, 2, 4, 0.5)
_DESTINATION = 3  # Its bit in `opsel`, after those of the sources.


def build(instruction: Instruction) -> Action:
    operation = instruction.operation
    if instruction.second:
        return _dual(instruction, instruction.second)
    if operation.startswith("cmp"):
        return _comparison(instruction)
    if "_co" in operation:
        return _sum_with_carry(instruction)
    if operation == "swap":
        return _swap(instruction)
    compute, write = _value(instruction), _writer(instruction)
    if instruction.encoding == "VOP3SD":
        return _with_unknown_carry(instruction, compute, write)
    return lambda waves: write(waves, compute(waves))


def _dual(first: Instruction, second: Instruction) -> Action:
    """Both halves read before either writes."""
    compute_first, write_first = _value(first), _writer(first)
    compute_second, write_second = _value(second), _writer(second)
    is_move = second.operation == "mov"

    def both(waves: Waves) -> None:
        later = compute_second(waves).copy() if is_move else compute_second(waves)
        write_first(waves, compute_first(waves))
        write_second(waves, later)

    return both


def _value(instruction: Instruction) -> Reader:
    """Computes what goes to the destination."""
    operation = instruction.operation
    if operation == "dot2acc":
        return packed.accumulated_dot(instruction)
    if operation == "cndmask":
        unset, chosen = _readers(instruction, 2)
        mask = operands.mask_reader(instruction.fields.get("src2", VCC))
        return lambda waves: np.where(mask(waves), chosen(waves), unset(waves))
    if operation in INEXACT:
        return _approximation(instruction)
    function = BY_FULL_NAME.get(instruction.name, ARITHMETIC.get(operation))
    if function is None:
        raise instruction.unknown()
    reads = _readers(instruction)
    function = _for_destination(instruction, function)
    return lambda waves: function(*[read(waves) for read in reads])


def _for_destination(instruction: Instruction, function: Function) -> Function:
    """Adds what an integer destination asks for: saturation, or sources as wide as itself."""
    dtype = Operand(0, _type(instruction, "vdst")).dtype
    if dtype.kind == "f":
        return function
    if instruction.operation in ("cvt", "cvt_floor", "cvt_nearest") and "_f" in instruction.name:
        return lambda a: floats.saturated(function(a), dtype)
    if instruction.operation not in SUMS:
        return function
    if dtype.itemsize < 8 and instruction.take("clmp"):
        return packed.saturating(function, dtype)
    return lambda *sources: function(*[each.astype(dtype, copy=False) for each in sources])


def _approximation(instruction: Instruction) -> Reader:
    function, (read,) = INEXACT[instruction.operation], _readers(instruction)
    is_half = instruction.types["vdst"] == "F16"

    def approximate(waves: Waves) -> Array:
        argument = read(waves)
        # The float32 functions flush denormals in every mode.
        floats.set_mode(waves.mode._replace(flushes=True, rounding=floats.NEAREST))
        exact: Array = function(argument.astype(np.float64))
        if is_half:  # These are within 0.51 units in the last place.
            result = exact
        elif waves.inexact_seed is None:
            result = exact.astype(np.float32)
        else:
            result = floats.inexact(exact, argument, waves.inexact_seed)
        floats.set_mode(waves.mode)
        return result

    return approximate


def _comparison(instruction: Instruction) -> Action:
    kind, relation = instruction.operation.split("_")
    a, b = _readers(instruction)
    test = CLASS_TESTS[instruction.types["src0"]] if relation == "class" else COMPARISONS[relation]
    target = EXEC if kind == "cmpx" else instruction.fields.get("vdst", VCC)
    return lambda waves: waves.set_mask(target, test(a(waves), b(waves)))


def _sum_with_carry(instruction: Instruction) -> Action:
    operation, *suffixes = instruction.operation.split("_")
    function, sign = SUMS[operation], 1 if operation == "add" else -1
    a, b = _readers(instruction, 2)
    has_carry_in = "ci" in suffixes
    carry_in = operands.mask_reader(instruction.fields.get("src2", VCC) if has_carry_in else 128)
    carry_out, write = instruction.fields.get("sdst", VCC), _writer(instruction)
    saturates = instruction.take("clmp")

    def add(waves: Waves) -> None:
        exact = function(a(waves).astype(np.int64), b(waves)) + sign * carry_in(waves)
        write(waves, np.clip(exact, 0, 2**32 - 1) if saturates else exact)
        waves.set_mask(carry_out, exact >> 32 != 0)

    return add


def _with_unknown_carry(instruction: Instruction, compute: Reader, write: Writer) -> Action:
    """A 64-bit multiply-add. The compiler never reads its carry, which gets alternating bits."""
    carry_out = instruction.fields["sdst"]

    def multiply(waves: Waves) -> None:
        write(waves, compute(waves))
        waves.set_mask(carry_out, waves.lane % 2 == 0)

    return multiply


def _swap(instruction: Instruction) -> Action:
    places = _operand(instruction, "vdst", _DESTINATION), _operand(instruction, "src0", 0)
    reads, writes = list(map(operands.reader, places)), list(map(operands.writer, places))

    def swap(waves: Waves) -> None:
        values = [read(waves).copy() for read in reads]
        for write, value in zip(writes, reversed(values), strict=True):
            write(waves, value)

    return swap


def _readers(instruction: Instruction, count: int = 3) -> list[Reader]:
    """Readers of the first sources, in the order in which the operation takes them."""
    fields = [name for name in ("src0", "src1", "src2") if name in instruction.types]
    sources = [_operand(instruction, field, n) for n, field in enumerate(fields[:count])]
    constant = Operand(LITERAL, sources[0].type, instruction.fields.get("literal", 0))
    if instruction.operation == "fmamk":
        sources.insert(1, constant)
    elif instruction.operation == "fmaak":
        sources.append(constant)
    elif instruction.operation.startswith("fmac"):
        sources[2:] = [_operand(instruction, "vdst", _DESTINATION, keep=True)]
    return [lanes.first_reader(instruction, sources[0]), *map(operands.reader, sources[1:])]


def _writer(instruction: Instruction) -> Writer:
    destination = _operand(instruction, "vdst", _DESTINATION)
    write = operands.writer(destination)
    if destination.dtype.kind != "f":
        return write
    if instruction.operation.startswith("fmac"):  # The third source's half is the destination's.
        instruction.take_bit("opsel", 2)
    factor, clamps = _OUTPUT_FACTORS[instruction.take("omod")], instruction.take("clmp")
    if factor == 1 and not clamps:
        return write

    def write_modified(waves: Waves, values: Array) -> None:
        if factor != 1:  # This also turns -0 into +0.
            values = values * np.float64(factor) + 0.0
        write(waves, packed.clamped(values) if clamps else values)

    return write_modified


def _operand(instruction: Instruction, field: str, position: int, keep: bool = False) -> Operand:
    """With `keep`, the operand's modifiers stay for another use of the same field."""
    kind, code = _type(instruction, field), instruction.fields[field]
    if field == "src0" and lanes.has_dpp(instruction):
        code = V0 + instruction.fields["vsrc0"]
    elif field == "vdst":
        code += V0
    operand = Operand(code, kind, instruction.fields.get("literal", 0))
    if operand.dtype.itemsize == 2:
        if instruction.encoding == "VOP3":
            high = bool(instruction.fields.get("opsel", 0) >> position & 1)
            if not keep:
                instruction.take_bit("opsel", position)
            operand = operand._replace(high=high)
        elif code >= V0 + 128:  # The short encodings name a high half by a register's top bit.
            operand = operand._replace(code=code - 128, high=True)
    if position == _DESTINATION or (kind[0] != "F" and instruction.operation != "cndmask"):
        return operand
    if instruction.encoding == "VOP3":
        absolute, negated = (instruction.take_bit(name, position) for name in ("abs", "neg"))
    else:
        absolute, negated = (bool(instruction.take(f"src{position}_{n}")) for n in ("abs", "neg"))
    return operand._replace(absolute=absolute, negated=negated)


def _type(instruction: Instruction, field: str) -> str:
    """The tables' type, unless the operation wants the bits as something else."""
    kind, operation = instruction.types[field], instruction.operation
    if field == "src1" and operation == "ldexp":
        return f"I{kind[1:]}"
    if field == "src1" and operation.endswith("class"):
        return f"U{kind[1:]}"
    if operation == "pack" and kind == "F16":  # The compiler also packs integers with it.
        return "F16_BITS"
    if operation == "perm" or "ubyte" in operation or operation.startswith("align"):
        return kind if kind == "F32" else "B32"
    return "B32" if kind.startswith("PK2") and field == "vdst" else kind
