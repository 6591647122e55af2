import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d, conv_transpose2d

from tests.support.windows import ROWS, X, favour_winograd
from tests.torch.support import assert_as_eager, compiled


def test_an_output_depends_on_its_own_window_alone(device, monkeypatch):
    favour_winograd(monkeypatch)
    layer = compiled(lambda x, w: conv2d(x, w, padding=1))
    for row in ROWS:
        row(lambda x, w: layer(torch.from_numpy(x), torch.from_numpy(w)).numpy())


def test_so_does_a_gradient(device, monkeypatch):
    favour_winograd(monkeypatch)
    layer = compiled(lambda x, w: conv_transpose2d(x, w, padding=1))

    def conv(dy, w):
        x = torch.zeros(X, requires_grad=True)
        layer(x, torch.from_numpy(w)).backward(torch.from_numpy(dy))
        return x.grad.numpy()

    for row in ROWS:
        row(conv)


@pytest.mark.parametrize("precision", ["fast", "half"])
def test_fast_allows_winograd_in_both_passes(device, monkeypatch, debug_log, precision):
    favour_winograd(monkeypatch)
    x = torch.randn(X, requires_grad=True)
    assert_as_eager(nn.Conv2d(64, 64, 3, padding=1), x, precision=precision)
    assert debug_log.text.count("runs on winograd") == 2
