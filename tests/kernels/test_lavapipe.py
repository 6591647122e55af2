"""The convolution kernels that only lavapipe takes: panel.comp and strip.comp."""

from dataclasses import replace

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, assert_conv, normal
from vkconv import reference
from vkconv.kernels.matmul import divide
from vkconv.kernels.policy import POLICIES, Target

pytestmark = pytest.mark.kernels


@pytest.fixture(autouse=True)
def lavapipe(guarded):
    if guarded.info.architecture != "lavapipe":
        pytest.skip("only Mesa 26's lavapipe takes these kernels")


PANELS = {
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
@pytest.mark.parametrize("layer", PANELS)
def test_panels(debug_log, layer, channels_last):
    x, w, options = PANELS[layer]
    x = np.moveaxis(normal(*x), 1, -1).copy() if channels_last else normal(*x)
    assert_conv(x, normal(*w), normal(w[0]), channels_last=channels_last, **options)
    assert "runs on panel" in debug_log.text


def test_a_repeated_pixel_adds_its_partial_sum_once(debug_log, monkeypatch):
    monkeypatch.setattr(divide, "MAX_REDUCTION", 40)
    assert_conv(normal(1, 24, 1, 31), normal(20, 24, 1, 3), residual=normal(1, 20, 1, 29))
    assert "runs on panel" in debug_log.text


def test_a_part_with_fewer_channels_than_a_vector(open_device, debug_log, monkeypatch):
    target = Target(open_device(guarded=True, max_workgroups=(65535, 1, 65535)).info)
    monkeypatch.setitem(POLICIES, target.row, replace(target.policy, panel_tiles=((2, 6),)))
    k = 2 * target.lanes + 3
    assert_conv(normal(1, 12, 2, 3), normal(k, 12, 1, 1), normal(k), residual=normal(1, k, 2, 3))
    assert "runs on panel" in debug_log.text
    assert "'RAGGED_K': True" in debug_log.text


def test_values_that_are_dropped_spoil_nothing(debug_log):
    """A tap in the padding reads x's first element, and the last step reads channel 16 again."""
    x, w = normal(1, 33, 6, 6), normal(20, 33, 3, 3)
    x[0, 0, 0, 0], x[0, 16, 5, 5] = np.nan, np.inf
    y, expected = vkconv.conv2d(x, w, padding=1).numpy(), reference.conv(x, w, padding=1)
    finite = np.isfinite(expected)
    assert np.array_equal(y[~finite], expected[~finite], equal_nan=True)
    assert_close(y[finite], expected[finite])
    assert "runs on panel" in debug_log.text


STRIPS = {
    "a last vector that moves back": ((2, 4, 9, 19), (3, 3), {"padding": 1}),
    "several workgroups for a pixel": ((1, 3, 9, 261), (2, 5), {"padding": 2, "stride": 2}),
    "windows apart": ((1, 5, 14, 16), (2, 2), {"padding": 1, "stride": 3}),
    "inputs before the first": (
        (1, 4, 10, 17),
        (2, 3),
        {"padding": 2, "dilation": 2, "padding_mode": "circular"},
    ),
}


@pytest.mark.subgroups
@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("layer", STRIPS)
def test_strips(debug_log, layer, dtype):
    shape, taps, options = STRIPS[layer]
    x, groups = normal(*shape, dtype=dtype), shape[-1]
    w, bias = normal(groups, 1, *taps), normal(groups)
    assert_conv(x, w, bias, groups=groups, channels_last=True, **options)
    assert "runs on strip" in debug_log.text


def test_the_phases_of_a_transposed_strip(debug_log):
    x, w = normal(1, 17, 3, 9), normal(17, 1, 4, 3)
    options = {"stride": 2, "padding": 1, "groups": 17}
    y = vkconv.conv_transpose2d(np.moveaxis(x, 1, -1).copy(), w, channels_last=True, **options)
    assert_close(np.moveaxis(y.numpy(), -1, 1), reference.conv(x, w, transposed=True, **options))
    assert "runs on strip" in debug_log.text


# The channels of x, and the shape of the weights.
IN_BYTES = {
    "panel": (12, (35, 12, 1, 1)),
    "register": (3, (35, 3, 1, 1)),
    "strip": (35, (35, 1, 2, 2)),
    "depthwise": (5, (15, 1, 2, 2)),
}


def assert_in_bytes(stem):
    channels, shape = IN_BYTES[stem]
    x, w = np.round(4 * normal(1, channels, 2, 4)), np.round(4 * normal(*shape))
    weights, groups = vkconv.pack(w), channels // shape[1]

    @vkconv.compile
    def layer(x):
        return vkconv.conv2d(x, weights, groups=groups, channels_last=True).astype("int8")

    y = np.moveaxis(layer(np.moveaxis(x, 1, -1).copy()).numpy(), -1, 1)
    assert np.array_equal(y, reference.conv(x, w, groups=groups).astype(int).astype("int8"))


@pytest.mark.parametrize("stem", IN_BYTES)
def test_an_epilogue_stores_its_bytes_directly(debug_log, stem):
    assert_in_bytes(stem)
    assert f"building {stem}-bytes" in debug_log.text


def assert_chain_in_words():
    """The last step moves back, in each row."""
    x, levels = np.round(40 * normal(3, 140)), np.arange(420).astype("u1").reshape(3, 140)
    by_row = np.arange(3).astype("i1")[:, None]

    def levels_of(x, levels, by_row):
        return (x + levels + by_row).astype("int8")

    y = vkconv.compile(levels_of)(x, levels, by_row).numpy()
    assert np.array_equal(y, (x + levels + by_row).astype(int).astype("i1"))


def test_a_chain_stores_bytes_in_words(debug_log):
    assert_chain_in_words()
    assert "building chain-words" in debug_log.text
