"""Results that are exact, although a GPU's reciprocal, square root and exponential are not."""

import numpy as np
import pytest

import vkconv
from tests.support.onnx_models import run_node
from vkconv.functional.elementwise import function

pytestmark = pytest.mark.kernels

TINY, HUGE = np.finfo("f4").tiny, np.finfo("f4").max
SIZES = [0, TINY, 2e-38, 1e-20, 0.1, 1 - 2**-24, 1, 2 - 2**-23, 3, 61, 1e38, 2e38, HUGE, np.inf]
EDGES = np.float32([*SIZES, *np.negative(SIZES), np.nan])
WHOLE = np.arange(1, 1001, dtype="f4")


@pytest.fixture(autouse=True, params=["own", "gpu"])
def _division(request, open_device):
    """A CPU driver takes its own division. When it poses as a GPU, it takes the corrected one."""
    if request.param == "gpu" and vkconv.device().info.kind != "cpu":
        pytest.skip("the device is a GPU already")
    open_device(guarded=True, **({"kind": "integrated"} if request.param == "gpu" else {}))


def any_floats(seed, count=4000):
    """Normal ones, of every size."""
    return np.random.default_rng(seed).integers(1 << 23, 255 << 23, count, "u4").view("f4")


def assert_same_bits(found, expected):
    """A device may flush a denormal to zero, or round it twice."""
    found, expected = np.asarray(found), np.asarray(expected, "f4")
    denormal = (expected != 0) & (np.abs(expected) < TINY)
    assert (np.abs(found[denormal]) <= TINY).all()
    np.testing.assert_array_equal(found[~denormal], expected[~denormal])
    signed = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[signed]), np.signbit(expected[signed]))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (WHOLE, WHOLE),
        (WHOLE * WHOLE[::-1], WHOLE),
        (EDGES.repeat(len(EDGES)), np.tile(EDGES, len(EDGES))),
        (any_floats(0), any_floats(1)),
    ],
    ids=["by itself", "whole", "edges", "any"],
)
def test_a_quotient_is_rounded_as_ieee_has_it(a, b):
    with np.errstate(all="ignore"):
        assert_same_bits(vkconv.asarray(a) / b, a / b)


def test_a_square_root_is_rounded_as_ieee_has_it():
    x = np.concatenate([WHOLE**2, EDGES, any_floats(2)])
    with np.errstate(all="ignore"):
        assert_same_bits(function("sqrt", x), np.sqrt(x))


def test_a_floor_of_a_quotient_finds_each_row():
    places, widths = WHOLE[:200], WHOLE[40:64, None]
    rows = vkconv.compile(lambda at: function("floor", at / widths))(places)
    assert np.array_equal(rows, places // widths)


def test_powers():
    assert np.array_equal(function("pow", WHOLE**2, 0.5), WHOLE)
    assert np.array_equal(function("pow", WHOLE, -1), 1 / WHOLE)
    edges = np.float32([-0.0, -np.inf, np.inf, -4, np.nan])
    assert_same_bits(function("pow", edges, 0.5), [0, np.inf, np.inf, np.nan, np.nan])


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("sigmoid", [0, -0.0, 30, np.inf, -np.inf], [0.5, 0.5, 1, 1, 0]),
        ("tanh", [0, 10, -10, np.inf, -np.inf], [0, 1, -1, 1, -1]),
        ("silu", [0, 30, 1e30], [0, 30, 1e30]),
        ("exp", [0, -0.0], [1, 1]),
        ("log", [1], [0]),
    ],
)
def test_functions_at_their_fixed_points(name, x, expected):
    assert_same_bits(function(name, np.float32(x)), expected)


@pytest.mark.parametrize("length", [1, 41, 61])
def test_rows_of_equal_values(length):
    x = WHOLE[:64, None].repeat(length, 1)
    assert np.array_equal(vkconv.mean(x, 1), WHOLE[:64])
    assert np.array_equal(vkconv.mean(x.T.copy(), 0), WHOLE[:64])
    assert np.array_equal(vkconv.sum(x, 1), x.sum(1))
    assert np.array_equal(vkconv.softmax(x, 1), np.ones_like(x) / length)
    assert np.array_equal(vkconv.rms_norm(x, eps=0), x * (1 / x))


@pytest.mark.parametrize("window", [3, 7, 11])
def test_an_average_pool_divides_its_sum(window):
    x = np.random.default_rng(window).integers(0, 256, (1, 8, 13, 12)).astype("f4")

    def sums(image):
        padded = np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)])
        return np.lib.stride_tricks.sliding_window_view(padded, (window, window), (2, 3)).sum(
            (4, 5)
        )

    assert np.array_equal(vkconv.avg_pool2d(x, window, 1, 1), sums(x) / window**2)
    inside = vkconv.avg_pool2d(x, window, 1, 1, count_include_pad=False)
    assert np.array_equal(inside, sums(x) / sums(np.ones_like(x)))


def test_an_adaptive_pool_keeps_a_flat_image():
    x = np.broadcast_to(WHOLE[:40, None, None], (40, 17, 11))
    assert np.array_equal(vkconv.adaptive_avg_pool2d(x, (3, 4)), x[:, :3, :4])


def test_a_divisor_after_a_convolution_stays_a_divisor():
    divisors = WHOLE[:64].reshape(64, 1, 1)
    scaled = vkconv.compile(lambda x: vkconv.conv2d(x, divisors[..., None]) / divisors)
    x = WHOLE[:16].reshape(1, 1, 4, 4)
    assert np.array_equal(scaled(x), x.repeat(64, 1))


def test_roi_align_takes_a_sample_for_each_pixel_of_a_bin():
    """A fourth sample, which the ceiling of 3.0000002 asks for, would fall between the pixels."""
    for bins in (7, 11, 41, 61):
        x = np.random.default_rng(bins).integers(0, 256, (1, 1, 1, 3 * bins)).astype("f4")
        region = np.float32([[0, 0, 3 * bins, 1]])
        (y,) = run_node("RoiAlign", x, region, np.int64([0]), output_width=bins)
        assert np.array_equal(y.ravel(), x.reshape(bins, 3).sum(1) / 3)


def test_quantization_rounds_its_ties_to_even():
    scales = WHOLE[:100]
    steps = np.arange(40, dtype="f4") + 0.5
    (y,) = run_node("QuantizeLinear", steps[:, None] * scales, scales, np.zeros(100, "u1"))
    assert np.array_equal(y, steps.round()[:, None].repeat(100, 1))
