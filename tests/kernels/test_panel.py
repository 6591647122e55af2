"""lavapipe's kernel for ordinary layers, whose tiles run on through rows and images."""

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, assert_conv, normal
from vkconv import reference
from vkconv.kernels.matmul import divide

pytestmark = pytest.mark.kernels


@pytest.fixture
def lavapipe(guarded, debug_log):
    if guarded.info.architecture != "lavapipe":
        pytest.skip("only Mesa 26's lavapipe takes this kernel")
    yield
    assert any("runs on panel" in each.getMessage() for each in debug_log.get_records("call"))


LAYERS = {
    "padding on all sides": ((2, 13, 5, 7), (37, 13, 3, 3), {"padding": 1}),
    "steps that overlap": ((3, 35, 2, 5), (18, 35, 1, 1), {}),
    "groups, mirrored": (
        (1, 24, 6, 9),
        (40, 12, 2, 3),
        {"groups": 2, "padding": 2, "stride": 2, "dilation": 2, "padding_mode": "reflect"},
    ),
    "a volume": ((2, 12, 3, 2, 4), (24, 12, 2, 1, 3), {"padding": 1}),
    "fewer pixels than a tile": ((1, 12, 4), (17, 12, 2), {}),
}


@pytest.mark.subgroups
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("layer", LAYERS)
def test_layers(lavapipe, layer, channels_last):
    x, w, options = LAYERS[layer]
    x = np.moveaxis(normal(*x), 1, -1).copy() if channels_last else normal(*x)
    assert_conv(x, normal(*w), normal(w[0]), channels_last=channels_last, **options)


def test_a_repeated_pixel_adds_its_partial_sum_once(lavapipe, monkeypatch):
    monkeypatch.setattr(divide, "MAX_REDUCTION", 40)
    assert_conv(normal(1, 24, 1, 31), normal(20, 24, 1, 3), residual=normal(1, 20, 1, 29))


def test_values_that_are_dropped_spoil_nothing(lavapipe):
    """A tap in the padding reads x's first element, and the last step reads channel 16 again."""
    x, w = normal(1, 33, 6, 6), normal(20, 33, 3, 3)
    x[0, 0, 0, 0], x[0, 16, 5, 5] = np.nan, np.inf
    y, expected = vkconv.conv2d(x, w, padding=1).numpy(), reference.conv(x, w, padding=1)
    finite = np.isfinite(expected)
    assert np.array_equal(y[~finite], expected[~finite], equal_nan=True)
    assert_close(y[finite], expected[finite])
