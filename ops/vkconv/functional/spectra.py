"""Fourier transforms, as matrix products. A complex number is a last axis of 2."""

import math

import numpy as np

from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32, Array, Dtype
from vkconv.core.operands import check_size, constant
from vkconv.core.tensor import Tensor
from vkconv.functional.conv import conv1d
from vkconv.functional.index import taken
from vkconv.functional.matmul import matmul
from vkconv.functional.operands import as_type
from vkconv.functional.resample import pad
from vkconv.functional.shape import moveaxis, transpose

_DIRECT = 512
"""A longer transform is split into two shorter ones, unless its length is a prime."""

_TILT = 1e-12
"""STFT turns its bins back by this angle, which shows only in an imaginary part that would be 0.
A negative real bin then has the phase π, as in PyTorch and in onnxruntime. With an exact 0, the
atan2 that PyTorch's exporter writes out gives −π, which a vocoder has never been trained on.
"""


def dft(x: Tensor, axis: int, length: int | None, inverse: bool, onesided: bool) -> Tensor:
    """The transform along an axis. With `onesided`, the signal is real and the spectrum is half."""
    axis = parsing.axis("DFT", "axis", axis, x.ndim)
    if axis == x.ndim - 1 or x.shape[-1] not in (1, 2):
        raise ValueError(f"the last axis of {x.shape} must be that of the 1 or 2 parts of a number")
    moved = moveaxis(as_type(x, np.promote_types(x.dtype, FLOAT32)), axis, -2)
    *batch, size, parts = moved.shape
    to_real, z = inverse and onesided, moved.reshape(math.prod(batch), size, parts)
    usual = 2 * (size - 1) if to_real else size
    n = parsing.integer("DFT", "dft_length", usual if length is None else length, 1)
    z = _with_mirror_image(z, n) if to_real else _resized(z, n)
    y = _transform(z, n // 2 + 1 if onesided and not inverse else n, 1 if inverse else -1)
    if inverse:
        y = (y[..., :1] if to_real else y) / n
    return as_type(moveaxis(y.reshape(*batch, *y.shape[1:]), -2, axis), x.dtype)


def stft(x: Tensor, step: int, length: int, window: Tensor | None, onesided: bool) -> Tensor:
    """The spectra of the frames of x (N, samples, 1 or 2).

    It is a convolution with the windowed basis, so no frame is copied.
    """
    n = parsing.integer("STFT", "frame_length", length, 1)
    bins, parts = n // 2 + 1 if onesided else n, x.shape[2]
    roots = _roots(n, bins, n, -1, FLOAT32)[:, :parts]
    roots[..., 1] -= _TILT * roots[..., 0]
    basis = constant(roots.reshape(n, parts, 2 * bins).T)
    w = basis if window is None else as_type(window, FLOAT32) * basis
    y = conv1d(x.mT, w, stride=step).mT
    return y.reshape(*y.shape[:2], bins, 2)


def mel_weights(count: int, length: int, rate: int, lowest: float, highest: float) -> Array:
    """For each bin of a one-sided spectrum, its weights in `count` triangles on the mel scale."""
    check_size([length // 2 + 1, count + 2], 8)
    low, high = np.log10(1 + lowest / 700), np.log10(1 + highest / 700)
    hertz = 700 * (10 ** np.linspace(low, high, count + 2, endpoint=False) - 1)
    edges, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    away, widths = bins - edges[1:-1], np.maximum(np.diff(edges), 1)
    weights: Array = np.maximum(0, 1 - abs(away) / np.where(away < 0, widths[:-1], widths[1:]))
    return weights


def _roots(rows: int, columns: int, n: int, sign: int, dtype: Dtype) -> Array:
    """(rows, 2, columns, 2): multiplying by exp(sign·2πi·row·column/n), as real matrices."""
    check_size([rows, columns], 16)
    angles = math.tau / n * np.arange(n)
    cos, sin = (np.round(f(angles), 14).astype(dtype) for f in (np.cos, np.sin))
    turns = np.outer(np.arange(rows), np.arange(columns)) % n
    rotations = np.stack([[cos, sign * sin], [-sign * sin, cos]])
    return np.ascontiguousarray(rotations[:, :, turns].transpose(2, 0, 3, 1))


def _transform(z: Tensor, bins: int, sign: int) -> Tensor:
    """The first bins for each row of z (rows, n, 1 or 2). The split is Cooley and Tukey's."""
    rows, n, parts = z.shape
    short = max(each for each in range(1, math.isqrt(n) + 1) if n % each == 0)
    if n <= _DIRECT or short == 1:
        basis = _roots(n, bins, n, sign, z.dtype)[:, :parts].reshape(n * parts, 2 * bins)
        return matmul(z.reshape(rows, n * parts), constant(basis)).reshape(rows, bins, 2)
    long = n // short
    columns = transpose(z.reshape(rows, long, short, parts), (0, 2, 1, 3))
    inner = _transform(columns.reshape(rows * short, long, parts), long, sign).reshape(
        rows, short, long, 2
    )
    twiddles = constant(_roots(short, long, n, sign, z.dtype))
    turned = inner[..., :1] * twiddles[:, 0] + inner[..., 1:] * twiddles[:, 1]
    outer = _transform(transpose(turned, (0, 2, 1, 3)).reshape(rows * long, short, 2), short, sign)
    whole = transpose(outer.reshape(rows, long, short, 2), (0, 2, 1, 3)).reshape(rows, n, 2)
    return whole[:, :bins]


def _resized(z: Tensor, n: int) -> Tensor:
    return pad(z[:, :n], [(0, 0), (0, max(0, n - z.shape[1])), (0, 0)])


def _with_mirror_image(z: Tensor, n: int) -> Tensor:
    """The whole spectrum of a real signal, from its first half."""
    places = np.arange(n)
    signs = np.stack([np.ones(n), np.where(2 * places > n, -1, 1)], 1)[:, : z.shape[2]]
    mirrored = taken(_resized(z, n // 2 + 1), constant(np.minimum(places, n - places)), 1)
    return mirrored * constant(signs, z.dtype)
