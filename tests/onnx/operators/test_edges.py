"""Unusual windows, sizes and types that onnxruntime runs."""

import numpy as np
import pytest

import vkconv.onnx as ort
from tests.support.onnx_models import Stored, agrees, integers, one_node, run_node, theirs
from tests.support.values import normal

X = normal(1, 2, 5, 7)
POOLS = pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize"}


@POOLS
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(("taps", "stride"), [(3, 3), (4, 3), (3, 2), (3, 1), (6, 3)])
def test_a_window_that_exceeds_its_input(op, taps, stride, ceil_mode):
    window = {"kernel_shape": [taps, 3], "strides": [stride, 3], "ceil_mode": ceil_mode}
    agrees(op, normal(1, 2, 2, 7), **window)


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize("counts", [0, 1])
def test_the_divisor_of_a_window_that_exceeds_its_input(opset, counts):
    window = {"kernel_shape": [8, 3], "strides": [3, 3], "pads": [1, 1, 0, 1]}
    agrees("AveragePool", X, count_include_pad=counts, opset=opset, **window)


def test_the_indices_of_a_window_that_exceeds_its_input():
    agrees("MaxPool", X, kernel_shape=[6, 2], strides=[2, 2], outputs=2)


def test_a_window_that_onnxruntime_refuses_too():
    with pytest.raises(ort.Fail, match="the window is larger"):
        run_node("MaxPool", X, kernel_shape=[7, 1])


@POOLS
@pytest.mark.parametrize("auto_pad", ["VALID", "SAME_UPPER"])
def test_auto_pad_overrides_a_pools_pads(op, auto_pad):
    agrees(op, X, kernel_shape=[3, 2], auto_pad=auto_pad, pads=[1, 1, 1, 1])


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_with_a_window_shorter_than_its_stride(auto_pad):
    x, w, options = normal(1, 2, 8, 12), Stored(normal(2, 2, 2, 1)), {"auto_pad": auto_pad}
    agrees("AveragePool", x, kernel_shape=[2, 1], strides=[4, 6], **options)
    agrees("Conv", x, w, strides=[4, 6], **options)
    agrees("ConvTranspose", X, w, strides=[4, 2], output_padding=[1, 0], **options)


def test_a_global_pool_of_a_long_signal():
    agrees("GlobalLpPool", normal(1, 2, 20000))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_aligned_corners_with_scales_that_give_fractional_sizes(mode):
    scales = Stored([1, 1, 0.7, 1.5], "f4")
    agrees("Resize", X, None, scales, mode=mode, coordinate_transformation_mode="align_corners")


def test_a_crop_without_a_region_or_with_one_for_all_axes():
    agrees("Resize", X, None, None, Stored([1, 2, 6, 9]), mode="linear", **CROP)
    roi = Stored([0, 0, 0.2, 0.1, 1, 1, 0.8, 0.7], "f4")
    agrees("Resize", X, roi, None, Stored([8, 9]), axes=[2, 3], mode="linear", **CROP)


def test_cubic_in_opset_10():
    agrees("Resize", X, Stored([1, 1, 0.6, 1.5], "f4"), mode="cubic", opset=10)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_a_linear_resize_of_integers_cuts_off(dtype):
    x = integers(-100, 100, 1, 2, 5, 7, dtype=dtype)
    agrees("Resize", x, None, None, Stored([1, 2, 10, 28]), mode="linear")
    (flat,) = run_node("Resize", x * 0 + 117, None, None, Stored([1, 2, 8, 9]), mode="linear")
    assert (flat == 117).all()


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_an_antialiased_resize_of_a_picture_rounds_after_each_axis(mode):
    x = 255 * integers(0, 2, 1, 3, 19, 23, dtype="uint8")
    model, feed = one_node("Resize", x, None, None, Stored([1, 3, 12, 31]), mode=mode, antialias=1)
    (ours,), (expected,) = (
        ort.InferenceSession(model).run(None, feed),
        theirs(model).run(None, feed),
    )
    differences = abs(ours.astype(int) - expected)
    assert differences.max() <= 1  # At ties.
    assert differences.mean() < 0.03


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("size", [(2, 1, 1, 4), (2, 1, 3, 1, 2)])
def test_an_affine_grid_with_an_axis_of_one(size, align):
    rank = len(size) - 2
    agrees("AffineGrid", normal(2, rank, rank + 1), Stored(size), align_corners=align)


def test_float64_keeps_its_digits():
    x = np.random.default_rng(0).standard_normal((1, 2, 6, 1))
    agrees("Pad", x, Stored([0, 0, 1, -1, 0, 0, 2, 1]), Stored(0.1), tolerance=0)
    agrees("Pad", x, Stored([0, 0, 1, 0, 0, 0, 2, 0]), mode="reflect", tolerance=0)
    agrees("MaxPool", x, kernel_shape=[3, 1], pads=[1, 0, 1, 0], tolerance=0)
    agrees("ScatterElements", x[0, 0], [[1]], [[0.1]], reduction="add", tolerance=0)
    agrees("Trilu", x[..., 0], tolerance=0)
    agrees("DFT", x, tolerance=1e-12)


def test_a_range_of_large_integers():
    agrees("Range", Stored(0), Stored(2**60 + 1), Stored(2**59))


def test_squeeze_may_name_an_axis_twice():
    agrees("Squeeze", X, Stored([0, 0]))


def test_squeeze_may_name_an_axis_from_both_ends():
    agrees("Squeeze", normal(1, 3, 1), Stored([-1, 2]))
