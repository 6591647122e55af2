"""Whole networks through `torch.compile`, beside eager PyTorch. `-s` shows the errors."""

import copy
from collections import defaultdict
from statistics import median

import numpy as np
import pytest

pytest.importorskip("timm", reason="`make test-models` installs it")

import torch
from PIL import Image
from skimage.data import chelsea
from spandrel import ModelLoader
from spandrel.architectures.ESRGAN import ESRGAN
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector
from torchvision import models
from torchvision.ops import Conv2dNormActivation

from tests.models import architectures, kinks
from tests.support.examples import run_example
from tests.torch.conftest import _fresh_torch  # noqa: F401
from tests.torch.support import error, tensors

pytestmark = pytest.mark.models


def strict(model, fullgraph=False):
    return torch.compile(model, backend="vkconv", fullgraph=fullgraph, options={"strict": True})


def worst_error(found, expected):
    return np.max([error(*pair) for pair in zip(tensors(found), tensors(expected), strict=True)])


@torch.no_grad()
def sensitivity(model, x):
    nudged = (x * (1 + 1e-6 * torch.randn_like(x)) for _ in range(8))
    return max(worst_error(model(each), model(x)) for each in nudged)


@pytest.mark.parametrize("place", range(80))
def test_an_architecture_in_inference(open_device, place):
    device = open_device()
    name, model, x = architectures.drawn(place)
    print(name, end=" ", flush=True)
    with torch.no_grad():
        found, expected = tensors(strict(model)(x)), tensors(model(x))
    print(f"{(worst := worst_error(found, expected)):.1e}, {device.stats().dispatches} dispatches")
    assert all(each.std() > 0 for each in expected)
    assert device.stats().dispatches > 10
    if not worst <= 1e-3:
        noise = sensitivity(model, x)
        assert worst <= 10 * noise
        pytest.xfail(f"with x off by a millionth, eager PyTorch's own result moves by {noise:.0e}")


