"""Complex numbers, Fourier transforms and overlap-add on the device."""

import math

import pytest
import torch
from torch.nn import functional as f

from tests.torch import complex_cases as cases
from tests.torch.device.support import assert_as_on_the_cpu, long, moved
from tests.torch.support import assert_same, dispatches


@pytest.mark.parametrize("function", [*cases.QUICK, *long(*cases.OTHERS)])
def test_both_passes_are_the_cpus(function):
    assert_as_on_the_cpu(function, *cases.operands())


def test_real_and_complex_views_share_their_values():
    def run(x):
        z = torch.view_as_complex(x)
        z[1:].mul_(1j)
        x[0, 1] = 7
        z.conj()[2].add_(1j)
        return x, z.conj().clone(), z.conj().imag + 1

    x = torch.arange(8.0).view(4, 2)
    found = [each.cpu() for each in run(x.to("vk"))]
    assert_same(found, run(x), 0)


@pytest.mark.slow
def test_a_quotient_of_extremes_is_the_cpus():
    a = torch.tensor([1e30 + 1e30j, 1e-30j, 1 + 1j, 0, 1])
    b = torch.tensor([1e30 - 2e30j, 1e-30, 0, 0, torch.inf])
    found = (a.to("vk") / b.to("vk")).cpu()
    torch.testing.assert_close(*map(torch.view_as_real, (found, a / b)), equal_nan=True)


def test_roots_and_powers_are_exact_on_the_axes():
    z = torch.tensor([-4, complex(-4, -0.0), 9, 0, math.inf, -math.inf]).to("vk")
    assert z.sqrt().tolist() == [2j, -2j, 3, 0, math.inf, complex(0, math.inf)]
    assert z[3:].exp().tolist() == [1, math.inf, 0]
    assert (z[:4] ** 3).tolist() == [-64, -64, 729, 0]
    assert (z**0).tolist() == [1] * 6


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (lambda z: torch.rand(z.shape, dtype=z.dtype, device=z.device), 0.5, 1 / 12),
        (lambda z: torch.randn(z.shape, dtype=z.dtype, device=z.device), 0, 0.5),
        (lambda z: z.normal_(1, 2), 1, 2),
        (lambda z: z.uniform_(1, 3), 2, 1 / 3),
    ],
)
def test_the_parts_of_random_numbers_are_independent(draw, mean, variance):
    parts = torch.view_as_real(draw(torch.empty(20000, dtype=torch.complex64, device="vk")).cpu())
    assert parts.mean(0).tolist() == pytest.approx([mean, mean], abs=0.05)
    assert_same(parts.T.cov(), torch.eye(2) * variance, 0.05)


@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16])
def test_narrow_floats_are_transformed_in_float32(narrow):
    x = torch.full((6,), 2.0**15, dtype=narrow, device="vk")
    assert_same(torch.fft.rfft(x).cpu(), torch.tensor([6 * 2.0**15, 0, 0, 0j]))
    with torch.autocast("vk", narrow):
        assert_same(torch.complex(x, x).cpu(), torch.full((6,), 2**15 * (1 + 1j)))


@pytest.mark.slow
def test_adam_trains_complex_weights():
    def trained(device):
        torch.manual_seed(0)
        layer = torch.nn.Linear(4, 2, dtype=torch.complex64).to(device)
        x, optimizer = cases.operands()[0].to(device), torch.optim.Adam(layer.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            layer(x).abs().sum().backward()
            optimizer.step()
        return [each.detach().cpu() for each in layer.parameters()]

    assert_same(trained("vk"), trained("cpu"))


@pytest.mark.parametrize("window", [(4, 2), *long((5, 3), (2, 4), (6, 1), (11, 7))])
def test_windows_and_their_gradient(window):
    x = torch.randn(2, 11, 3, requires_grad=True)
    assert_as_on_the_cpu(lambda x: x.unfold(1, *window) * 2, x)


@pytest.mark.slow
def test_a_nan_stays_in_its_own_windows():
    x = torch.ones(1, 4, 3)
    x[0, -1, -1] = x[0, 0, 0] = torch.nan
    assert_as_on_the_cpu(lambda x: f.fold(x, (1, 9), (1, 4), stride=2), x)


@pytest.mark.filterwarnings("ignore:.*signal is shorter")
@pytest.mark.parametrize("options", [*cases.ISTFTS, *long(*cases.ALL_ISTFTS)], ids=str)
def test_any_istft_takes_few_dispatches(options):
    istft, *operands = cases.istft_call(*options)
    ours = moved(operands, "vk")
    assert dispatches(lambda: istft(*ours)) <= 10
    assert_same(istft(*ours).cpu(), istft(*operands), 1e-5)


@pytest.mark.parametrize("sizes", long((4096, 1024), (400, 160), (512, 147)))
def test_an_istft_restores_a_signal(sizes):
    n_fft, hop = sizes
    x, window = torch.randn(2, 22050).to("vk"), torch.hann_window(n_fft).to("vk")
    z = torch.stft(x, n_fft, hop, window=window, return_complex=True).contiguous()

    def restored():
        return torch.istft(z, n_fft, hop, window=window, length=22050)

    assert dispatches(restored) <= 10
    assert_same(restored().cpu(), x.cpu(), 1e-5)


@pytest.mark.slow
def test_the_gradient_of_an_stft_takes_few_dispatches():
    x, window = torch.randn(2, 22050).to("vk").requires_grad_(), torch.hann_window(512).to("vk")

    def gradient():
        loss = torch.stft(x, 512, window=window, return_complex=True).abs().sum()
        return torch.autograd.grad(loss, x)[0]

    assert dispatches(gradient) <= 16


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hop_length": 8}, "window overlap add min"),
        ({"center": False}, "window overlap add min"),
        ({"win_length": 4, "window": torch.ones(4), "length": 99}, "window overlap add min"),
        ({"window": torch.eye(8)[2:6].sum(0), "length": 81}, "window overlap add min"),
        ({"hop_length": 9}, "hop_length <= win_length"),
        ({"onesided": False}, "frequency dimension"),
        ({"win_length": 7}, "window shape"),
    ],
)
def test_an_istft_raises_pytorchs_errors(options, message):
    z, options = (
        torch.ones(5, 40, dtype=torch.complex64),
        {"window": torch.hann_window(8)} | options,
    )
    for device in ("cpu", "vk"):
        with pytest.raises(RuntimeError, match=message):
            torch.istft(z.to(device), 8, **moved(options, device))
