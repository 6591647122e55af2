"""Sessions at "full" and "fast". test_half.py has "half"."""

import numpy as np
import pytest

import vkconv.onnx
from perf import networks
from tests.support.onnx_models import Stored, agrees, assert_agrees, integers, one_node, run_node
from tests.support.values import normal
from tests.support.vendors import GPUS
from tests.support.windows import ROWS, W, X, favour_winograd
from vkconv.compiler import placement
from vkconv.core.dtypes import hollow


def test_an_output_depends_on_its_own_window_alone(device, monkeypatch):
    favour_winograd(monkeypatch)
    for row in ROWS:
        row(lambda x, w: run_node("Conv", x, Stored(w), pads=[1] * 4)[0])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_fast_allows_winograd(device, monkeypatch, dtype):
    favour_winograd(monkeypatch)
    model, feed = one_node("Conv", normal(*X, dtype=dtype), Stored(normal(*W), dtype))
    session = assert_agrees(model, feed, precision="fast")
    assert "winograd" in session.explain(feed)
    session.set_providers([(vkconv.onnx.options.PROVIDER, {"precision": "full"})])
    assert "winograd" not in session.explain(feed)


@pytest.mark.parametrize("precision", ["fast", "half"])
def test_an_integer_convolution_is_exact_at_any_precision(device, monkeypatch, precision):
    favour_winograd(monkeypatch)
    x, w = integers(0, 256, *X, dtype="u1"), integers(0, 256, *W, dtype="u1")
    assert_agrees(*one_node("ConvInteger", x, Stored(w)), precision=precision)


def test_col2im_takes_a_nan_to_one_pixel():
    columns = normal(1, 18, 25)
    columns[0, 4, 12] = np.nan
    agrees("Col2Im", columns, Stored([15, 15]), Stored([3, 3]), strides=[3, 3], tolerance=0)


def test_col2im_adds_up_long_overlapping_frames():
    frames = np.ones((1, 4096, 41), np.float32)
    (y,) = run_node("Col2Im", frames, Stored([1, 45056]), Stored([1, 4096]), strides=[1, 1024])
    assert y.ravel()[::1024].tolist() == [1, 2, 3, *[4] * 38, 3, 2, 1]


def compact():
    """SRVGGNetCompact, which doubles a picture. The published one has 16 inner layers."""
    b, x, c = networks.Builder(), "x", 3
    for _ in range(5):
        x, c = b.PRelu(b.conv(x, c, 64), b.normal(64, 1, 1)), 64
    shuffled = b.DepthToSpace(b.conv(x, 64, 12), blocksize=2, mode="CRD")
    return b.model({"x": [1, 3, "H", "W"]}, b.Add(shuffled, b.Resize("x", "", [1.0, 1, 2, 2])))


@pytest.mark.parametrize("precision", ["full", "fast"])
@pytest.mark.parametrize(
    ("build", "image"), [(compact, (1080, 1920)), (lambda: networks.esrgan(64, 1), (256, 256))]
)
def test_an_upscaler_moves_little_more_than_its_layers_operands(
    open_device, monkeypatch, build, image, precision
):
    """Each step reads its operands and writes its result. A workspace is written and read."""
    open_device(**vars(GPUS["navi31"]))
    placed = []

    class PlacedError(Exception):
        pass

    def stop(self, plans):
        placed.extend(plans)
        raise PlacedError

    monkeypatch.setattr(placement.Placement, "_place", stop)
    monkeypatch.setattr(vkconv.Device, "free_memory", lambda self: 24 << 30)
    session = vkconv.onnx.InferenceSession(build(), precision=precision)
    with pytest.raises(PlacedError):
        session.explain({"x": hollow((1, 3, *image), np.dtype("f4"))})
    operands = {plan: sum(v.size * v.itemsize for v in plan.views.values()) for plan in placed}
    moved = sum(operands[plan] + 2 * sum(plan.schedule.workspaces.values()) for plan in placed)
    assert not [plan for plan in placed if "winograd" in plan.kernel]
    assert moved <= 1.3 * sum(operands[plan] for plan in placed if plan.problem)
