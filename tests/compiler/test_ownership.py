"""Device memory goes with its last owner, with no help from the cycle collector."""

import contextlib
import gc

import numpy as np
import pytest

import vkconv
from tests.support.values import normal

X = normal(1, 8, 96, 96)


@pytest.fixture(autouse=True)
def _frees_all(device):
    gc.collect()
    gc.disable()
    yield
    device.synchronize()
    left = device.stats().bytes_in_use
    gc.enable()
    assert left == 0


class Model:
    def __init__(self):
        self.w, self.bias = vkconv.pack(normal(8, 8, 3, 3)), vkconv.asarray(normal(8, 1, 1))

    def forward(self, x):
        y = vkconv.conv2d(x, self.w, padding=1) + vkconv.exp(self.bias)
        y[:, 0] = 1
        return vkconv.conv2d(vkconv.relu(y), self.w)

    __call__ = vkconv.compile(forward)


@pytest.mark.parametrize("options", [{}, {"memory": 400_000}, {"precision": "half"}])
def test_a_function(options, device):
    function = vkconv.compile(Model().forward, **options)
    function(X)[0].numpy()
    function.explain(X)
    assert device.stats().bytes_in_use > 0


def test_a_method(device):
    model = Model()
    model(X)
    assert device.stats().bytes_in_use > 0


def test_a_function_that_does_not_fit():
    model = Model()
    model.forward(X)
    with pytest.raises(vkconv.OutOfMemoryError):
        vkconv.compile(model.forward, memory=100)(X)


def test_a_function_that_raises():
    model = Model()
    model.forward(X)
    with contextlib.suppress(ValueError):
        vkconv.compile(lambda x: model.forward(x) + np.ones(7))(X)
