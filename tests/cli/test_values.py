"""A result keeps its values, its depth, its bands and its colour."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import tifffile
from PIL import Image

from perf.networks import Builder
from tests.cli.support import BANDS, DEEP, PIXELS, decoded, double, doubled, save_model

VALUES = 200 + PIXELS[..., 0].astype(int) * 3
TYPES = ["f2", "f4", ">f4", "f8", "i1", "i2", "i4", "u4", "i8"]


@pytest.mark.parametrize("dtype", TYPES)
def test_samples_that_are_no_levels_keep_their_values(run, dtype):
    values = (VALUES if dtype[-2] in "fu" else VALUES // 8 - 70).astype(dtype)
    tifffile.imwrite("x.tif", values)
    run("x.tif")
    assert np.array_equal(tifffile.imread("out/x.tif"), doubled(values))
    for name in ("y.png", "y.jpg", "y.webp", "y.gif"):
        assert f"values from {values.min():g} to" in run("x.tif", "-o", name, code=1).err
        assert not Path(name).exists()


def test_floats_of_0_to_1_stay_floats_unless_levels_are_asked_for(run):
    tifffile.imwrite("x.tif", values := np.float32(DEEP / 65535), photometric="rgb")
    run("x.tif")
    assert np.array_equal(tifffile.imread("out/x.tif"), doubled(values))
    run("x.tif", "-o", "y.png")
    assert np.array_equal(decoded("y.png"), doubled(DEEP))
    tifffile.imwrite("x.tif", values * 1e-6, photometric="rgb")
    assert "cannot hold values" in run("x.tif", "-o", "y.png", code=1).err


def test_a_value_that_the_model_cannot_take_is_refused(run):
    tifffile.imwrite("x.tif", np.full((4, 4), -1e300))
    assert "cannot hold these values" in run("x.tif", code=1).err


@pytest.mark.parametrize(("scale", "shift"), [(30, 2), (2, -1), (0.4, 1), (0.2, -0.1), (np.nan, 0)])
def test_results_outside_0_to_1_become_floats(run, scale, shift):
    save_model(lambda b: b.Add(b.Mul("x", float(scale)), float(shift)))
    Image.fromarray(PIXELS).save("x.png")
    run("x.png")
    np.testing.assert_allclose(tifffile.imread("out/x.tif"), PIXELS / 255 * scale + shift, 0, 1e-5)
    assert "skipped" in run("x.png", "--skip-existing").out
    assert "PNG cannot hold" in run("x.png", "-o", "y.png", code=1).err
    if np.isnan(scale):
        assert "cannot hold NaN" in run("x.png", "-o", "y.png", "--clip", code=1).err
    else:
        run("x.png", "-o", "y.png", "--clip")
        assert abs(decoded("y.png") - (PIXELS / 255 * scale + shift).clip(0, 1) * 255).max() < 0.51


def test_an_upscalers_overshoot_is_clipped_and_a_maps_peak_is_not(run):
    Image.fromarray(np.uint8(PIXELS > 127) * 255).save("x.png")
    save_model(lambda b: b.Resize("x", "", [1.0, 1, 4, 4], mode="cubic"))
    run("x.png", "--npy")
    result = np.moveaxis(np.load("out/x.npy")[0], 0, -1)
    assert result.max() > 1.2
    run("x.png")
    assert np.array_equal(decoded("out/x.png"), np.rint(result.clip(0, 1) * 255))
    save_model(lambda b: b.Mul(b.ReduceMin("x", axes=[1]), 1.2))
    run("x.png")
    assert tifffile.imread("out/x.tif").max() == np.float32(1.2)


@pytest.mark.parametrize(("scale", "name"), [(1, "x.png"), (100, "x.png"), (-1000, "x.tif")])
def test_integer_results_keep_their_values(run, scale, name):
    b = Builder()
    labels = b.Round(b.Mul(b.ReduceMax("x", axes=[1]), 255.0 * scale))
    model = b.model({"x": [1, 3, "H", "W"]}, b.Cast(labels, to=onnx.TensorProto.INT64))
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    onnx.save(model, "model.onnx")
    Image.fromarray(PIXELS).save("x.png")
    run("x.png")
    assert np.array_equal(decoded(f"out/{name}"), PIXELS.max(-1).astype(int) * scale)


@pytest.mark.parametrize(
    ("input_type", "pixels"),
    [("UINT8", PIXELS), ("UINT8", PIXELS // 128), ("INT32", VALUES.astype(np.int16) - 500)],
    ids=["bytes", "dark", "signed"],
)
def test_a_model_that_takes_integers_and_gives_them_as_floats(run, input_type, pixels):
    b = Builder()
    model = b.model({"x": [1, 3, "H", "W"]}, b.Cast("x", to=onnx.TensorProto.FLOAT))
    model.graph.input[0].type.tensor_type.elem_type = getattr(onnx.TensorProto, input_type)
    onnx.save(model, "model.onnx")
    tifffile.imwrite("x.tif", pixels)
    run("x.tif", "-o", "y.tif")
    assert np.array_equal(tifffile.imread("y.tif"), pixels)


@pytest.mark.parametrize("layout", ["contig", "separate"])
@pytest.mark.parametrize(("bands", "channels"), [(6, 6), (6, 3), (7, 3), (4, 3), (4, 4), (2, 1)])
def test_every_band_goes_through_the_model(run, bands, channels, layout):
    save_model(double, channels)
    stored = BANDS[..., :bands] if layout == "contig" else np.moveaxis(BANDS[..., :bands], -1, 0)
    tifffile.imwrite("x.tif", stored, photometric="minisblack", planarconfig=layout)
    run("x.tif", "--mean", ",".join(["0.5", "0.25"][n % 2] for n in range(channels)))
    with tifffile.TiffFile("out/x.tif") as result:
        assert np.array_equal(result.asarray(), doubled(BANDS[..., :bands]))
        assert not any(result.pages[0].extrasamples)
    assert f"cannot hold {bands} bands" in run("x.tif", "-o", "y.png", code=1).err


@pytest.mark.parametrize("size", [("H", "W"), (8, 8)])
def test_many_bands_may_come_last_in_the_model(run, size):
    b = Builder()
    onnx.save(b.model({"x": [1, *size, 7]}, b.Relu("x")), "model.onnx")
    tifffile.imwrite("x.tif", BANDS, photometric="minisblack", planarconfig="contig")
    run("x.tif")
    assert np.array_equal(tifffile.imread("out/x.tif"), BANDS)


def test_bands_that_a_model_cannot_take_are_refused(run, cli):
    tifffile.imwrite("x.tif", BANDS, photometric="minisblack", planarconfig="contig")
    save_model(lambda b: b.ReduceMean("x", axes=[1]))
    assert "has 7 bands, and the weights take 3" in run("x.tif", code=1).err
    np.save("w.npy", np.ones((1, 3, 1, 1)))
    assert "has 7 bands" in cli("conv", "x.tif", "w.npy", "-o", "y.npy", code=1).err
    np.save("w.npy", np.ones((1, 7, 1, 1)))
    cli("conv", "x.tif", "w.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy")[0, 0], BANDS.sum(-1) / 65535, 1e-6)


def test_a_grey_picture_takes_colour_from_a_colouriser_and_not_from_an_upscaler(run):
    Image.fromarray(grey := PIXELS[..., 0]).save("x.png")
    save_model(lambda b: b.Mul("x", np.reshape([1, 0.8, 0.6], (3, 1, 1))))
    run("x.png")
    assert abs(decoded("out/x.png") - grey[..., None] * [1, 0.8, 0.6]).max() < 0.51
    save_model(lambda b: b.Mul(double(b), np.reshape([1.005, 1, 0.99], (3, 1, 1))))
    run("x.png")
    assert abs(decoded("out/x.png").astype(int) - doubled(grey)).max() <= 1


def test_strong_ringing_and_false_colour_leave_black_and_white_text_a_grey_png(run):
    """Real-ESRGAN's compact model reaches -1.26 and 2.15 on noise, and tints text by 0.06."""
    ringing = np.multiply.outer([1.2, 0.8, 0.4], [[1, -1], [-1, 1]])
    save_model(lambda b: b.Add(double(b), np.tile(ringing, (1, 6, 9))))
    Image.fromarray(PIXELS[..., 0] > 127).save("x.png")
    run("x.png")
    assert decoded("out/x.png").shape == (12, 18)
    save_model(lambda b: b.Mul(double(b), 1.5))
    run("x.png")
    assert tifffile.imread("out/x.tif").max() == 1.5


