"""Ordinary files are read with all their bits, and damaged ones are refused."""

import contextlib
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import pyvips
import tifffile
from PIL import Image

from tests.cli.support import DEEP, PIXELS, decoded, doubled
from vkconv.cli.files import FileError
from vkconv.cli.pictures import reading
from vkconv.cli.pictures.picture import as_floats

TWELVE = DEEP >> 4
BITS = PIXELS[..., :1] > 127


def read(data):
    """The first picture's bands from 0 to 1. The file's name tells nothing of its format."""
    Path("x.jpg").write_bytes(data)
    return as_floats(reading.pages(Path("x.jpg"))[0].load().with_alpha())


def tiff(samples, **options):
    tifffile.imwrite("x.tif", samples, **options)
    return Path("x.tif").read_bytes()


def text(samples):
    return " ".join(map(str, samples.ravel())).encode()


def twelve_bit_tiff():
    """tifffile does not write these, so the depth of a file of packed bytes is changed."""
    bits = np.unpackbits(TWELVE[..., :1].astype(">u2").view(np.uint8), axis=2)[..., 4:]
    tifffile.imwrite("x.tif", np.packbits(bits.reshape(6, -1), axis=1), metadata=None)
    with tifffile.TiffFile("x.tif", mode="r+") as file:
        file.pages[0].tags["ImageWidth"].overwrite(9)
        file.pages[0].tags["BitsPerSample"].overwrite(12)
    return Path("x.tif").read_bytes()


def tiff_with_a_bad_tag():
    data = tiff(DEEP, extratags=[(65000, "H", 1, 7)], byteorder="<")
    return data.replace(struct.pack("<2H", 65000, 3), struct.pack("<2H", 65000, 99))


