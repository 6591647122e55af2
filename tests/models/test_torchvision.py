"""torchvision's own ops on the device, against its kernels for the CPU."""

import pytest

pytest.importorskip("torchvision", reason="`make test-models` installs it")

import torch
import torchvision

from tests.torch.conftest import _fresh_torch  # noqa: F401
from tests.torch.device.conftest import _vk  # noqa: F401
from tests.torch.device.support import assert_as_on_the_cpu

pytestmark = pytest.mark.models


def boxes(count, extent):
    corners = torch.rand(count, 2) * 50 - 5
    return torch.cat([corners, corners + torch.rand(count, 2) * extent], 1)


@pytest.mark.parametrize("count", [0, 1, 70, 2500])
def test_nms(count):
    scores = (torch.rand(count) * 100).round()
    assert_as_on_the_cpu(torchvision.ops.nms, boxes(count, 30), scores, 0.4)


def test_nms_of_a_long_chain():
    chain = torch.tensor([0, 0, 3, 1.0]) + torch.arange(40)[:, None] * torch.tensor([1, 0, 1, 0])
    assert_as_on_the_cpu(torchvision.ops.nms, chain, -chain[:, 0], 0.4)


@pytest.mark.parametrize(("samples", "aligned"), [(2, False), (-1, False), (-1, True)])
@pytest.mark.parametrize("count", [0, 30])
def test_roi_align(samples, aligned, count):
    x = torch.randn(2, 5, 20, 24, requires_grad=True)
    regions = torch.cat([torch.randint(2, [count, 1]), boxes(count, 70)], 1)
    assert_as_on_the_cpu(torchvision.ops.roi_align, x, regions, (3, 2), 0.5, samples, aligned)
