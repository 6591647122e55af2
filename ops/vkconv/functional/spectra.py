"""Fourier transforms. A complex number is a last axis of 2, and a real one of 1."""

import numpy as np

from vkconv.compiler.apply import apply, move
from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32, Array
from vkconv.core.operands import check_size, constant
from vkconv.core.tensor import Tensor
from vkconv.functional.operands import as_type
from vkconv.functional.resample import pad
from vkconv.ir.fourier import Fourier
from vkconv.ir.movement import Frames

_TILT = 1e-12
"""STFT turns its bins back by this angle, which shows only in an imaginary part that would be 0.
A negative real bin then has the phase π, as in PyTorch and in onnxruntime. With an exact 0, the
atan2 that PyTorch's exporter writes out gives −π, which a vocoder has never been trained on.
"""


def dft(
    x: Tensor,
    axis: int,
    length: int | None = None,
    inverse: bool = False,
    onesided: bool = False,
    scale: float | None = None,
) -> Tensor:
    """The transform along an axis. With `onesided`, the signal is real and the spectrum is half.

    x is cut or filled up with zeros, as the signal's `length` needs. `scale` multiplies the result,
    and by default is 1, or 1 / length for the inverse.
    """
    axis = parsing.axis("DFT", "axis", axis, x.ndim)
    usual = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    n = parsing.integer("DFT", "dft_length", usual if length is None else length, 1)
    if scale is None:
        scale = 1 / n if inverse else 1.0
    if not x.shape[axis]:
        x = pad(x, [(0, int(each == axis)) for each in range(x.ndim)])
    floats = x if x.dtype.kind == "f" else as_type(x, np.promote_types(x.dtype, FLOAT32))
    return as_type(apply("fft", Fourier(axis, n, inverse, onesided, scale), {"x": floats}), x.dtype)


def stft(x: Tensor, step: int, length: int, window: Tensor | None, onesided: bool) -> Tensor:
    """The spectra of the frames of x (N, samples, 1 or 2)."""
    n = parsing.integer("STFT", "frame_length", length, 1)
    step = parsing.integer("STFT", "frame_step", step, 1)
    if n > x.shape[1]:
        raise ValueError(f"a frame of {n} samples is longer than the signal of {x.shape[1]}")
    frames = move("frames", Frames(1, n, step), as_type(x, np.promote_types(x.dtype, FLOAT32)))
    y = dft(frames if window is None else frames * window[:, None], 2, onesided=onesided)
    return as_type(y - y[..., :1] * constant(np.array([0, _TILT]), y.dtype), x.dtype)


def mel_weights(count: int, length: int, rate: int, lowest: float, highest: float) -> Array:
    """For each bin of a one-sided spectrum, its weights in `count` triangles on the mel scale."""
    check_size([length // 2 + 1, count + 2], 8)
    low, high = np.log10(1 + lowest / 700), np.log10(1 + highest / 700)
    hertz = 700 * (10 ** np.linspace(low, high, count + 2, endpoint=False) - 1)
    edges, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    away, widths = bins - edges[1:-1], np.maximum(np.diff(edges), 1)
    weights: Array = np.maximum(0, 1 - abs(away) / np.where(away < 0, widths[:-1], widths[1:]))
    return weights
