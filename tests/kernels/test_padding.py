"""padding="full", symmetric padding, and padding that is wider than the picture."""

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, assert_conv, normal
from vkconv import reference
from vkconv.measure import checks
from vkconv.reference import bounds

MODES = ["reflect", "symmetric", "circular"]


# From scipy.signal.correlate2d(x, w, "full", boundary), with "fill", "symm" and "wrap".
BY_SCIPY = {
    "zeros": [[-1, -2, 0, 0, 0], [997, 2095, 210, 21, 2], [3000, 5300, 530, 53, 5]],
    "symmetric": [
        [1121, 2110, 2209, 1220, 1121],
        [1119, 2107, 2206, 1218, 1119],
        [3352, 5330, 5528, 3550, 3352],
    ],
    "circular": [
        [3534, 5351, 3534, 5351, 3534],
        [1209, 2116, 1209, 2116, 1209],
        [3534, 5351, 3534, 5351, 3534],
    ],
}


@pytest.mark.parametrize("mode", BY_SCIPY)
def test_full_is_scipys(mode):
    x, w = [[[[1, 2], [3, 5]]]], [[[[1, 10, 100, 1000], [0, 0, 0, -1]]]]
    for convolve in (vkconv.conv2d, reference.conv):
        y = convolve(x, w, padding="full", padding_mode=mode)
        assert np.asarray(y)[0, 0].tolist() == BY_SCIPY[mode]


def test_full_with_a_stride_and_a_dilation():
    x, w = normal(13), normal(3)
    spread = np.zeros(7)
    spread[::3] = w
    y = vkconv.conv1d(x[None], w[None, None], stride=2, padding="full", dilation=3)
    assert_close(y.numpy()[0], np.correlate(x, spread, "full")[::2])


def test_the_gradients_of_full():
    x, w, dy = normal(1, 2, 9), normal(3, 2, 4), normal(1, 3, 6)
    dx, dw = reference.gradients(x, w, dy, stride=2, padding=3)
    assert_close(vkconv.grad.conv1d_input(x.shape, w, dy, 2, "full"), dx)
    assert_close(vkconv.grad.conv1d_weight(x, w.shape, dy, 2, "full"), dw)


@pytest.mark.kernels
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("groups", [1, 4])
def test_symmetric_with_each_algorithm(guarded, groups, channels_last):
    options = {"padding": ((5, 1), (0, 7)), "padding_mode": "symmetric", "groups": groups}
    options["channels_last"] = channels_last
    check = checks.Check("", (2, 4, 5, 7), (4, 4 // groups, 3, 3), options)
    found = checks.verdicts(guarded, check)
    assert len(found) >= 4
    assert all(verdict.passed for verdict in found.values()), found


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("image", "padding"),
    [((1,), 4), ((3, 6), ((7, 2), (1, 5))), ((2, 4, 3), ((1, 0), (4, 4), (0, 10)))],
)
def test_padding_wider_than_the_picture(guarded, mode, image, padding):
    last, options = len(image) == 2, {"padding": padding, "padding_mode": mode}
    x = normal(2, *image, 3) if last else normal(2, 3, *image)
    assert_conv(x, normal(2, 3, *[2] * len(image)), channels_last=last, **options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("height", [3, 40])
def test_compiled_and_tiled(mode, height):
    x, w = normal(1, 2, height, 6000 // height), normal(2, 2, 5, 7)
    options = {"padding": "full", "padding_mode": mode}
    expected = bounds.conv(x, w, dtype=np.float32, **options)
    for memory in (None, x.nbytes):
        function = vkconv.compile(lambda x: vkconv.conv2d(x, w, **options), memory=memory)
        assert expected.excess(function(x)) <= 1
        assert ("Tiled" in function.explain(x)) == (memory is not None)


def test_an_error_gives_the_shape_before_padding():
    with pytest.raises(ValueError, match=r"but x \(1, 2, 3\) has 2"):
        vkconv.conv1d(normal(1, 2, 3), normal(1, 4, 3), padding=9, padding_mode="reflect")
    with pytest.raises(ValueError, match="padding must be one of valid"):
        vkconv.conv_transpose1d(normal(1, 2, 3), normal(2, 1, 3), padding="full")