def test_a_denoisers_speck_of_colour_leaves_a_grey_picture_grey(run):
    speck = np.zeros((3, 6, 9))
    speck[0, 2, 2] = 0.1
    save_model(lambda b: b.Add("x", speck))
    Image.fromarray(PIXELS[..., 0] // 2).save("x.png")
    run("x.png")
    assert decoded("out/x.png").shape == (6, 9)


def test_an_upscaler_of_one_channel_keeps_the_colour(run):
    save_model(double, channels=1)
    shades = PIXELS[..., :1] // 2 + np.uint8([100, 50, 0])
    Image.fromarray(shades).save("x.png")
    run("x.png")
    assert abs(decoded("out/x.png").astype(int) - doubled(shades)).max() <= 1


def test_feature_maps_with_nan_make_no_picture(cli):
    np.save("x.npy", np.float32([[[1, np.nan], [2, 3]]]))
    np.save("w.npy", np.ones((1, 1, 1, 1)))
    assert "cannot show NaN" in cli("conv", "x.npy", "w.npy", "-o", "y.png", code=1).err


def test_a_late_page_that_needs_floats_or_colour_gives_them_to_all(run):
    pages = np.uint8([PIXELS[..., 0] // 8, PIXELS[..., 0] // 8, PIXELS[..., 0]])
    tifffile.imwrite("x.tif", pages, photometric="minisblack")
    tint = np.reshape([30, 0, 0], (3, 1, 1))
    save_model(lambda b: b.Add("x", b.Mul(b.Relu(b.Sub("x", 0.5)), tint)))
    run("x.tif")
    grey = pages[..., None] / 255
    expected = grey + np.maximum(grey - 0.5, 0) * tint.ravel()
    np.testing.assert_allclose(tifffile.imread("out/x.tif"), expected, atol=1e-5)
