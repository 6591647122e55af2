"""The VOP3P encoding: pairs of 16-bit numbers, mixed precision, dot products and matrices."""

from typing import Any

import numpy as np

from tools.rdna3 import floats, lanes, operands
from tools.rdna3.decode import V0, Instruction
from tools.rdna3.errors import ExecutionError
from tools.rdna3.floats import Array
from tools.rdna3.operands import Operand, Reader
from tools.rdna3.operations import ARITHMETIC, SUMS, Function
from tools.rdna3.waves import Action, Waves


def build(instruction: Instruction) -> Action:
    name, operation = instruction.name, instruction.operation
    if name == "v_pk_fmac_f16":  # The one VOP2 opcode of this kind.
        fields = instruction.fields
        fields |= {"src2": V0 + fields["vdst"], "opsel_hi": 7}
        instruction.types |= {"src2": "PK2_F16"}
    else:
        instruction.fields["opsel_hi"] |= instruction.take("opsel_hi2") << 2
    if operation.startswith("pk_") and operation[3:] in ARITHMETIC:
        return _pairwise(instruction)
    if operation.startswith("fma_mix"):
        return _mixed(instruction)
    if name == "v_dot2_f32_f16":
        return _half_dot(instruction)
    if name in ("v_dot4_i32_iu8", "v_dot4_u32_u8", "v_dot8_i32_iu4", "v_dot8_u32_u4"):
        return _integer_dot(instruction)
    if name in ("v_wmma_f32_16x16x16_f16", "v_wmma_f16_16x16x16_f16", "v_wmma_i32_16x16x16_iu8"):
        return _matrix_product(instruction)
    raise instruction.unknown()


def clamped(values: Array) -> Array:
    """What `clamp` does to a float. NaN gives 0."""
    return np.where(values > 0, np.minimum(values, 1), 0)


def saturating(function: Function, dtype: np.dtype[Any]) -> Function:
    """What `clamp` does to an operation on integers."""
    return lambda *sources: floats.saturated(function(*[s.astype(float) for s in sources]), dtype)


def accumulated_dot(instruction: Instruction) -> Reader:
    """`v_dot2acc_f32_f16`, which is a VOP2 opcode and can be half of a dual instruction."""
    if instruction.name != "v_dot2acc_f32_f16":
        raise instruction.unknown()
    fields = instruction.fields
    fields |= {"src2": V0 + fields["vdst"], "opsel_hi": 3}
    return _half_dot_reader(instruction)


def _source(instruction: Instruction, position: int, kind: str, **modifiers: bool) -> Reader:
    code = instruction.fields[f"src{position}"]
    if position == 0 and lanes.has_dpp(instruction):
        code = V0 + instruction.fields["vsrc0"]
    operand = Operand(code, kind, instruction.fields.get("literal", 0), **modifiers)
    return lanes.first_reader(instruction, operand) if position == 0 else operands.reader(operand)


def _halves(instruction: Instruction, position: int, kind: str) -> tuple[Reader, Reader]:
    """Readers of what a source gives to the low and to the high half of the result."""
    low, high = (
        _source(
            instruction,
            position,
            kind,
            high=instruction.take_bit(selector, position),
            negated=kind == "F16" and instruction.take_bit(negation, position),
        )
        for selector, negation in (("opsel", "neg"), ("opsel_hi", "neg_hi"))
    )
    return low, high


def _pairwise(instruction: Instruction) -> Action:
    operation, kind = instruction.operation[3:], instruction.name[-3:].upper()
    count = 3 if "src2" in instruction.types else 2
    sources = [_halves(instruction, position, kind) for position in range(count)]
    instruction.take("opsel_hi")  # The bit of a third source that is not there.
    function, destination = ARITHMETIC[operation], Operand(V0 + instruction.fields["vdst"], kind)
    clamps = kind == "F16" and instruction.take("clmp")
    if operation in SUMS and instruction.take("clmp"):
        function = saturating(function, destination.dtype)
    writes = [operands.writer(destination._replace(high=high)) for high in (False, True)]

    def compute(waves: Waves) -> None:
        results = [function(*[source[half](waves) for source in sources]) for half in (0, 1)]
        for write, result in zip(writes, results, strict=True):
            write(waves, clamped(result) if clamps else result)

    return compute


