"""`atan2` as PyTorch's exporter writes it."""

import numpy as np
import pytest

import vkconv.onnx
from perf.networks import Builder

pytestmark = pytest.mark.usefixtures("device")

Y, X = np.float32([[0, 0, 1, -1, 2, np.nan, 0], [0, 3, 0, -1, -1, 0, np.nan]])


def run(b, *outputs):
    model = b.model({"y": Y.shape, "x": X.shape}, *outputs)
    return vkconv.onnx.InferenceSession(model).run(None, {"y": Y, "x": X})


def test_an_empty_bin_has_a_phase_of_0():
    b, zero, pi = Builder(), np.float32(0), np.float32(np.pi)
    angle = b.Atan(b.Div("y", "x"))
    turned = b.Where(b.Greater("y", zero), b.Add(angle, pi), b.Sub(angle, pi))
    (phases,) = run(b, b.Where(b.Less("x", zero), turned, angle))
    np.testing.assert_allclose(phases, np.arctan2(Y, X), atol=1e-6)


def test_any_other_quotient_of_zeros_is_nan():
    b = Builder()
    (angles,) = run(b, b.Atan(b.Div("y", "x")))
    assert np.isnan(angles[0])
