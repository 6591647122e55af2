"""Fourier transforms."""

from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor
from vkconv.functional import spectra
from vkconv.onnx import elements
from vkconv.onnx.registry import operator


@operator("DFT", known=("dft_length", "axis"))
def dft(
    input: Tensor,
    dft_length: Array | None = None,
    axis: Array | int | None = None,
    *,
    opset: int,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    usual = 1 if opset < 20 else -2
    along = usual if axis is None else int(axis)
    length = None if dft_length is None else dft_length.item()
    return spectra.dft(input, along, length, bool(inverse), bool(onesided))


@operator("STFT", known=("frame_step", "frame_length"))
def stft(
    signal: Tensor,
    frame_step: Array,
    window: Tensor | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    x = signal if signal.ndim == 3 else signal[..., None]
    whole = x.shape[1] if frame_length is None else frame_length.item()
    length = whole if window is None else len(window)
    return spectra.stft(x, frame_step.item(), length, window, bool(onesided))


@operator(
    "MelWeightMatrix",
    known=("num_mel_bins", "dft_length", "sample_rate", "lower_edge_hertz", "upper_edge_hertz"),
)
def mel_weight_matrix(
    num_mel_bins: Array,
    dft_length: Array,
    sample_rate: Array,
    lower_edge_hertz: Array,
    upper_edge_hertz: Array,
    *,
    output_datatype: int = 1,
) -> Array:
    given = num_mel_bins, dft_length, sample_rate, lower_edge_hertz, upper_edge_hertz
    weights = spectra.mel_weights(*(each.item() for each in given))
    return weights.astype(elements.dtype_of(output_datatype))