class UNet(nn.Module):
    """One level goes up by a transposed convolution, and one by a resize."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([self.level(3, 16), self.level(16, 32), self.level(32, 64)])
        self.pool = nn.MaxPool2d(2)
        self.enlarge = nn.ModuleList(
            [nn.ConvTranspose2d(64, 32, 2, 2), nn.UpsamplingBilinear2d(scale_factor=2)]
        )
        self.up = nn.ModuleList([self.level(64, 32), self.level(48, 16)])
        self.head = nn.Conv2d(16, 10, 1)

    @staticmethod
    def level(c, k):
        return nn.Sequential(Conv2dNormActivation(c, k), Conv2dNormActivation(k, k))

    def forward(self, x):
        skips = [x := self.down[0](x)]
        for level in self.down[1:]:
            skips.append(x := level(self.pool(x)))
        for enlarge, level, skip in zip(self.enlarge, self.up, skips[-2::-1], strict=True):
            x = level(torch.cat([enlarge(x), skip], 1))
        return self.head(x)


_TRAINED = {
    "ResNet-18": lambda: models.resnet18(num_classes=10),
    "MobileNetV3": lambda: models.mobilenet_v3_large(num_classes=10, dropout=0),
    "ConvNeXt": lambda: models.convnext_tiny(num_classes=10, stochastic_depth_prob=0),
    "U-Net": UNet,
}


def after_a_step(model, x):
    """All the gradients and all the running statistics, each as one vector."""
    model.zero_grad()
    y = model(x)
    labels = torch.randint(10, y[:, 0].shape, generator=torch.Generator().manual_seed(0))
    functional.cross_entropy(y, labels).backward()
    statistics = [each for each in model.buffers() if each.is_floating_point()]
    return {
        kind: parameters_to_vector([each.contiguous() for each in found])
        for kind, found in (
            ("gradients", [p.grad for p in model.parameters()]),
            ("statistics", statistics),
        )
        if found
    }


def errors_over_eager(name, model):
    """For gradients and for statistics, each batch's error from float64 over eager PyTorch's."""
    model = architectures.enlivened(model, torch.randn(4, 3, 64, 64)).train()
    ours, exact = strict(copy.deepcopy(model), fullgraph=True), copy.deepcopy(model).double()
    ratios = defaultdict(list)
    for x in torch.randn(7, 4, 3, 64, 64):
        own, eager = after_a_step(ours, x), after_a_step(model, x)
        for kind, values in after_a_step(exact, x.double()).items():
            assert (own[kind] - values).norm() < 0.1 * values.norm()
            ratios[kind].append(float((own[kind] - values).norm() / (eager[kind] - values).norm()))
    for kind, found in ratios.items():
        print(name, kind, *(f"{each:.2g}" for each in sorted(found)))
    return ratios


@pytest.mark.parametrize("name", _TRAINED)
def test_training_is_as_exact_as_eager(name):
    """A ReLU whose input rounds to the other side of zero outweighs all other errors, on either
    side. So the median of several batches counts.
    """
    for found in errors_over_eager(name, _TRAINED[name]()).values():
        assert median(found) <= 10


def gradients_error(model, reference, x):
    found = after_a_step(model, x)["gradients"]
    return float((found - after_a_step(reference, x.double())["gradients"]).norm())


@pytest.mark.parametrize("name", _TRAINED)
def test_but_for_kinks_training_is_as_exact_as_eager_in_every_batch(name):
    model = architectures.enlivened(_TRAINED[name](), torch.randn(4, 3, 64, 64)).train()
    ours, our_reference = kinks.with_reference(model)
    eager, eagers_reference = kinks.with_reference(model)
    ours = strict(ours, fullgraph=True)
    ratios = [
        gradients_error(ours, our_reference, x) / gradients_error(eager, eagers_reference, x)
        for x in torch.randn(20, 4, 3, 64, 64)
    ]
    print(name, "but for kinks", *(f"{each:.2g}" for each in sorted(ratios)))
    assert np.max(ratios) <= 10


def test_a_smooth_network_is_as_exact_as_eager_in_every_batch():
    model = _TRAINED["ResNet-18"]()
    model.maxpool = nn.AvgPool2d(3, 2, 1)
    for block in [each for each in model.modules() if hasattr(each, "relu")]:
        block.relu = nn.SiLU()
    for found in errors_over_eager("smooth ResNet-18", model).values():
        assert np.max(found) <= 10


def test_fine_tuning_reaches_the_accuracy_of_eager(tmp_path):
    printed = [run_example("fine_tune", tmp_path, *flags) for flags in ([], ["--eager"])]
    print(*printed)
    ours, eager = (float(text.split()[-1].rstrip("%")) for text in printed)
    assert ours >= eager - 0.5 > 95


def test_the_upscaler_learns_from_its_picture(tmp_path):
    original = Image.fromarray(chelsea()[:, :450])
    (small := original.reduce(2)).save(tmp_path / "small.png")
    assert "450×300" in run_example("upscale", tmp_path, "small.png")
    ours, plain = (
        Image.open(tmp_path / "out/upscaled.png"),
        small.resize(original.size, Image.BILINEAR),
    )
    losses = [np.linalg.norm(np.float32(each) - np.float32(original)) for each in (ours, plain)]
    print(losses)
    assert losses[0] < losses[1]


def test_the_upscaler_runs_a_saved_network_in_tiles(tmp_path):
    torch.save(ESRGAN(num_filters=16, num_blocks=1, scale=2).state_dict(), tmp_path / "x2.pth")
    run_example("upscale", tmp_path, "--weights", "x2.pth", "--memory", "32")
    x = torch.from_numpy(chelsea()).permute(2, 0, 1)[None] / 255
    expected = 255 * ModelLoader().load_from_file(tmp_path / "x2.pth")(x)[0].permute(1, 2, 0)
    assert expected.std() > 2
    assert (
        np.abs(np.asarray(Image.open(tmp_path / "out/upscaled.png")) - expected.numpy()).max()
        < 0.51
    )
