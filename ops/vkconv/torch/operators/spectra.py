"""Fourier transforms and their windows. All of `torch.fft` comes down to three ops."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from vkconv.core.dtypes import Array
from vkconv.core.operands import check_size, constant
from vkconv.core.tensor import Tensor
from vkconv.functional.spectra import dft
from vkconv.torch.pairs import Complex
from vkconv.torch.registry import handles, handles_complex, require, result_dtype


def _scale(length: int, normalization: int) -> float:
    """ATen counts the times that the result is divided by the root of the length."""
    return float(length ** (-normalization / 2))


def _along_each(pairs: Tensor, axes: Sequence[int], normalization: int, inverse: bool) -> Tensor:
    for axis in axes:
        pairs = dft(pairs, axis, inverse=inverse, scale=_scale(pairs.shape[axis], normalization))
    return pairs


def _axes(dims: Sequence[int], rank: int) -> list[int]:
    return [dim % rank for dim in dims]


@handles_complex("_fft_c2c")
def complex_to_complex(
    z: Complex, dims: Sequence[int], normalization: int, forward: bool
) -> Tensor:
    return _along_each(z.pairs, _axes(dims, z.pairs.ndim - 1), normalization, not forward)


@handles_complex("_fft_r2c")
def real_to_complex(x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Tensor:
    *others, last = _axes(dims, x.ndim)
    pairs = dft(x[..., None], last, onesided=onesided, scale=_scale(x.shape[last], normalization))
    return _along_each(pairs, others, normalization, inverse=False)


@handles_complex("_fft_c2r")
def complex_to_real(z: Complex, dims: Sequence[int], normalization: int, length: int) -> Tensor:
    *others, last = _axes(dims, z.pairs.ndim - 1)
    half = _along_each(z.pairs, others, normalization, inverse=True)
    y = dft(half, last, length, inverse=True, onesided=True, scale=_scale(length, normalization))
    return y.reshape(y.shape[:-1])


def _frequencies(of: Callable[[int, float], Array], length: int, spacing: float) -> Tensor:
    require(length > 0 and spacing and result_dtype().kind == "f", "these arguments")
    check_size([length], 8)
    return constant(of(length, spacing), result_dtype())


handles("fft_fftfreq")(functools.partial(_frequencies, np.fft.fftfreq))
handles("fft_rfftfreq")(functools.partial(_frequencies, np.fft.rfftfreq))


def _window(of: Callable[..., Array], length: int, periodic: bool = True, *shape: float) -> Tensor:
    """A periodic window is a symmetric one without its last value."""
    require(length >= 0 and result_dtype().kind == "f", "these arguments")
    check_size([length], 8)
    return constant(of(length + (periodic and length > 1), *shape)[:length], result_dtype())


def _hamming(length: int, alpha: float = 0.54, beta: float = 0.46) -> Array:
    return np.ones(1) if length == 1 else alpha + beta * (2 * np.hanning(length) - 1)


for _name, _of, _overloads in (
    ("bartlett", np.bartlett, "default periodic"),
    ("blackman", np.blackman, "default periodic"),
    ("hamming", _hamming, "default periodic periodic_alpha periodic_alpha_beta"),
    ("kaiser", lambda length, beta=12.0: np.kaiser(length, beta), "default periodic beta"),
):
    for _overload in _overloads.split():
        handles(f"{_name}_window.{_overload}")(functools.partial(_window, _of))
