"""Reading and writing an operand as its type says. A float16 is held as a float32 in between."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tools.rdna3 import floats
from tools.rdna3.decode import LITERAL, NULL, SCC, V0
from tools.rdna3.errors import UnknownInstructionError
from tools.rdna3.floats import Array
from tools.rdna3.waves import Waves

Reader: TypeAlias = Callable[[Waves], Array]
Writer: TypeAlias = Callable[[Waves, Array], None]

_DTYPES = {
    **dict.fromkeys(("B16", "U16", "F16_BITS"), "u2"),
    **dict.fromkeys(("B32", "U32", "U24"), "u4"),
    **dict.fromkeys(("B64", "U64"), "u8"),
    "I16": "i2",
    "I24": "i4",
    "I32": "i4",
    "I64": "i8",
    "F16": "f2",
    "F32": "f4",
}
_INTEGERS = {128 + n: n for n in range(65)} | {192 + n: -n for n in range(1, 17)} | {NULL: 0}
_FLOATS = dict(enumerate((0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, 0.5 / np.pi), 240))


class Operand(NamedTuple):
    code: int
    type: str
    literal: int = 0
    high: bool = False
    """Whether a 16-bit operand is its register's upper half."""
    absolute: bool = False
    negated: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.type not in _DTYPES:
            raise UnknownInstructionError(f"an operand of type {self.type} is not implemented")
        return np.dtype(_DTYPES[self.type])


def reader(operand: Operand, bits: Reader | None = None) -> Reader:
    """`bits` replaces the plain read of the operand's bits. A result may be a register's view."""
    dtype = operand.dtype
    read = _with_sign(operand, bits or bits_reader(operand))
    if operand.type == "F16":
        return lambda waves: floats.from_half(read(waves), waves.mode.half_flushes)
    if operand.type in ("U24", "I24"):
        return lambda waves: read(waves).view(dtype) << 8 >> 8
    if dtype.kind == "u":
        return read
    return lambda waves: read(waves).view(dtype)


def bits_reader(operand: Operand) -> Reader:
    """Reads an operand as unsigned integers of its size."""
    size = operand.dtype.itemsize
    words = _words_reader(operand)
    if size == 2:
        shift = 16 if operand.high else 0
        return lambda waves: (words(waves) >> shift).astype(np.uint16)
    return words


def mask_reader(code: int) -> Reader:
    """Reads a boolean for each lane."""
    if code in _INTEGERS:
        bits = np.array([[_INTEGERS[code] >> lane & 1 for lane in range(64)]], bool)
        return lambda waves: bits[:, : waves.width]
    if code >= 128:
        raise UnknownInstructionError(f"operand {code} is not implemented as a lane mask")
    return lambda waves: waves.mask(code)


def writer(operand: Operand) -> Writer:
    """Rounds a float to the operand's type, and wraps an integer."""
    dtype, register = operand.dtype, operand.code - V0
    half = slice(int(operand.high), None, 2)

    def write_scalar(waves: Waves, values: Array) -> None:
        waves.set_scalars(operand.code, values.astype(dtype).view(np.uint32))

    def write_word(waves: Waves, values: Array) -> None:
        np.copyto(waves.v[register].view(dtype), values, "unsafe", waves.where_enabled)

    def write_half(waves: Waves, values: Array) -> None:
        if operand.type == "F16":
            values = floats.to_half(values, waves.mode.half_rounding, waves.mode.half_flushes)
        target = waves.v[register].view(np.uint16)[:, half]
        np.copyto(target, values, "unsafe", waves.where_enabled)

    def write_pair(waves: Waves, values: Array) -> None:
        np.copyto(waves.v[register], values, "unsafe", waves.where_enabled)
        np.copyto(waves.v[register + 1], values >> 32, "unsafe", waves.where_enabled)

    if operand.code < V0:
        return write_scalar
    return {2: write_half, 4: write_word, 8: write_pair}[dtype.itemsize]


def _words_reader(operand: Operand) -> Reader:
    """Reads 64 bits for an operand of that size, and 32 for any other."""
    code, is_pair = operand.code, operand.dtype.itemsize == 8
    if code in _INTEGERS or code in _FLOATS or code == LITERAL:
        constant = _constant(operand)
        return lambda waves: constant
    if code == SCC:
        return lambda waves: waves.scc.astype(np.uint64 if is_pair else np.uint32)
    if 128 <= code < V0:
        raise UnknownInstructionError(f"operand {code} is not implemented")
    if code < V0:
        return (lambda waves: _pair(waves.s, code)) if is_pair else (lambda waves: waves.s[code])
    index = code - V0
    return (lambda waves: _pair(waves.v, index)) if is_pair else (lambda waves: waves.v[index])


def _pair(registers: Array, first: int) -> Array:
    joined: Array = registers[first + 1].astype(np.uint64) << 32 | registers[first]
    return joined


def _constant(operand: Operand) -> Array:
    size = max(operand.dtype.itemsize, 4)
    if operand.code in _FLOATS:  # A 16-bit integer gets half of a float32.
        own = 2 if operand.type.startswith("F16") else size
        value = int(np.array(_FLOATS[operand.code], f"f{own}").view(f"u{own}"))
    elif operand.code in _INTEGERS:
        value = _INTEGERS[operand.code]
    else:
        value = operand.literal
        if operand.type == "I64" and value >> 31:
            value -= 2**32
    return np.full((1, 1), value % 256**size, f"u{size}")


def _with_sign(operand: Operand, read: Reader) -> Reader:
    if not operand.absolute and not operand.negated:
        return read
    sign = 1 << (8 * operand.dtype.itemsize - 1)
    kept = sign - 1 if operand.absolute else 2 * sign - 1
    flipped = sign if operand.negated else 0
    return lambda waves: read(waves) & kept ^ flipped
