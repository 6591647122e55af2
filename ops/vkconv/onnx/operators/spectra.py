"""Fourier transforms, as matrix products. A complex number is a last axis of 2."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from vkconv.core import parsing
from vkconv.core.dtypes import FLOAT32
from vkconv.core.tensor import Tensor
from vkconv.functional import index
from vkconv.functional.conv import conv1d
from vkconv.functional.matmul import matmul
from vkconv.functional.resample import pad
from vkconv.functional.shape import transpose
from vkconv.onnx.operands import as_type, check_size, typed
from vkconv.onnx.registry import operator

_DIRECT = 512
"""A longer transform is split into two shorter ones, unless its length is a prime."""

_TILT = 1e-12
"""STFT turns its bins back by this angle, which shows only in an imaginary part that would be 0.
A negative real bin then has the phase π, as in PyTorch and in onnxruntime. With an exact 0, the
atan2 that PyTorch's exporter writes out gives −π, which a vocoder has never been trained on.
"""


def _roots(rows: int, columns: int, n: int, sign: int) -> NDArray[np.float32]:
    """(rows, 2, columns, 2): multiplying by exp(sign·2πi·row·column/n), as real matrices."""
    check_size([rows, columns], 16)
    angles = math.tau / n * np.arange(n)
    cos, sin = (np.round(f(angles), 14).astype(np.float32) for f in (np.cos, np.sin))
    turns = np.outer(np.arange(rows), np.arange(columns)) % n
    rotations = np.stack([[cos, sign * sin], [-sign * sin, cos]])
    return np.ascontiguousarray(rotations[:, :, turns].transpose(2, 0, 3, 1))


def _transform(z: Any, bins: int, sign: int) -> Tensor:
    """The first bins for each row of z (rows, n, 1 or 2). The split is Cooley and Tukey's."""
    rows, n, parts = z.shape
    short = max(each for each in range(1, math.isqrt(n) + 1) if n % each == 0)
    if n <= _DIRECT or short == 1:
        basis = _roots(n, bins, n, sign)[:, :parts].reshape(n * parts, 2 * bins)
        return matmul(z.reshape(rows, n * parts), basis).reshape(rows, bins, 2)
    long = n // short
    columns = transpose(z.reshape(rows, long, short, parts), (0, 2, 1, 3))
    inner = _transform(columns.reshape(rows * short, long, parts), long, sign).reshape(
        rows, short, long, 2
    )
    twiddles = _roots(short, long, n, sign)
    turned = inner[..., :1] * twiddles[:, 0] + inner[..., 1:] * twiddles[:, 1]
    outer = _transform(transpose(turned, (0, 2, 1, 3)).reshape(rows * long, short, 2), short, sign)
    return transpose(outer.reshape(rows, long, short, 2), (0, 2, 1, 3)).reshape(rows, n, 2)[
        :, :bins
    ]


def _resized(z: Any, n: int) -> Tensor:
    return pad(z[:, :n], [(0, 0), (0, max(0, n - z.shape[1])), (0, 0)])


def _with_mirror_image(z: Any, n: int) -> Tensor:
    """The whole spectrum of a real signal, from its first half."""
    places = np.arange(n)
    signs = np.stack([np.ones(n), np.where(2 * places > n, -1, 1)], 1)[:, : z.shape[2]]
    return index.taken(_resized(z, n // 2 + 1), typed(np.minimum(places, n - places)), 1) * signs


@operator("DFT", known=("dft_length", "axis"))
def dft(
    input: Any,
    dft_length: Any = None,
    axis: Any = None,
    *,
    opset: int,
    inverse: int = 0,
    onesided: int = 0,
) -> Any:
    usual = 1 if opset < 20 else -2
    axis = parsing.axis("DFT", "axis", usual if axis is None else int(axis), input.ndim)
    if axis == input.ndim - 1 or input.shape[-1] not in (1, 2):
        raise ValueError(
            f"the last axis of {input.shape} must be that of the 1 or 2 parts of a number"
        )
    order = [*(each for each in range(input.ndim - 1) if each != axis), axis, input.ndim - 1]
    *batch, size, parts = (moved := transpose(as_type(input, FLOAT32), order)).shape
    to_real, z = inverse and onesided, moved.reshape(math.prod(batch), size, parts)
    n = (2 * (size - 1) if to_real else size) if dft_length is None else dft_length.item()
    n = parsing.integer("DFT", "dft_length", n, 1)
    z = _with_mirror_image(z, n) if to_real else _resized(z, n)
    y = _transform(z, n // 2 + 1 if onesided and not inverse else n, 1 if inverse else -1)
    y = (y[..., :1] if to_real else y) / n if inverse else y
    return as_type(
        transpose(y.reshape(*batch, *y.shape[1:]), np.argsort(order).tolist()), input.dtype
    )


@operator("STFT", known=("frame_step", "frame_length"))
def stft(
    signal: Any, frame_step: Any, window: Any = None, frame_length: Any = None, *, onesided: int = 1
) -> Tensor:
    """A convolution with the windowed basis, so that no frame is copied."""
    x = signal if signal.ndim == 3 else signal[..., None]
    whole = x.shape[1] if frame_length is None else frame_length.item()
    n = parsing.integer("STFT", "frame_length", whole if window is None else len(window), 1)
    bins, parts = n // 2 + 1 if onesided else n, x.shape[2]
    roots = _roots(n, bins, n, -1)[:, :parts]
    roots[..., 1] -= _TILT * roots[..., 0]
    basis = roots.reshape(n, parts, 2 * bins).T
    w = basis if window is None else as_type(window, FLOAT32) * basis
    y = transpose(conv1d(transpose(x, (0, 2, 1)), w, stride=frame_step.item()), (0, 2, 1))
    return y.reshape(*y.shape[:2], bins, 2)


@operator(
    "MelWeightMatrix",
    runs="both",
    known=("num_mel_bins", "dft_length", "sample_rate", "lower_edge_hertz", "upper_edge_hertz"),
)
def mel_weight_matrix(
    num_mel_bins: Any,
    dft_length: Any,
    sample_rate: Any,
    lower_edge_hertz: Any,
    upper_edge_hertz: Any,
    *,
    output_datatype: int = 1,
) -> Any:
    count, n = num_mel_bins.item(), dft_length.item()
    check_size([n // 2 + 1, count + 2], 8)
    low, high = (np.log10(1 + edge.item() / 700) for edge in (lower_edge_hertz, upper_edge_hertz))
    hertz = 700 * (10 ** np.linspace(low, high, count + 2, endpoint=False) - 1)
    edges, at = (n + 1) * hertz // sample_rate.item(), np.arange(n // 2 + 1)[:, None]
    away, widths = at - edges[1:-1], np.maximum(np.diff(edges), 1)
    triangles = np.maximum(0, 1 - abs(away) / np.where(away < 0, widths[:-1], widths[1:]))
    return triangles.astype(helper.tensor_dtype_to_np_dtype(output_datatype))
