"""`vkconv run` on pictures as people have saved them."""

import struct
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
import pyvips
from PIL import Image, ImageCms

from perf.networks import Builder

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (6, 9, 3), np.uint8)
DEEP = RANDOM.integers(0, 65536, (6, 9, 3), np.uint16)
ALPHA = np.where(np.arange(9) < 4, 0, 255).astype(np.uint8) * np.ones((6, 1), np.uint8)


def doubled(array):
    return array.repeat(2, 0).repeat(2, 1)


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = Builder()
    copied = b.Conv("x", np.eye(3).reshape(3, 3, 1, 1))
    onnx.save(b.model({"x": [1, 3, "H", "W"]}, b.Resize(copied, "", [1.0, 1, 2, 2])), "double.onnx")


@pytest.fixture
def enlarged(cli):
    def run(name, output="y.png"):
        cli("run", "double.onnx", name, "-o", output)
        with Image.open(output) as image:
            image.load()
            return image

    return run


def _palette(path):
    image = Image.fromarray((ALPHA > 0).astype(np.uint8))
    image.putpalette([9, 9, 9, 200, 100, 50])
    image.save(path, transparency=0)


def _keyed(mode):
    pixels = np.dstack([ALPHA] * 3)
    key = 0 if mode == "L" else (0, 0, 0)
    return lambda path: Image.fromarray(pixels).convert(mode).save(path, transparency=key)


RGBA = Image.fromarray(np.dstack([PIXELS, ALPHA]))
TRANSPARENT = {
    "palette.png": (_palette, "RGBA"),
    "palette.gif": (_palette, "RGBA"),
    "keyed colour.png": (_keyed("RGB"), "RGBA"),
    "keyed grey.png": (_keyed("L"), "LA"),
    "grey.png": (RGBA.convert("LA").save, "LA"),
    "UPPER[1].PNG": (RGBA.save, "RGBA"),
    "a.webp": (lambda path: RGBA.save(path, lossless=True), "RGBA"),
    "a.tiff": (RGBA.save, "RGBA"),
    "a.tga": (RGBA.save, "RGBA"),
}


@pytest.mark.parametrize("name", TRANSPARENT)
def test_transparency_is_kept(enlarged, name):
    save, mode = TRANSPARENT[name]
    save(name)
    result = enlarged(name)
    assert result.mode == mode
    with Image.open(name) as source:
        expected = doubled(np.asarray(source.convert("RGBA").convert(mode)))
    assert np.array_equal(np.asarray(result)[:, 8:, :-1], expected[:, 8:, :-1])
    alpha = np.asarray(result)[..., -1].astype(int)
    assert np.array_equal(alpha > 127, doubled(ALPHA) > 127)
    assert not alpha[:, :5].any()
    assert (abs(alpha[:, 7] + alpha[:, 8] - 255) <= 1).all()  # The edge has not moved.


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(("channels", "space"), [(1, "grey16"), (3, "rgb16")])
def test_16_bits_are_kept(cli, suffix, channels, space):
    source = pyvips.Image.new_from_array(DEEP[..., :channels], interpretation=space)
    source.write_to_file("x" + suffix)
    cli("run", "double.onnx", "x" + suffix, "-o", "y" + suffix)
    result = pyvips.Image.new_from_buffer(Path("y" + suffix).read_bytes(), "")
    assert np.array_equal(result.numpy(), doubled(source.numpy()))


@pytest.mark.parametrize(
    ("name", "mode"),
    [("x.png", "L"), ("x.png", "1"), ("x.pgm", "L"), ("x.bmp", "P"), ("x.ppm", "RGB")],
)
def test_a_plain_picture_stays_grey_or_coloured(enlarged, name, mode):
    (source := Image.fromarray(PIXELS).convert(mode)).save(name)
    expected = source.convert("L" if mode in "1L" else "RGB")
    assert np.array_equal(enlarged(name), doubled(np.asarray(expected)))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_comes_out_upright(enlarged, orientation, suffix):
    blocks = PIXELS[:2, :3].repeat(16, 0).repeat(16, 1)
    turned = [blocks, blocks.swapaxes(0, 1)][orientation > 4]
    stored = np.flip(turned, [(), 1, (0, 1), 0, (), 0, (0, 1), 1][orientation - 1])
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save("x" + suffix, exif=exif, lossless=True)
    result = enlarged("x" + suffix)
    assert result.getexif().get(0x0112, 1) == 1
    assert abs(np.asarray(result, int)[16::32, 16::32] - PIXELS[:2, :3]).max() < 12


@pytest.mark.parametrize(
    ("output", "format"),
    [("y.png", "PNG"), ("y.JPEG", "JPEG"), ("y.webp", "WEBP"), ("y.tif", "TIFF")],
)
def test_the_profile_is_kept_in_each_format(enlarged, output, format):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(PIXELS).save("x.png", icc_profile=profile)
    result = enlarged("x.png", output)
    assert (result.format, result.info["icc_profile"]) == (format, profile)
    assert abs(np.asarray(result, int) - doubled(PIXELS)).max() <= 25 * (format == "JPEG")


def test_cmyk_goes_through_its_profile(enlarged):
    colour = (200, 120, 60)
    flat = pyvips.Image.new_from_array(
        np.full((16, 16, 3), colour, np.uint8), interpretation="srgb"
    )
    flat.icc_transform("cmyk").write_to_file("x.jpg", Q=100)
    with Image.open("x.jpg") as source:
        assert source.mode == "CMYK"
        assert abs(np.asarray(source.convert("RGB"), int) - colour).max() > 10
    result = enlarged("x.jpg")
    assert result.mode == "RGB"
    assert abs(np.asarray(result, int) - colour).max() <= 3


def test_what_a_format_cannot_hold_is_said(cli):
    pixels = np.dstack([DEEP, ALPHA.astype(np.uint16) * 257])
    pyvips.Image.new_from_array(pixels, interpretation="rgb16").write_to_file("x.png")
    printed = cli("run", "double.onnx", "x.png", "--format", "JPEG").err
    assert all(words in printed for words in ("no transparency", "no 16 bits"))
    with Image.open("out/x.jpg") as result:
        assert np.asarray(result)[:, :4].min() > 240
    Image.new("L", (9000, 2)).save("wide.png")
    assert (
        "WebP ends at 16,383" in cli("run", "double.onnx", "wide.png", "-o", "y.webp", code=1).err
    )


def _claiming(width, height):
    Image.fromarray(PIXELS).save("x.png")
    data = bytearray(Path("x.png").read_bytes())
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("x.png").write_bytes(data)


def test_an_absurd_size_and_a_cut_file_are_refused(cli):
    _claiming(100_000, 100_000)
    assert "claims 100000×100000 pixels" in cli("run", "double.onnx", "x.png", code=1).err
    _claiming(30_000, 8_000)  # A panorama's size is not what is wrong.
    assert "cannot be read as an image" in cli("run", "double.onnx", "x.png", code=1).err
    Image.fromarray(PIXELS.repeat(20, 0).repeat(20, 1)).save("x.jpg")
    Path("x.jpg").write_bytes(Path("x.jpg").read_bytes()[:-900])
    assert "cannot be read as an image" in cli("run", "double.onnx", "x.jpg", code=1).err
    assert not Path("out").exists()