PLANAR = {"photometric": "rgb", "planarconfig": "separate"}
PALETTE = np.arange(256, dtype=np.uint16) * np.uint16([[257], [100], [3]])
EXACT = {
    "16-bit PPM": (lambda: b"P6\n# 1 2\n9 6\n65535\n" + DEEP.astype(">u2").tobytes(), DEEP / 65535),
    "12-bit PPM": (lambda: b"P6 9 6 4095\n" + TWELVE.astype(">u2").tobytes(), TWELVE / 4095),
    "plain PPM": (lambda: b"P3\r\n9 6\r\n4095\r\n" + text(TWELVE), TWELVE / 4095),
    "PGM of 100": (
        lambda: b"P5 27 6 100 " + (PIXELS % 101).tobytes(),
        PIXELS.reshape(6, 27, 1) % 101 / 100,
    ),
    "PBM": (lambda: b"P4 9 6\n" + np.packbits(BITS, axis=1).tobytes(), ~BITS),
    "plain PBM": (lambda: b"P1 9 6\n" + text(np.uint8(BITS)).replace(b" ", b""), ~BITS),
    "PAM": (
        lambda: b"P7\nWIDTH 9\nHEIGHT 6\nDEPTH 2\nMAXVAL 255\nENDHDR\n" + PIXELS[..., :2].tobytes(),
        PIXELS[..., :2] / 255,
    ),
    "PFM": (lambda: b"PF\n9 6\n-1.0\n" + DEEP[::-1].astype("<f4").tobytes(), DEEP),
    "12-bit TIFF": (twelve_bit_tiff, TWELVE[..., :1] / 4095),
    "a bad private tag": (tiff_with_a_bad_tag, DEEP / 65535),
    "LZMA": (lambda: tiff(DEEP, compression="lzma"), DEEP / 65535),
    "LZW": (lambda: tiff(DEEP, compression="lzw", predictor=True), DEEP / 65535),
    "Zstandard": (
        lambda: tiff(DEEP, compression="zstd", bigtiff=True, byteorder=">"),
        DEEP / 65535,
    ),
    "tiled and planar": (
        lambda: tiff(np.moveaxis(DEEP, -1, 0), tile=(16, 16), **PLANAR),
        DEEP / 65535,
    ),
    "white is 0": (lambda: tiff(DEEP[..., 0], photometric="miniswhite"), 1 - DEEP[..., :1] / 65535),
    "1-bit TIFF": (lambda: tiff(BITS[..., 0], photometric="miniswhite"), ~BITS),
    "palette": (lambda: tiff(PIXELS[..., 0], colormap=PALETTE), PALETTE.T[PIXELS[..., 0]] / 65535),
    "premultiplied": (
        lambda: tiff(np.dstack([DEEP // 3, np.full((6, 9), 21845, "u2")]), extrasamples=[1]),
        np.dstack([DEEP // 3 / 21845, np.full((6, 9), 1 / 3)]),
    ),
    "16-bit JPEG 2000": (lambda: imagecodecs.jpeg2k_encode(DEEP), DEEP / 65535),
    "12-bit JPEG 2000": (
        lambda: imagecodecs.jpeg2k_encode(TWELVE, bitspersample=12),
        TWELVE / 4095,
    ),
    "12-bit AVIF": (lambda: imagecodecs.avif_encode(TWELVE, bitspersample=12), TWELVE / 4095),
    "10-bit grey AVIF": (
        lambda: imagecodecs.avif_encode(TWELVE[..., 0] >> 2, bitspersample=10),
        (TWELVE[..., :1] >> 2) / 1023,
    ),
}


@pytest.mark.parametrize("kind", EXACT)
def test_a_file_is_read_with_all_its_bits(kind):
    make, expected = EXACT[kind]
    np.testing.assert_allclose(read(make()), expected, 0, 1e-5)


@pytest.mark.parametrize("samples", [PIXELS, DEEP, PIXELS[..., :1], np.float32(DEEP)])
def test_jpeg_xl_is_read_and_says_what_it_leaves_out(samples):
    with pytest.warns(UserWarning, match="without its colour profile"):
        found = read(imagecodecs.jpegxl_encode(samples, lossless=True))
    assert np.array_equal(found, as_floats(samples))


def test_a_16_bit_ppm_keeps_its_levels(run):
    Path("x.ppm").write_bytes(EXACT["16-bit PPM"][0]())
    run("x.ppm")
    assert np.array_equal(decoded("out/x.png"), doubled(DEEP))


def lab_tiff(dtype, photometric):
    """sRGB's (200, 120, 60) under D50, by its definition."""
    scale = 256 ** (np.dtype(dtype).itemsize - 1)
    ab = np.array([28.27, 45.42]) + (128 if photometric == "icclab" else 0)
    lab = np.rint([0.5837 * np.iinfo(dtype).max, *ab * scale]).astype(int).astype(dtype)
    return tiff(np.tile(lab, (16, 16, 1)), photometric=photometric)


def by_pillow(mode, **options):
    Image.new("RGB", (16, 16), (200, 120, 60)).convert(mode).save("x.tif", **options)
    return Path("x.tif").read_bytes()


def subsampled_tiff():
    """Each block of 2×2 pixels has four lumas and one pair of chromas."""
    blocks = np.tile(np.uint8([137, 137, 137, 137, 84, 173]), 64)
    tifffile.imwrite(
        "x.tif", np.zeros((16, 16, 3), np.uint8), photometric="ycbcr", subsampling=(1, 1)
    )
    with tifffile.TiffFile("x.tif", mode="r+") as file:
        page = file.pages[0]
        page.tags["YCbCrSubSampling"].overwrite((2, 2))
        page.tags["StripByteCounts"].overwrite(blocks.size)
        file.filehandle.seek(page.dataoffsets[0])
        file.filehandle.write(blocks.tobytes())
    return Path("x.tif").read_bytes()


FLAT = np.full((16, 16, 3), (200, 120, 60), np.uint8)
COLOURED = {
    "Lab": lambda: lab_tiff(np.uint8, "cielab"),
    "16-bit Lab": lambda: lab_tiff(np.uint16, "cielab"),
    "ICC's Lab": lambda: lab_tiff(np.uint8, "icclab"),
    "Pillow's Lab": lambda: by_pillow("LAB"),
    "YCbCr": lambda: by_pillow("YCbCr"),
    "subsampled YCbCr": subsampled_tiff,
    "JPEG in TIFF": lambda: tiff(FLAT, compression="jpeg"),
    "CMYK": lambda: (
        pyvips.Image.new_from_array(FLAT, interpretation="srgb")
        .icc_transform("cmyk")
        .tiffsave_buffer(keep="none")
    ),
}


@pytest.mark.parametrize("kind", COLOURED)
def test_other_colour_spaces_become_srgb(kind):
    assert abs(read(COLOURED[kind]()) * 255 - FLAT).max() <= 3


def test_negative_a_and_b_of_lab():
    Image.new("RGB", (4, 4), (40, 160, 200)).convert("LAB").save("x.tif")
    assert abs(read(Path("x.tif").read_bytes()) * 255 - (40, 160, 200)).max() <= 4


def _cut_pages():
    data = tiff(np.zeros((5, 30, 30), np.uint8), compression="zlib")
    return data[: len(data) // 2]


@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"tile": (16, 16)}])
def test_a_tiff_that_is_cut_anywhere_is_refused_or_whole(options):
    stack = np.stack([DEEP, DEEP[::-1]])
    data = tiff(stack, rowsperstrip=2, **options)
    for end in range(8, len(data), 23):
        Path("x.tif").write_bytes(data[:end])
        with contextlib.suppress(FileError):
            assert np.array_equal([p.load().samples for p in reading.pages(Path("x.tif"))], stack)


def _cut_animation():
    first, *others = (Image.fromarray(PIXELS + n) for n in range(3))
    first.save("x.png", save_all=True, append_images=others)
    data = Path("x.png").read_bytes()
    return data[: data.rindex(b"fcTL") - 4]


REFUSED = {
    "pages cut off": (_cut_pages, ""),
    "pixels cut off": (lambda: tiff(DEEP)[:-20], ""),
    "frames cut off": (_cut_animation, ""),
    "PPM cut off": (lambda: b"P6 9 6 255\n" + PIXELS.tobytes()[:-1], ""),
    "two PGMs": (lambda: b"P5 2 1 255\nabP5 2 1 255\ncd", "several pictures"),
    "a small PGM after a large one": (
        lambda: b"P5 27 6 255\n" + PIXELS.tobytes() + b"P5 1 1 255\na",
        "several pictures",
    ),
    "12-bit JPEG XL": (lambda: imagecodecs.jpegxl_encode(TWELVE, bitspersample=12), "any depth"),
    "animated JPEG XL": (lambda: imagecodecs.jpegxl_encode(np.stack([PIXELS] * 2)), "frames"),
    "above the maximum": (lambda: b"P5 1 1 9\n\xff", "maximum of 9"),
    "complex": (lambda: tiff(np.ones((2, 2), np.complex64)), "complex"),
    "16-bit SGI": (
        lambda: struct.pack(">h2B4H", 474, 0, 2, 2, 1, 1, 1).ljust(514, b"\0"),
        "8 bits",
    ),
    "HEIC": (lambda: b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "no format that vkconv reads"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_file_that_cannot_be_read_whole_is_refused(kind):
    make, cause = REFUSED[kind]
    with pytest.raises(FileError, match=f"cannot be read as an image.*{cause}"):
        read(make())
