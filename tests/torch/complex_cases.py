"""Functions of complex numbers, which the device and the backend both have to run.

Each takes complex a and b (3, 4) and a real x (3, 4).
"""

import itertools

import torch
from torch import fft
from torch.nn import functional as f


def operands():
    a, b = torch.randn(2, 3, 4, dtype=torch.complex64)
    return [each.clone().requires_grad_() for each in (a, b, torch.randn(3, 4))]


def masking(a, b, x):
    return torch.polar(a.abs() * x, a.angle()) * b.conj() + 1j


def arithmetic(a, b, x):
    quotients = a / b, x / b, a / x, a.reciprocal(), 2 / a
    return *quotients, a.sub(b, alpha=2j), x - a, x * (1 - 2j), -a, torch.complex(x, x * x)


def functions(a, b, x):
    return a.exp(), a.log(), a.sqrt(), a**2, a**-1.5, a.sgn(), x.angle(), torch.linalg.norm(a)


def powers(a, b, x):
    return a**b, 2**a, a**x, x.abs() ** a, a ** (1 + 2j), a**3, a**-2, a**0, a.rsqrt()


def others(a, b, x):
    reals = torch.zeros_like(a, dtype=x.dtype), a.new_ones(2, dtype=torch.bool)
    return *reals, a.var(), a.std(0), a.clone().conj_physical_(), b.clone().conj().conj_physical_()


def choices(a, b, x):
    flags = a == b, a != a.real, (a * 0).bool(), (a / 0).isinf(), (a * torch.nan).isnan()
    return *flags, torch.where(x > 0, a, x.detach()), a.masked_fill(x > 0, 1j), x.to(a.dtype)


def parts(a, b, x):
    paired = torch.view_as_complex(x.view(3, 2, 2))
    return a.real * a.conj().imag, torch.view_as_real(b.mT)[..., 0] * 2, paired * paired.conj()


def moves(a, b, x):
    joined = torch.cat([a, x, b.flip(-1)], -1), torch.stack([a, b], -1).permute(-1, 0, 1) * 2
    padded = f.pad(a, (1, -1, 0, 2)), f.pad(a, (2, 1), "reflect"), a.roll(1, -1), a.repeat(2, 1)
    views = a[1:, ::2], a[..., None].squeeze(-1), a[:, -1], a.diagonal(1), a.unfold(-1, 3, 1)
    places = torch.tensor([2, 0, 2], device=x.device)
    picked = a[:, places], a.index_select(-1, places), a.gather(0, places[None])
    return *joined, *padded, *picked, *[each * 2 for each in (*views, *a.split([1, 3], -1))]


def writes(a, b, x):
    y = a.new_zeros(4, 4)
    y[1:] = a
    y[0, 1:3] = 2 - 1j
    y.imag[1:] *= x
    y[:, 0] *= b[0]
    return y


def sums(a, b, x):
    totals = a.sum(), a.sum(-1), a.mean(0, True), a.cumsum(-1)
    return *totals, a @ b.mH, torch.einsum("ik,jk->kij", a, b), f.linear(a, b, b[:, 0])


def transforms(a, b, x):
    return fft.irfft(fft.rfft(x) * a[:, :3])


def more_transforms(a, b, x):
    whole = fft.fft(a, 5, 0), fft.ifft2(b, norm="ortho"), fft.fft(x, norm="forward")
    halves = fft.rfft2(x), fft.irfft2(a, (3, 7)), fft.hfft(a), fft.ihfft(x, dim=0)
    frequencies = fft.fftfreq(5, device=x.device), fft.rfftfreq(6, 0.5, device=x.device)
    return *whole, *halves, *frequencies, fft.fftshift(a)


def short_time(a, b, x):
    window = torch.hann_window(6, device=x.device)
    z = torch.stft(x.view(1, 12), 6, 2, window=window, return_complex=True)
    return z, torch.istft(z * z.abs(), 6, 2, window=window, length=11)


def more_short_time(a, b, x):
    options = {"n_fft": 6, "hop_length": 2, "win_length": 4, "window": x[0] ** 2 + 1}
    z = torch.stft(a.flatten(), **options, normalized=True, pad_mode="constant")
    return z, torch.istft(z, **options, return_complex=True), torch.istft(z[None, :4], **options)


def windows(a, b, x):
    kinds = torch.bartlett_window, torch.blackman_window, torch.hamming_window, torch.kaiser_window
    calls = [(kind, *sizes) for kind in kinds for sizes in ([6], [5, False], [1])]
    calls += [(torch.hamming_window, 4, True, 0.6, 0.3), (torch.kaiser_window, 4, True, 3.0)]
    return torch.cat([kind(*given, device=x.device) for kind, *given in calls])


def istft_call(n_fft, hop, taps, center, extra, normalized, kind, batch):
    """A function, and its spectra and window. `length` exceeds the signal by `extra`."""
    frames, total = 6, n_fft + 5 * hop
    length = None if extra is None else total - n_fft // 2 * center + extra
    options = n_fft, hop, taps
    flags = center, normalized, kind == "half", length, kind == "complex"
    bins = n_fft // 2 + 1 if kind == "half" else n_fft
    z = torch.randn(*batch, bins, frames, dtype=torch.complex64)
    return lambda z, window: torch.istft(z, *options, window, *flags), z, torch.rand(taps) + 0.5


ISTFTS = [
    (16, 5, 15, False, -2, True, "full", (2,)),
    (16, 5, 16, True, 9, False, "half", (2,)),
    (16, 4, 11, True, None, True, "complex", ()),
    (8198, 2000, 8198, False, 9, False, "half", ()),  # Its transform alone takes four dispatches.
]
ALL_ISTFTS = [
    (16, hop, taps, center, extra, *rest)
    for hop, taps, center, extra, *rest in itertools.product(
        [4, 5],
        [16, 11],
        [True, False],
        [None, -4, 9],
        [True, False],
        ["half", "full", "complex"],
        [(), (2,)],
    )
    if taps == 16 or (center and extra != 9)  # The others leave gaps.
]

QUICK = [masking, short_time, others]
OTHERS = [arithmetic, functions, powers, choices, parts, moves, writes, sums]
OTHERS += [transforms, more_transforms, more_short_time, windows]
