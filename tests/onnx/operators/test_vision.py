"""Resizing, sampling and detection."""

import numpy as np
import pytest

import vkconv.onnx as ort
from tests.support.onnx_models import (
    Stored,
    agrees,
    assert_agrees,
    one_node,
    run_node,
    theirs,
)
from tests.support.values import assert_close, normal
from vkconv import DeviceInfo
from vkconv.core.dtypes import FLOAT32
from vkconv.core.view import View
from vkconv.functional.sampling import roi_align
from vkconv.ir.sample import Sample
from vkconv.kernels.lower import lower
from vkconv.kernels.policy import Target

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("guarded")]

X = normal(2, 11, 9, 13)


@pytest.mark.parametrize("sizes", [(4, 5), (20, 31)])
@pytest.mark.parametrize(
    "modes",
    [
        {"mode": "cubic"},
        {"mode": "cubic", "coordinate_transformation_mode": "align_corners", "exclude_outside": 1},
        {"mode": "cubic", "antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1},
        {"mode": "linear", "antialias": 1},
    ],
)
def test_resize(modes, sizes):
    agrees("Resize", X, None, None, Stored([2, 11, *sizes]), **modes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_crop_that_sticks_out(mode):
    roi, options = Stored([0, 0, -0.23, 0.1, 1, 1, 0.8, 1.31], "f4"), {"extrapolation_value": 7.0}
    options["coordinate_transformation_mode"] = "tf_crop_and_resize"
    agrees("Resize", X, roi, None, Stored([2, 11, 6, 8]), mode=mode, **options)


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding, align):
    agrees(
        "GridSample",
        X,
        normal(2, 7, 21, 2),
        mode=mode,
        padding_mode=padding,
        align_corners=align,
        tolerance=1e-4,
    )


@pytest.mark.parametrize(("budget", "dispatches"), [(1e12, 1), (1, 4)])
def test_grid_sample_takes_many_images_at_once(guarded, monkeypatch, budget, dispatches):
    monkeypatch.setattr(DeviceInfo, "work_budget", budget)
    x, grid = normal(40, 1, 4, 5), normal(40, 3, 4, 2)
    agrees("GridSample", x, grid)
    views = {"x": x.shape, "points": grid.shape, "y": (40, 1, 3, 4)}
    views = {role: View.dense(shape, FLOAT32) for role, shape in views.items()}
    lowered = lower(Sample("linear", "zeros"), views, Target(guarded.info))
    assert len(lowered.schedule.dispatches) == dispatches


def test_grid_sample_of_a_volume_and_in_float16():
    agrees("GridSample", normal(1, 3, 4, 5, 6), normal(1, 2, 3, 9, 3) / 2)
    halves = X.astype("f2"), normal(2, 3, 3, 2).astype("f2")
    assert_close(
        run_node("GridSample", *halves)[0],
        run_node("GridSample", *map(np.float32, halves))[0],
        2e-3,
    )


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(mode, samples, opset):
    rois = np.float32([[0, 0, 25, 17], [3.3, 2.1, 4, 9.5], [-8, -4, 40, 30], [20, 10, 27, 12]])
    options = {"output_height": 3, "output_width": 4, "spatial_scale": 0.5, "mode": mode}
    agrees("RoiAlign", X, rois, [1, 0, 0, 1], sampling_ratio=samples, opset=opset, **options)


def test_a_region_that_would_take_too_many_samples_or_names_no_image():
    with pytest.raises(ort.InvalidArgument, match="a side of a bin must be from 0 to 128"):
        run_node("RoiAlign", X, np.float32([[0, 0, 1e9, 5]]), [0])
    with pytest.raises(ort.InvalidArgument, match="a batch index must be from 0 to 1, got 2"):
        run_node("RoiAlign", X, np.float32([[0, 0, 5, 5]]), [2])


def test_deform_conv():
    inputs = (
        normal(2, 4, 9, 13),
        Stored(normal(6, 2, 3, 2)),
        2 * normal(2, 24, 5, 12),
        normal(6),
        normal(2, 12, 5, 12),
    )
    window = {"strides": [2, 1], "pads": [1, 0, 1, 1], "dilations": [1, 2]}
    agrees("DeformConv", *inputs, group=2, offset_group=2, **window)


def test_col2im():
    window = {"strides": [2, 3], "pads": [1, 0, 1, 1], "dilations": [1, 2]}
    agrees("Col2Im", normal(2, 18, 20), Stored([10, 13]), Stored([3, 2]), **window)


@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_gives_the_first_of_equal_places(order):
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 1, 1, 0], "dilations": [1, 2]}
    agrees("MaxPool", np.round(X), outputs=2, ceil_mode=1, storage_order=order, **window)


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(centred):
    boxes, scores = abs(normal(2, 300, 4)), np.round(normal(2, 3, 300), 1)
    limits = Stored([40]), Stored([0.3], "f4"), Stored([0.5], "f4")
    agrees("NonMaxSuppression", boxes, scores, *limits, center_point_box=centred)


def test_weight_standardization_as_a_batch_norm_in_training_mode():
    x, ones = normal(1, 6, 27), np.ones(6, "f4")
    given = map(Stored, (ones * 2, normal(6), ones * 0, ones))
    model, feed = one_node("BatchNormalization", x, *given, outputs=3, training_mode=1)
    del model.graph.output[1:]
    assert_agrees(model, feed)


def test_the_public_roi_align_takes_torchvisions_boxes():
    boxes = np.float32([[1, 0, 0, 25, 17], [0, 3.3, 2.1, 4, 9.5]])
    options = {"output_height": 3, "output_width": 4, "spatial_scale": 0.5}
    model, feed = one_node("RoiAlign", X, boxes[:, 1:], [1, 0], **options)
    assert_close(roi_align(X, boxes, (3, 4), 0.5, aligned=True), theirs(model).run(None, feed)[0])
