"""Published models that separate music into its sources, with seeded weights, on the device."""

import copy

import pytest

pytest.importorskip("demucs", reason="`make test-models` installs the models")

import torch
from demucs.hdemucs import HDemucs
from demucs.htdemucs import HTDemucs
from openunmix import model as unmix

from tests.torch.conftest import _fresh_torch  # noqa: F401
from tests.torch.device.conftest import _vk  # noqa: F401 (an op on the CPU is an error)
from tests.torch.support import assert_same, error

pytestmark = pytest.mark.models

SOURCES = ["vocals", "drums"]


def open_unmix():
    """Wiener's filter refines its estimates once."""
    networks = {name: unmix.OpenUnmix(2049, hidden_size=32, max_bin=200) for name in SOURCES}
    return unmix.Separator(networks, niter=1)


def hybrid_demucs():
    return HDemucs(SOURCES, channels=8)


def transformer_demucs():
    return HTDemucs(SOURCES, channels=8, t_layers=2, use_train_segment=False)


def clip():
    return torch.randn(1, 2, 11025) / 4


@pytest.mark.parametrize("make", [open_unmix, hybrid_demucs, transformer_demucs])
def test_the_sources_are_the_cpus(make):
    model, x = make().eval(), clip()
    with torch.no_grad():
        expected = model(x)
        assert_same(model.to("vk")(x.to("vk")).cpu(), expected, 1e-3)


def test_demucs_has_the_cpus_gradients():
    model, x = transformer_demucs().eval(), clip()
    gradients = []
    for device in ("vk", "cpu"):
        own = copy.deepcopy(model).to(device)
        own(x.to(device)).square().sum().backward()
        gradients.append(torch.cat([each.grad.cpu().flatten() for each in own.parameters()]))
    assert error(*gradients) < 1e-3


def test_demucs_under_the_backend():
    model, x = transformer_demucs().eval(), clip()
    strict = torch.compile(model, backend="vkconv", options={"strict": True})
    with torch.no_grad():
        assert_same(strict(x), model(x), 1e-3)
