"""`vkconv run` on pictures whose size is not the model's."""

import numpy as np
import onnx
import pytest
from PIL import Image

from perf import networks
from tests.support.onnx_models import theirs
from tests.support.values import assert_close
from vkconv.onnx import InferenceSession


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(cli):
    """It gives the picture as the model should see it, the result, and what was printed."""

    def run(model, height, width, *options):
        pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        Image.fromarray(pixels).save("x.png")
        onnx.save(model, "model.onnx")
        printed = cli("run", "model.onnx", "x.png", "-o", "y.npy", *options).out
        return np.float32(np.moveaxis(pixels, -1, 0)[None] / 255), np.load("y.npy"), printed

    return run


def upscaler(kind, height, width):
    """As an exporter writes it for one size."""
    b = networks.Builder()
    x = b.Relu(b.conv("x", 3, 12))
    if kind == "attends":
        x = b.Mul(x, b.Sigmoid(b.AveragePool(x, kernel_shape=[height, width])))
    if kind == "divides a sum by its area":
        x = b.Mul(x, b.Sigmoid(b.Div(b.ReduceSum(x, [2, 3]), float(height * width))))
    if kind.startswith("rolls"):
        at = -4 if kind == "rolls from the end" else width - 4
        x = b.Concat(b.Slice(x, [at], [2**62], [3]), b.Slice(x, [0], [at], [3]), axis=3)
    if kind.endswith("Gram matrix"):
        rows = b.Reshape(x, [1, 12, height * width])
        if "normalized" in kind:
            rows = b.Div(rows, b.ReduceL2(rows, axes=[2]))
        gram = b.Softmax(b.MatMul(rows, b.Transpose(rows, perm=[0, 2, 1])), axis=-1)
        x = b.Reshape(b.MatMul(gram, rows), b.Shape(x))
    if kind == "has a bias for each place":
        x = b.Add(x, np.zeros((height, width)))
    if kind == "resizes":
        y = b.conv(b.Resize(x, "", "", [1, 12, 2 * height, 2 * width], mode="linear"), 12, 3)
    else:
        blocks = b.Transpose(b.Reshape(x, [-1, 3, 2, 2, height, width]), perm=[0, 1, 4, 2, 5, 3])
        y = b.Reshape(blocks, [-1, 3, 2 * height, 2 * width])
    return b.model({"x": [1, 3, height, width]}, y)


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        ("shuffles", (45, 70)),
        ("shuffles", (16, 64)),
        ("resizes", (9, 50)),
        ("attends", (45, 50)),
        ("rolls from the end", (45, 50)),
        ("has a normalized Gram matrix", (45, 50)),
    ],
)
def test_an_upscaler_of_fixed_size_runs_exactly(run, kind, size):
    x, y, printed = run(upscaler(kind, 32, 32), *size)
    assert "exactly" in printed
    assert_close(y, theirs(upscaler(kind, *size)).run(None, {"x": x})[0], 1e-5)


@pytest.mark.parametrize("size", [(45, 70), (9, 33)])
def test_one_that_is_tied_to_its_size_runs_on_overlapping_tiles(run, size):
    x, y, printed = run(upscaler("has a bias for each place", 32, 32), *size)
    assert "overlapping tiles of 32×32" in printed
    (whole,) = theirs(upscaler("shuffles", *size)).run(None, {"x": x})
    assert y.shape == whole.shape
    assert_close(y[..., :-2, :], whole[..., :-2, :], 5e-3)  # A short picture's bottom is mirrored.


@pytest.mark.parametrize(
    "kind", ["divides a sum by its area", "rolls from the start", "has a Gram matrix"]
)
def test_a_size_that_may_hide_in_a_number_ties_it_too(run, kind):
    assert "overlapping tiles" in run(upscaler(kind, 32, 32), 45, 70)[2]


def test_size_stretches(run):
    assert run(upscaler("shuffles", 32, 32), 45, 70, "--size", "32")[1].shape == (1, 3, 64, 64)


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_denoiser_of_fixed_size_gets_the_whole_picture(run, is_tied):
    def denoiser(height, width):
        b = networks.Builder()
        y = b.conv("x", 3, 3)
        return b.model(
            {"x": [1, 3, height, width]}, b.Add(y, np.zeros((height, width))) if is_tied else y
        )

    x, y, _ = run(denoiser(32, 32), 60, 90)
    assert_close(y, theirs(denoiser(60, 90)).run(None, {"x": x})[0], 5e-3 if is_tied else 1e-5)


def test_a_mask_is_made_at_the_models_size_and_written_at_the_pictures(run, cli):
    b = networks.Builder()
    model = b.model({"x": [1, 3, 8, 8]}, b.ReduceMean("x", axes=[1]))
    assert run(model, 45, 70)[1].shape == (1, 1, 8, 8)
    Image.fromarray(np.uint8(np.arange(70) >= 35)[None].repeat(45, 0) * 255).save("x.png")
    cli("run", "model.onnx", "x.png")
    with Image.open("out/x.png") as mask, Image.open("x.png") as source:
        assert np.array_equal(np.asarray(mask) > 127, np.asarray(source) > 127)


def test_a_size_that_cannot_be_halved_is_padded_and_cropped(run):
    x, y, printed = run(networks.unet(), 23, 41)
    assert "padded to 44×24" in printed
    padded = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 3)], "reflect")
    assert_close(y, theirs(networks.unet()).run(None, {"x": padded})[0][..., :23, :41], 1e-4)


def test_a_network_that_asks_for_its_inputs_shape_is_padded_and_runs_once(run, monkeypatch):
    b = networks.Builder()
    x = b.conv("x", 3, 3)
    coarse = b.Resize(b.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), "", [1.0, 1, 2, 2])
    model = b.model({"x": [1, 3, "H", "W"]}, b.Resize(b.Add(x, coarse), "", "", b.Shape("x")))
    runs, real = [], InferenceSession.start
    monkeypatch.setattr(InferenceSession, "run", None)
    monkeypatch.setattr(InferenceSession, "start", lambda *call: runs.append(call) or real(*call))
    _, y, printed = run(model, 23, 41, "--skip-existing")
    assert "padded to 42×24" in printed
    assert (y.shape, len(runs)) == ((1, 3, 23, 41), 1)


def test_shapes_that_depend_on_what_is_computed_are_not_foreseen():
    b = networks.Builder()
    model = b.model({"x": [9]}, b.Cast(b.NonZero(b.Exp("x")), to=onnx.TensorProto.FLOAT))
    assert InferenceSession(model).foresee({"x": np.zeros(9, np.float32)}) is None


def test_a_network_that_would_drop_the_odd_row_is_padded_too(run):
    b = networks.Builder()
    pooled = b.MaxPool("x", kernel_shape=[2, 2], strides=[2, 2])
    model = b.model({"x": [1, 3, "H", "W"]}, b.Resize(pooled, "", [1.0, 1, 2, 2]))
    assert run(model, 23, 41)[1].shape == (1, 3, 23, 41)


def test_a_budget(run, device):
    model = upscaler("resizes", 32, 32)
    x, y, printed = run(model, 150, 131, "--memory", "0.5 MiB", "--profile")
    assert "Tiled" in printed
    assert device.stats().peak_bytes <= 2**19
    assert_close(y, theirs(upscaler("resizes", 150, 131)).run(None, {"x": x})[0], 1e-5)
