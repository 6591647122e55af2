"""What the arithmetic opcodes compute, by their names without types.

One function serves every type of its opcode, and the scalar and packed forms too. Its result is
then rounded or wrapped to the destination's type.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tools.rdna3 import floats
from tools.rdna3.floats import Array, fma

Function: TypeAlias = Callable[..., Any]


def width(values: Array) -> int:
    return 8 * values.itemsize


def shift_left(values: Array, count: Array) -> Array:
    shifted: Array = values << (count & (width(values) - 1)).astype(values.dtype)
    return shifted


def shift_right(values: Array, count: Array) -> Array:
    shifted: Array = values >> (count & (width(values) - 1)).astype(values.dtype)
    return shifted


def bit_field(values: Array, offset: Array, size: Array) -> Array:
    """A field of bits, sign-extended if the values are signed."""
    spare = (width(values) - np.minimum(size, width(values))).astype(values.dtype)
    return np.where(size == 0, 0, shift_right(values, offset) << spare >> spare)


def minimum(a: Array, b: Array) -> Array:
    """A number wins over a NaN, -0 is less than +0, and a denormal follows the mode."""
    if a.dtype.kind != "f":
        return np.where(a < b, a, b)
    return np.where((a < b) | (b != b) | ((a == b) & np.signbit(a)), a, b) * np.float32(1)


def maximum(a: Array, b: Array) -> Array:
    return -minimum(-a, -b) if a.dtype.kind == "f" else np.where(a > b, a, b)


def _median(a: Array, b: Array, c: Array) -> Array:
    middle = maximum(minimum(a, b), minimum(maximum(a, b), c))
    return np.where((a != a) | (b != b) | (c != c), minimum(minimum(a, b), c), middle)


def _high_product(a: Array, b: Array) -> Array:
    product: Array = np.multiply(a, b, dtype=f"{a.dtype.kind}8")
    return product >> 32


def _legacy_product(a: Array, b: Array) -> Array:
    """Zero times anything is zero."""
    return np.where((a == 0) | (b == 0), 0, np.multiply(a, b, dtype=np.float64))


def _unsigned(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def _leading_zeros(values: Array) -> Array:
    smeared = _unsigned(values)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> shift
    return np.where(values == 0, -1, np.bitwise_count(~smeared).astype(np.int32))


def _trailing_zeros(values: Array) -> Array:
    return np.where(values == 0, -1, np.bitwise_count(~values & (values - 1)).astype(np.int32))


def _reversed_bits(values: Array) -> Array:
    last = width(values) - 1
    reversed_values: Array = functools.reduce(
        operator.or_, ((values >> n & 1) << last - n for n in range(last + 1))
    )
    return reversed_values


def _joined(high: Array, low: Array) -> Array:
    both: Array = high.astype(np.uint64) << 32 | low
    return both


def _permuted_bytes(high: Array, low: Array, selectors: Array) -> Array:
    """Selectors 0 to 7 pick a byte, 8 to 11 the sign of a half, 12 gives 0 and the rest 255."""
    both = _joined(high, low)
    result: Array = np.zeros((1, 1), np.uint64)
    for shift in (0, 8, 16, 24):
        pick = selectors >> shift & 255
        byte, sign = both >> 8 * pick & 255, (both >> 16 * (pick & 3) + 15 & 1) * 255
        constant = np.where(pick == 12, np.uint64(0), np.uint64(255))
        result = result | np.where(pick < 8, byte, np.where(pick < 12, sign, constant)) << shift
    return result


def _packed(low: Array, high: Array) -> Array:
    word: Array = high.astype(np.uint32) << 16 | low.astype(np.uint32) & 0xFFFF
    return word


def _packed_integers(dtype: type) -> Function:
    return lambda *both: _packed(*(floats.saturated(each, np.dtype(dtype)) for each in both))


def _fraction(values: Array) -> Array:
    below_one = np.nextafter(np.float32(1), np.float32(0))
    fraction: Array = np.minimum(values - np.floor(values), below_one)
    return fraction


def _turned(function: Function) -> Function:
    """The hardware's sine and cosine take whole turns, and are exact at each quarter."""

    def of_turns(turns: Array) -> Array:
        part = np.fmod(turns, 1)
        values: Array = function(2 * np.pi * part)
        return np.where(part * 4 % 1 == 0, np.rint(values), values)

    return of_turns


def _is_of_class(values: Array, classes: Array, smallest_normal: float) -> Array:
    """From bit 0: two NaNs, then -inf, -normal, -denormal, -0, and their opposites in reverse."""
    bits = values.view(np.uint32) & 0x7FFFFFFF  # A comparison of floats would flush denormals.
    steps = np.array([1, np.float32(smallest_normal).view(np.uint32), 0x7F800000], np.uint32)
    size = np.searchsorted(steps, bits, "right")
    number = np.where(np.signbit(values), 5 - size, 6 + size)
    number = np.where(bits > 0x7F800000, bits >> 22 & 1, number)
    is_listed: Array = classes >> number & 1 == 1
    return is_listed


BITWISE: dict[str, Function] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "and_not0": lambda a, b: ~a & b,
    "and_not1": lambda a, b: a & ~b,
    "or_not0": lambda a, b: ~a | b,
    "or_not1": lambda a, b: a | ~b,
}

SUMS: dict[str, Function] = {
    "add": operator.add,
    "sub": operator.sub,
    "subrev": lambda a, b: b - a,
    "mul": operator.mul,
    "mul_lo": operator.mul,
    "mad": lambda a, b, c: a * b + c,
    "sad": lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c,
}
"""On integers these are computed in the destination's width, and saturate under `clamp`."""

