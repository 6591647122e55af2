"""What says how to show a picture is kept."""

import io
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import png
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from tests.cli.support import DEEP, PIXELS, decoded, doubled, save_model

PICTURE = Image.fromarray(PIXELS)
CHROMATICITIES = (0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)


def info(name):
    with Image.open(name) as image:
        return image.info


def exif_of(name):
    with Image.open(name) as image:
        return image.getexif()


def png_with(picture=PICTURE, **chunks):
    extra = PngImagePlugin.PngInfo()
    for kind, content in chunks.items():
        extra.add(kind.encode(), content)
    picture.save("x.png", pnginfo=extra, dpi=(254, 254))


@pytest.mark.parametrize("target", ["y.png", "y.jpg", "y.tif", "y.webp"])
@pytest.mark.parametrize("source", ["x.png", "x.jpg", "x.tif", "x.bmp"])
def test_the_printed_size_is_kept(run, source, target):
    PICTURE.save(source, dpi=(300, 150))
    run(source, "-o", target)
    dpi = [exif_of(target)[tag] for tag in (282, 283)] if "webp" in target else info(target)["dpi"]
    assert [*map(float, dpi)] == pytest.approx([600, 300], abs=0.1)


def test_the_resolution_follows_turning_and_stretching(run):
    exif = Image.Exif()
    exif.update({274: 6, 282: 100, 283: 200, 296: 3})  # In centimetres.
    PICTURE.save("x.jpg", exif=exif)
    run("x.jpg", "--size", "9,12")
    assert info("out/x.png")["dpi"] == pytest.approx((200 * 2.54 * 4, 100 * 2.54 * 2), abs=0.1)


def test_no_resolution_is_made_up_and_a_pixels_shape_is_kept(run):
    exif = Image.Exif()
    exif[271] = "A maker"
    for name in ("x.png", "x.jpg", "x.tif"):
        PICTURE.save(name, exif=exif)
        run(name)
        assert not info("out/x.png").keys() & {"dpi", "aspect"}
    tifffile.imwrite("x.tif", PIXELS, resolution=(2, 1), resolutionunit="none")
    run("x.tif")
    x, y = info("out/x.png")["aspect"]
    assert x == 2 * y


def test_gamma_and_chromaticities_are_kept_in_a_png_and_become_a_profile_elsewhere(run):
    stored = struct.pack(">8I", *(round(1e5 * each) for each in CHROMATICITIES))
    png_with(gAMA=(100_000).to_bytes(4), cHRM=stored)
    run("x.png")
    assert (info("out/x.png")["gamma"], info("out/x.png")["chromaticity"]) == (1, CHROMATICITIES)
    for name in ("y.tif", "y.jpg", "y.webp"):
        run("x.png", "-o", name)
        profile = ImageCms.ImageCmsProfile(io.BytesIO(info(name)["icc_profile"]))
        assert profile.profile.chromaticity[1][:2] == pytest.approx((0.21, 0.71), abs=1e-3)
        shown = ImageCms.profileToProfile(
            Image.new("RGB", (1, 1), (55, 55, 55)), profile, ImageCms.createProfile("sRGB")
        )
        assert shown.getpixel((0, 0)) == pytest.approx((128,) * 3, abs=1)


@pytest.mark.parametrize("name", ["y.webp", "y.gif"])
def test_a_format_without_a_grey_profile_gets_srgb(run, name):
    png_with(Image.new("L", (4, 4), 55), gAMA=(100_000).to_bytes(4))
    run("x.png", "-o", name)
    assert abs(decoded(name)[..., :3].astype(int) - 128).max() <= 2


def test_the_colour_space_of_hdr_is_kept_or_refused(run):
    data = imagecodecs.avif_encode(np.uint16(PIXELS), bitspersample=10, primaries=9, transfer=16)
    Path("x.avif").write_bytes(data)
    run("x.avif", "-o", "y.png")
    run("y.png", "-o", "z.png")
    assert b"cICP\x09\x10\x00\x01" in Path("z.png").read_bytes()
    assert "cannot hold their colour space" in run("y.png", "-o", "z.tif", code=1).err


