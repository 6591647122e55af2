"""Floating point as the hardware does it: its modes, its conversions and its inexact functions."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tools.rdna3.errors import UnknownInstructionError

Array: TypeAlias = NDArray[Any]

NEAREST, UP, DOWN, TOWARD_ZERO = range(4)
_FLUSH, _KEEP = 0, 3

_HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
_SMALLEST_NORMAL_HALF = 2.0**-14


class Mode(NamedTuple):
    """The FLOAT_MODE bits of a pipeline, which `s_round_mode` and `s_denorm_mode` can change."""

    rounding: int
    half_rounding: int
    flushes: bool
    half_flushes: bool

    @classmethod
    def of(cls, bits: int) -> "Mode":
        rounding, half_rounding, denormals, half_denormals = (bits >> n & 3 for n in (0, 2, 4, 6))
        if not {denormals, half_denormals} <= {_FLUSH, _KEEP}:
            raise UnknownInstructionError("flushing only inputs or only results is not implemented")
        return cls(rounding, half_rounding, denormals == _FLUSH, half_denormals == _FLUSH)


# The processor's own control register, MXCSR, gives NumPy's float32 the same modes at no cost.
# The shims exist only for x86-64 and glibc, where that register is the last word of an fenv_t.
_Environment = ctypes.c_uint32 * 8
_MXCSR_FLUSH = 0x8040
_MXCSR_ROUNDING = {NEAREST: 0, DOWN: 0x2000, UP: 0x4000, TOWARD_ZERO: 0x6000}


@contextlib.contextmanager
def own_environment() -> Iterator[None]:
    """Within this, `set_mode` may be called, and NumPy gives no warnings."""
    saved = _Environment()
    _libm.fegetenv(saved)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _libm.fesetenv(saved)


def set_mode(mode: Mode) -> None:
    environment = _Environment()
    _libm.fegetenv(environment)
    environment[-1] &= ~(_MXCSR_FLUSH | _MXCSR_ROUNDING[TOWARD_ZERO])
    environment[-1] |= _MXCSR_ROUNDING[mode.rounding] | (_MXCSR_FLUSH if mode.flushes else 0)
    _libm.fesetenv(environment)


_libm = ctypes.CDLL("libm.so.6")


def from_half(bits: Array, flushes: bool = False) -> Array:
    """The float32 values of float16 bits."""
    values = _HALVES.take(bits, mode="wrap")
    return _flushed(values) if flushes else values


def to_half(values: Array, rounding: int, flushes: bool = False) -> Array:
    """The float16 bits of any numbers."""
    halves = values.astype(np.float16)
    if rounding != NEAREST:
        below = np.where(halves > values, np.nextafter(halves, np.float16(-np.inf)), halves)
        above = np.where(halves < values, np.nextafter(halves, np.float16(np.inf)), halves)
        goes_up = values < 0 if rounding == TOWARD_ZERO else rounding == UP
        halves = np.where(goes_up, above, below)
    return (_flushed(halves) if flushes else halves).view(np.uint16)


def _flushed(values: Array) -> Array:
    return np.where(np.abs(values) < _SMALLEST_NORMAL_HALF, values * 0, values)


def saturated(values: Array, dtype: np.dtype[Any]) -> Array:
    """Numbers as integers of at most 32 bits: cut toward zero and held in range. NaN gives 0."""
    limits = np.iinfo(dtype)
    held = np.clip(values.astype(np.float64), limits.min, limits.max)
    return np.where(np.isnan(held), 0, held).astype(dtype)


def fma(a: Array, b: Array, c: Array) -> Array:
    """The product is exact in float64. Rounding the sum twice changes about one result in 2²⁹."""
    product = np.multiply(a, b, dtype=np.float64)
    total: Array = np.add(product, c, out=product if product.size >= c.size else None)
    return total


def inexact(exact: Array, argument: Array, seed: int) -> Array:
    """A result within a unit in the last place: either of the two floats around the exact one.

    The argument's bits and the seed decide which, so equal arguments give equal results.
    """
    nearest = exact.astype(np.float32)
    other = np.nextafter(nearest, np.where(exact > nearest, np.inf, -np.inf).astype(np.float32))
    mixed = argument.view(np.uint32) ^ np.uint32(seed * 0x9E3779B9 % 2**32)
    for factor in (0x85EBCA6B, 0xC2B2AE35):  # MurmurHash3's finalizer.
        mixed = (mixed ^ mixed >> 16) * np.uint32(factor)
    can_move = (nearest != exact) & np.isfinite(nearest) & np.isfinite(other) & (nearest != 0)
    return np.where(can_move & (mixed >> 31 == 1), other, nearest)
