"""`stft` and `istft`, in fewer dispatches than PyTorch's own forms take.

Those get the unusual calls. Their `istft` checks the window on the device, and waits for that.
"""

import functools

import torch
from torch import Tensor

from vkconv.torch import internals
from vkconv.torch.internals import OpOverload

aten = torch.ops.aten

_LEAST_ENVELOPE = 1e-11  # PyTorch's.


def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """With `unfold`, whose gradient is an overlap-add. That of `as_strided` is a long scatter."""
    frames = x, n_fft, hop_length, win_length, window
    spectra = normalized, onesided, return_complex
    if align_to_window or not x.numel():
        return _pytorchs(aten.stft.default, *frames, *spectra, align_to_window)
    return internals.stft_by_unfolding(*frames, False, "constant", *spectra)


def istft(
    z: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    given = z, n_fft, hop_length, win_length, window, center, normalized, onesided, length
    if internals.is_fake(z):  # Dynamo is tracing, so the window has no values.
        return aten.istft.default.decompose(*given, return_complex)
    theirs = functools.partial(_pytorchs, aten.istft.default, *given, return_complex)
    hop = n_fft // 4 if hop_length is None else hop_length
    taps = n_fft if win_length is None else win_length
    is_usual = z.dtype == torch.complex64 and z.dim() in (2, 3) and z.numel()
    if not (is_usual and 0 < hop <= taps <= n_fft):
        return theirs()

    bins, frames = z.shape[-2:]
    is_half = bins != n_fft if onesided is None else onesided
    total, start = n_fft + hop * (frames - 1), n_fft // 2 if center else 0
    end = total - start if length is None else start + length
    window = torch.ones(taps, dtype=torch.float32, device=z.device) if window is None else window
    fits = (window.shape, window.dtype, window.device) == ((taps,), torch.float32, z.device)
    has_bins = bins == n_fft // 2 + 1 and not return_complex if is_half else bins == n_fft
    if not (fits and has_bins and start < end <= total):
        return theirs()
    if not _covers(_centred(window.detach().cpu(), n_fft), hop, frames, start, end):
        return theirs()

    weights = _centred(window, n_fft).expand(frames, n_fft)
    inverse = torch.fft.ifft if return_complex else torch.fft.irfft
    signals = inverse(z.mT, n_fft, norm="ortho" if normalized else None)
    sums, envelope = (_added(each * weights, hop)[..., start:end] for each in (signals, weights))
    return sums / envelope


def _pytorchs(op: OpOverload, *args: object) -> Tensor:
    return internals.kernel_of(op, torch.DispatchKey.CompositeImplicitAutograd, *args)


def _centred(window: Tensor, size: int) -> Tensor:
    room = size - len(window)
    return torch.constant_pad_nd(window, (room // 2, room - room // 2)) if room else window


def _added(frames: Tensor, hop: int) -> Tensor:
    *batch, count, size = frames.shape
    return aten.unfold_backward(frames, [*batch, size + hop * (count - 1)], len(batch), size, hop)


def _covers(window: Tensor, hop: int, frames: int, start: int, end: int) -> bool:
    """Whether the windows leave no gap. Their envelope repeats, so most frames can be left out."""
    used = min(frames, -(-end // hop))
    kept = min(used, 2 * (len(window) // hop + 2))
    envelope = _added(window.square().expand(kept, -1), hop)
    return bool(envelope[start : end - (used - kept) * hop].min() >= _LEAST_ENVELOPE)
