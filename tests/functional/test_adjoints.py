"""The ops that the gradients of pools, resizes and pads are made of."""

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, normal
from vkconv.compiler.apply import apply, apply_all
from vkconv.functional.windows import resampled
from vkconv.ir.peaks import FindPeaks, ToPeaks
from vkconv.ir.rules import Adaptive, Adjoint, Filtering, Padding, Pooling, Resizing

pytestmark = pytest.mark.kernels

RULES = {
    "pool": Pooling.fitted(9, True, taps=3, stride=2, before=1, after=1, counts_padding=False),
    "pool with gaps": Pooling.fitted(9, False, taps=2, stride=4, dilation=2),
    "adaptive": Adaptive(9, 4),
    "nearest": Resizing(9, 20, 20 / 9, "pytorch_nearest", "floor"),
    "linear": Resizing(9, 5, 5 / 9, "half_pixel"),
    "cubic": Filtering(
        9, 13, 1.5, "half_pixel", cubic=-0.75, antialias=False, excludes_outside=False
    ),
    "reflection": Padding(9, 16, 4, "reflect"),
}


@pytest.mark.parametrize("name", RULES)
def test_an_adjoint_is_the_transposed_matrix(guarded, name):
    rule = RULES[name]
    matrix = resampled("", vkconv.asarray(np.eye(rule.size)), {0: rule}).numpy()
    dy = normal(rule.outputs, 8)
    assert_close(resampled("", vkconv.asarray(dy), {0: Adjoint.of(rule)}), matrix.T @ dy)


@pytest.mark.subgroups
@pytest.mark.parametrize(("channels", "dtype"), [(16, "float32"), (3, "float16")])
def test_a_gradient_goes_to_the_first_peak_of_each_window(guarded, channels, dtype):
    x = normal(2, 7, 9, channels).round().astype(dtype)  # Many values are equal.
    x[0, 3, 3, 0], x[1, :3, :3] = np.nan, -np.inf
    window = {"taps": 3, "stride": 2, "before": 1, "after": 1}
    rules = (None, Pooling.fitted(7, False, **window), Pooling.fitted(9, False, **window), None)
    dy = normal(2, 4, 5, channels, dtype=dtype)

    places, dx = np.empty(dy.shape, int), np.zeros((2, 63, channels))
    for n, p, q, c in np.ndindex(dy.shape):
        at = np.s_[max(2 * p - 1, 0) : 2 * p + 2, max(2 * q - 1, 0) : 2 * q + 2]
        places[n, p, q, c] = np.arange(63).reshape(7, 9)[at].flat[x[n, *at, c].argmax()]
        dx[n, places[n, p, q, c], c] += dy[n, p, q, c]

    found = apply("", FindPeaks(rules), {"x": vkconv.asarray(x)})
    assert found.numpy().tolist() == places.tolist()
    finding = FindPeaks(rules, keeps_values=True)
    again, values = apply_all("", finding, {"x": vkconv.asarray(x)})
    assert again.numpy().tolist() == places.tolist()
    peaks = np.take_along_axis(x.reshape(2, 63, -1), places.reshape(2, 20, -1), 1)
    np.testing.assert_array_equal(values.numpy(), peaks.reshape(dy.shape), strict=True)
    routed = apply("", ToPeaks(rules), {"x": vkconv.asarray(dy), "places": found})
    assert_close(routed, dx.reshape(x.shape))