ARITHMETIC: dict[str, Function] = {
    **BITWISE,
    **SUMS,
    **dict.fromkeys(("mov", "cvt"), lambda a: a),
    **dict.fromkeys(("fma", "fmac", "fmaak", "fmamk"), fma),
    "mul_hi": _high_product,
    "mul_dx9_zero": _legacy_product,
    "fma_dx9_zero": lambda a, b, c: _legacy_product(a, b) + c,
    "fmac_dx9_zero": lambda a, b, c: _legacy_product(a, b) + c,
    "add3": lambda a, b, c: a + b + c,
    # Order.
    "min": minimum,
    "max": maximum,
    "min3": lambda a, b, c: minimum(minimum(a, b), c),
    "max3": lambda a, b, c: maximum(maximum(a, b), c),
    "minmax": lambda a, b, c: maximum(minimum(a, b), c),
    "maxmin": lambda a, b, c: minimum(maximum(a, b), c),
    "med3": _median,
    # Bits.
    "or3": lambda a, b, c: a | b | c,
    "xor3": lambda a, b, c: a ^ b ^ c,
    "and_or": lambda a, b, c: a & b | c,
    "xad": lambda a, b, c: (a ^ b) + c,
    "lshlrev": lambda count, a: shift_left(a, count),
    "lshrrev": lambda count, a: shift_right(a, count),
    "ashrrev": lambda count, a: shift_right(a.view(f"i{a.itemsize}"), count),
    "lshl_add": lambda a, count, c: shift_left(a, count) + c,
    "lshl_or": lambda a, count, c: shift_left(a, count) | c,
    "add_lshl": lambda a, b, count: shift_left(a + b, count),
    "bfe": lambda a, offset, size: bit_field(a, offset, size & 31),
    "bfi": lambda mask, a, b: mask & a | ~mask & b,
    "bfm": lambda size, offset: shift_left((1 << (size & 31)) - 1, offset),
    "alignbit": lambda a, b, count: _joined(a, b) >> (count & 31),
    "alignbyte": lambda a, b, count: _joined(a, b) >> 8 * (count & 3),
    "perm": _permuted_bytes,
    "bcnt": lambda a, b: np.bitwise_count(a) + b,
    "clz": _leading_zeros,
    "ctz": _trailing_zeros,
    "cls": lambda a: _leading_zeros(a ^ a >> (width(a) - 1)),
    **dict.fromkeys(("bfrev", "brev"), _reversed_bits),
    # The parts of a float.
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rndne": np.rint,
    "fract": _fraction,
    "ldexp": lambda a, power: np.ldexp(a.astype(np.float64), np.clip(power, -400, 400)),
    "frexp_mant": lambda a: np.frexp(a.astype(np.float64))[0],
    "frexp_exp": lambda a: np.where(np.isfinite(a), np.frexp(a.astype(np.float64))[1], 0),
    # Conversions.
    "cvt_floor": np.floor,
    "cvt_nearest": lambda a: np.floor(a.astype(np.float64) + 0.5),
    "cvt_f32_ubyte0": lambda a: a & 255,
    "cvt_f32_ubyte1": lambda a: a >> 8 & 255,
    "cvt_f32_ubyte2": lambda a: a >> 16 & 255,
    "cvt_f32_ubyte3": lambda a: a >> 24,
    "cvt_pk_rtz": lambda *both: _packed(*(floats.to_half(a, floats.TOWARD_ZERO) for a in both)),
    "pack": _packed,
}

BY_FULL_NAME: dict[str, Function | None] = {
    **dict.fromkeys(("v_cvt_pk_u16_u32", "v_cvt_pk_u16_f32"), _packed_integers(np.uint16)),
    **dict.fromkeys(("v_cvt_pk_i16_i32", "v_cvt_pk_i16_f32"), _packed_integers(np.int16)),
    **dict.fromkeys(("v_sad_u8", "v_sad_u16", "v_fract_f16")),
}
"""Opcodes whose types change their meaning. None stands for one that is not implemented."""

INEXACT: dict[str, Function] = {
    **dict.fromkeys(("rcp", "rcp_iflag"), np.reciprocal),
    "rsq": lambda a: 1 / np.sqrt(a),
    "sqrt": np.sqrt,
    "exp": np.exp2,
    "log": np.log2,
    "sin": _turned(np.sin),
    "cos": _turned(np.cos),
}
"""The hardware approximates these. They are computed in float64."""

_ORDERS: dict[str, Function] = {
    **{name: getattr(operator, name) for name in ("lt", "eq", "le", "gt", "ge")},
    "lg": lambda a, b: (a < b) | (a > b),
    "o": lambda a, b: (a == a) & (b == b),
    "f": lambda a, b: (a < b) & (a > b),
}


def _negated(function: Function) -> Function:
    return lambda a, b: ~function(a, b)


COMPARISONS: dict[str, Function] = {
    **_ORDERS,
    **{f"n{name}": _negated(function) for name, function in _ORDERS.items()},
    "ne": operator.ne,
    "u": _negated(_ORDERS["o"]),
    "t": _negated(_ORDERS["f"]),
}

CLASS_TESTS: dict[str, Function] = {
    "F16": functools.partial(_is_of_class, smallest_normal=2.0**-14),
    "F32": functools.partial(_is_of_class, smallest_normal=2.0**-126),
}