def _mixed(instruction: Instruction) -> Action:
    """Here `opsel_hi` says that a source is a float16, and `neg_hi` takes its absolute value."""
    a, b, c = (
        _source(
            instruction,
            position,
            "F16" if instruction.take_bit("opsel_hi", position) else "F32",
            high=instruction.take_bit("opsel", position),
            absolute=instruction.take_bit("neg_hi", position),
            negated=instruction.take_bit("neg", position),
        )
        for position in range(3)
    )
    kind, high = instruction.name[-3:].upper(), instruction.operation == "fma_mixhi"
    write = operands.writer(Operand(V0 + instruction.fields["vdst"], kind, high=high))
    clamps = instruction.take("clmp")

    def compute(waves: Waves) -> None:
        result = floats.fma(a(waves), b(waves), c(waves))
        write(waves, clamped(result) if clamps else result)

    return compute


def _half_dot_reader(instruction: Instruction) -> Reader:
    (a0, a1), (b0, b1) = (_halves(instruction, position, "F16") for position in (0, 1))
    c = _source(instruction, 2, "F32", negated=instruction.take_bit("neg", 2))
    instruction.take_bit("opsel_hi", 2)
    # The product of two float16 numbers is exact in float32.
    return lambda waves: c(waves) + a0(waves) * b0(waves) + a1(waves) * b1(waves)


def _half_dot(instruction: Instruction) -> Action:
    compute = _half_dot_reader(instruction)
    write = operands.writer(Operand(V0 + instruction.fields["vdst"], "F32"))
    return lambda waves: write(waves, compute(waves))


def _take_plain_selectors(instruction: Instruction) -> None:
    if instruction.take("opsel_hi") not in (0, 3, 7):
        raise instruction.unknown("with opsel_hi")


def _integer_dot(instruction: Instruction) -> Action:
    """Here `neg` says that a source's elements are signed."""
    bits, kind = int(instruction.name[-1]), instruction.name.split("_")[2].upper()
    a, b = (
        _source(
            instruction, n, "I32" if kind == "I32" and instruction.take_bit("neg", n) else "U32"
        )
        for n in (0, 1)
    )
    c = _source(instruction, 2, kind)
    destination = Operand(V0 + instruction.fields["vdst"], kind)
    write, saturates = operands.writer(destination), instruction.take("clmp")
    _take_plain_selectors(instruction)

    def compute(waves: Waves) -> None:
        x, y, total = a(waves), b(waves), c(waves).astype(np.int64)
        for shift in range(0, 32, bits):
            total = total + (x << shift >> 32 - bits).astype(np.int64) * (y << shift >> 32 - bits)
        write(waves, floats.saturated(total, destination.dtype) if saturates else total)

    return compute


def _matrix_product(instruction: Instruction) -> Action:
    """D = A B + C, of 16×16 matrices.

    Lane i holds row i of A and column i of B, and each further 16 lanes repeat those. C and D
    lie row by row across the lanes, and then across the registers.
    """
    kind = instruction.name.split("_")[2].upper()
    high = kind == "F16" and instruction.take_bit("opsel", 2)
    a, b = (_factor(instruction, position, kind) for position in (0, 1))
    addend, destination = instruction.fields["src2"], V0 + instruction.fields["vdst"]
    step = int(addend >= V0)  # A constant stands for every element.
    reads = [operands.reader(Operand(addend + step * n, kind, high=high)) for n in range(8)]
    writes = [operands.writer(Operand(destination + n, kind, high=high)) for n in range(8)]
    saturates = kind == "I32" and instruction.take("clmp")
    _take_plain_selectors(instruction)

    def multiply(waves: Waves) -> None:
        if waves.where_enabled is not True and (waves.enabled != waves.running).any():
            raise ExecutionError("a matrix product runs with some lanes turned off")
        product = (a(waves) @ b(waves).transpose(0, 2, 1)).reshape(waves.count, -1, waves.width)
        totals = [product[:, n] + reads[n](waves) for n in range(product.shape[1])]
        for write, total in zip(writes, totals, strict=False):
            write(waves, floats.saturated(total, np.dtype(np.int32)) if saturates else total)

    return multiply


def _factor(instruction: Instruction, position: int, kind: str) -> Reader:
    """Reads A, or the transpose of B, as an array of [wave, 16, 16]."""
    first, count = instruction.fields[f"src{position}"] - V0, 4 if kind == "I32" else 8
    is_signed = kind == "I32" and instruction.take_bit("neg", position)

    def read(waves: Waves) -> Array:
        copies = waves.v[first : first + count].reshape(count, waves.count, -1, 16)
        differ = copies[:, :, 1:] != copies[:, :, :1]
        if differ.any() and differ[:, waves.running[:, 0]].any():
            raise ExecutionError("the lanes that should repeat a matrix's operand differ")
        rows = np.ascontiguousarray(copies[:, :, 0].transpose(1, 2, 0))
        if kind == "I32":
            return rows.view(np.int8 if is_signed else np.uint8).astype(np.int64)
        return floats.from_half(rows.view(np.uint16))

    return read
