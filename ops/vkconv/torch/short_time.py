"""`stft` and `istft`, in fewer dispatches than PyTorch's own forms take.

Those get the unusual calls, and raise the errors for bad ones.
"""

import warnings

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
    """PyTorch's own checks the window on the device, and waits for that."""
    hop = n_fft // 4 if hop_length is None else hop_length
    taps = n_fft if win_length is None else win_length
    is_valid = z.is_complex() and z.dim() in (2, 3) and z.numel() and 0 < hop <= taps <= n_fft
    if not (is_valid and _fit(z, window, n_fft, taps, onesided, return_complex)):
        options = window, center, normalized, onesided, length, return_complex
        return _pytorchs(aten.istft.default, z, n_fft, hop_length, win_length, *options)

    frames, weights = z.shape[-1], z.real.new_ones(taps) if window is None else window
    total, start = n_fft + hop * (frames - 1), n_fft // 2 if center else 0
    end = total - start if length is None else start + length
    # The frames are cut to the window, so places count from its first tap.
    margin = (n_fft - taps) // 2
    kept = slice(start - margin, min(end, total) - margin)
    if _leaves_gaps(weights, hop, frames, kept):
        raise RuntimeError(
            f"istft: the windows must cover the result (window overlap add min: {_LEAST_ENVELOPE})"
        )

    inverse = torch.fft.ifft if return_complex else torch.fft.irfft
    signals = inverse(z.mT, n_fft, norm="ortho" if normalized else None).narrow(-1, margin, taps)
    weights = weights.expand(frames, taps)
    y = _added(signals * weights, hop)[..., kept] / _added(weights * weights, hop)[..., kept]
    if end > total:
        warnings.warn("istft: the signal is shorter than length, so zeros follow it", stacklevel=1)
        return torch.constant_pad_nd(y, (0, end - total))
    return y


def _pytorchs(op: OpOverload, *args: object) -> Tensor:
    return internals.kernel_of(op, torch.DispatchKey.CompositeImplicitAutograd, *args)


def _fit(
    z: Tensor, window: Tensor | None, n_fft: int, taps: int, onesided: bool | None, to_complex: bool
) -> bool:
    """Whether the bins and the window are those that the options ask for."""
    is_half = z.shape[-2] != n_fft if onesided is None else onesided
    if z.shape[-2] != (n_fft // 2 + 1 if is_half else n_fft) or (is_half and to_complex):
        return False
    return window is None or (
        window.shape == (taps,)
        and window.device == z.device
        and (to_complex or not window.is_complex())
    )


def _added(frames: Tensor, hop: int) -> Tensor:
    *batch, count, size = frames.shape
    return aten.unfold_backward(frames, [*batch, size + hop * (count - 1)], len(batch), size, hop)


def _leaves_gaps(window: Tensor, hop: int, frames: int, kept: slice) -> bool:
    """The windows' envelope repeats, so most frames can be left out."""
    if not 0 <= kept.start < kept.stop <= window.shape[0] + hop * (frames - 1):
        return True
    if internals.is_fake(window):  # It is being traced, and has no values.
        return False
    used = min(frames, -(-kept.stop // hop))
    few = min(used, 2 * (len(window) // hop + 2))
    envelope = _added(window.detach().cpu().square().expand(few, -1), hop)
    return bool(envelope[kept.start : kept.stop - (used - few) * hop].abs().min() < _LEAST_ENVELOPE)
