"""Exact sums in views, and in compiled functions that are cut or tiled."""

import numpy as np
import pytest

import vkconv
from tests.kernels.test_exact import assert_sums, integers
from vkconv import reference
from vkconv.kernels.matmul import divide

pytestmark = [pytest.mark.kernels, pytest.mark.thorough, pytest.mark.slow]


@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.parametrize("start", [1, 4])
def test_slices_of_channels(guarded, start, groups):
    x, w = integers("i1", 1, 9, 24), integers("u1", 16, 16 // groups, 3)
    options = {"padding": 1, "groups": groups, "channels_last": True, "zero_points": (-7, 130)}
    own, wide = np.s_[..., start : start + 16], vkconv.zeros((1, 9, 21), "int32")
    vkconv.conv1d(vkconv.asarray(x)[own], w, dtype="int32", out=wide[own], **options)
    expected = np.zeros(wide.shape, "i4")
    expected[own] = reference.exact_conv(x[own], w, **options)
    assert_sums(wide, expected)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int32"])
def test_an_epilogue_after_a_cut_sum_and_on_outputs_that_no_tap_reaches(
    guarded, monkeypatch, dtype
):
    monkeypatch.setattr(divide, "MAX_REDUCTION", 16)
    x, w, bias = integers("u1", 1, 30, 4), integers("i1", 30, 12, 2), integers("i4", 12) >> 12
    options = {"stride": 3, "zero_points": (200, 1)}

    @vkconv.compile
    def layer(x):
        sums = vkconv.conv_transpose1d(x, w, bias, dtype="int32", **options)
        return vkconv.floor(sums.astype("float32") * 2.0**-14).astype(dtype)

    expected = reference.exact_conv(x, w, bias, transposed=True, **options) >> 14
    np.testing.assert_array_equal(layer(x), expected.astype(dtype), strict=True)


def test_tiles_pad_with_the_zero_point(device):
    x, w = integers("u1", 1, 4, 300, 300), integers("i1", 4, 4, 3, 3)

    def layer(x, zero):
        return vkconv.conv2d(x, w, padding=1, dtype="int32", zero_points=(zero, 3))

    tiled, zero = vkconv.compile(layer, memory=1 << 20), np.array(77, "u1")
    assert_sums(tiled(x, zero), reference.exact_conv(x, w, padding=1, zero_points=(77, 3)))
    assert "tiles" in tiled.explain(x, zero)