def test_a_mask_has_the_printed_size_and_no_colour_space(run):
    png_with(gAMA=(100_000).to_bytes(4))
    save_model(lambda b: b.ReduceMean("x", axes=[1]))
    run("x.png")
    assert info("out/x.png") == {"dpi": (254, 254)}


@pytest.mark.parametrize("target", ["y.png", "y.jpg", "y.webp", "y.tif"])
def test_a_photograph_keeps_its_colour_space_and_not_its_location(run, target):
    exif, tag = Image.Exif(), ExifTags.Base
    exif[tag.GPSInfo] = {1: "N"}
    exif[tag.ExifOffset] = {tag.ExifInteroperabilityOffset: {1: "R03"}}
    PICTURE.save("x.jpg", exif=exif)
    run("x.jpg", "-o", target)
    assert tag.GPSInfo not in exif_of(target)
    profile = ImageCms.ImageCmsProfile(io.BytesIO(info(target)["icc_profile"])).profile
    assert profile.green_colorant[1][:2] == pytest.approx((0.23, 0.70), abs=1e-2)  # Adobe RGB.


def test_the_profile_of_a_jpeg_2000(run):
    profile = imagecodecs.cms_profile("adobergb")
    data = imagecodecs.jpeg2k_encode(PIXELS)
    header, colours = data.index(b"jp2h") - 4, data.index(b"colr") - 4
    box = (11 + len(profile)).to_bytes(4) + b"colr\2\0\0" + profile
    length = (colours - header + len(box)).to_bytes(4)
    parts = data[:header], length, data[header + 4 : colours], box, data[colours + 15 :]
    Path("x.jp2").write_bytes(b"".join(parts))
    run("x.jp2")
    assert info("out/x.png")["icc_profile"] == profile


def test_a_png_of_16_bits_keeps_its_gamma_and_resolution(run):
    header, *pixels = png.Reader(bytes=imagecodecs.png_encode(DEEP)).chunks()
    described = [(b"gAMA", (100_000).to_bytes(4)), (b"pHYs", struct.pack(">II?", 5000, 5000, True))]
    with Path("x.png").open("wb") as file:
        png.write_chunks(file, [header, *described, *pixels])
    run("x.png")
    assert info("out/x.png") == {"gamma": 1, "dpi": (254, 254)}
    assert np.array_equal(decoded("out/x.png"), doubled(DEEP))


@pytest.mark.parametrize(
    "block",
    [b"nonsense", b"II*\0" + struct.pack("<I3HI4sI", 8, 1, 282, 2, 3, b"ab", 0)],
    ids=["no header", "text as the resolution"],
)
def test_damaged_exif_does_not_cost_the_picture(run, block):
    PICTURE.save("x.png", exif=b"Exif\0\0" + block)
    run("x.png")
    assert np.array_equal(decoded("out/x.png"), doubled(PIXELS))


@pytest.mark.parametrize("raster_type", [1, 2], ids=["area", "point"])
@pytest.mark.parametrize("by_matrix", [False, True])
def test_a_geotiff_covers_the_same_ground(run, by_matrix, raster_type):
    matrix = [30.0, 0, 0, 500, 0, -30, 0, 900, 0, 0, 0, 0, 0, 0, 0, 1]
    tie = [(33550, "d", 3, [30, 30, 0]), (33922, "d", 6, [1, 2, 0, 530, 840, 0])]
    tags = [(34264, "d", 16, matrix)] if by_matrix else tie
    tags += [(34735, "H", 8, [1, 1, 0, 1, 1025, 0, 1, raster_type]), (42113, "s", 0, "0")]
    tifffile.imwrite("x.tif", PIXELS, extratags=tags)

    def corners(name):
        with tifffile.TiffFile(name) as file:
            page = file.pages[0]
            assert page.tags.valueof(42113) == "0"
            edges = np.array([[0, 0], page.shape[1::-1]]) - (raster_type - 1) / 2
            if by_matrix:
                m = np.reshape(page.tags.valueof(34264), (4, 4))
                return edges @ m[:2, :2].T + m[:2, 3]
            scale, point = page.tags.valueof(33550), page.tags.valueof(33922)
            return (edges - point[:2]) * [scale[0], -scale[1]] + point[3:5]

    run("x.tif")
    np.testing.assert_allclose(corners("out/x.tif"), corners("x.tif"))
