"""Every frame and every page is kept."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import pyvips
import tifffile
from PIL import Image, ImageSequence

from tests.cli.support import DEEP, PIXELS, doubled, save_model
from vkconv.cli.files import FileError
from vkconv.cli.pictures import reading, writing
from vkconv.cli.pictures.picture import Metadata, Picture

FRAMES = [np.roll(PIXELS // 128 * 255, n, 1) for n in range(3)]
DURATIONS = [40, 250, 1000]


def animate(name, frames=FRAMES, **options):
    first, *others = map(Image.fromarray, frames)
    first.save(
        name, save_all=True, append_images=others, duration=DURATIONS[: len(frames)], **options
    )


def frames_of(name, mode="RGB"):
    with Image.open(name) as image:
        pairs = [
            (np.asarray(f.convert(mode)), f.info["duration"]) for f in ImageSequence.Iterator(image)
        ]
    return [frame for frame, _ in pairs], [duration for _, duration in pairs]


@pytest.mark.parametrize("target", ["png", "webp", "gif"])
@pytest.mark.parametrize("source", ["png", "webp", "gif"])
def test_an_animation_keeps_its_frames_timing_and_loops(run, source, target):
    # GIF counts the repeats, and the others count the plays.
    animate(f"x.{source}", loop=2 if source == "gif" else 3, lossless=True)
    run(f"x.{source}", *([] if target == "png" else ["--format", target]))
    frames, durations = frames_of(f"out/x.{target}")
    assert np.array_equal(frames, [*map(doubled, FRAMES)])
    assert durations == DURATIONS
    with Image.open(f"out/x.{target}") as result:
        assert result.info["loop"] == (2 if target == "gif" else 3)


@pytest.mark.parametrize(("options", "plays"), [({}, 1), ({"loop": 0}, 0)])
def test_a_gif_plays_once_or_forever(run, options, plays):
    animate("x.gif", **options)
    run("x.gif")
    with Image.open("out/x.png") as result:
        assert result.info["loop"] == plays


def test_an_animated_avif(run):
    animate("x.avif", quality=100, subsampling="4:4:4")
    run("x.avif")
    frames, durations = frames_of("out/x.png")
    assert abs(np.array(frames, int) - [*map(doubled, FRAMES)]).max() < 9
    assert durations == DURATIONS


@pytest.mark.parametrize("disposal", [0, 1, 2])
def test_frames_of_a_png_that_cover_a_part(disposal):
    frames = [np.dstack([PIXELS, PIXELS[..., :1]]) for _ in range(3)]
    frames[1][2:4, 3:5], frames[2][1:, 6:] = 9, 77
    animate("x.png", frames, disposal=[0, disposal, 0])
    assert np.array_equal([p.load().with_alpha() for p in reading.pages(Path("x.png"))], frames)


def test_frames_of_a_png_that_blend_and_follow_a_stand_in():
    frames = [np.full((2, 2, 4), c, np.uint8) for c in (7, (255, 0, 0, 255), (0, 0, 255, 51))]
    animate("x.png", frames, blend=1, default_image=True)
    shown = [page.load().with_alpha()[0, 0].tolist() for page in reading.pages(Path("x.png"))]
    assert shown == [[255, 0, 0, 255], [204, 0, 51, 255]]


def test_a_grey_png_with_one_frame_after_its_stand_in():
    frames = [np.full((2, 2, 2), c, np.uint8) for c in (7, (200, 100))]
    animate("x.png", frames, default_image=True)
    (page,) = reading.pages(Path("x.png"))
    assert np.array_equal(page.load().with_alpha(), frames[1])


def test_equal_frames_become_one_and_odd_timing_is_kept(run):
    metadata = Metadata(milliseconds=1000 / 30)
    frames = [Picture(FRAMES[n], None, metadata) for n in (0, 1, 1, 2)]
    writing.write(Path("x.png"), writing.PNG, frames)
    run("x.png")
    assert frames_of("out/x.png")[1] == pytest.approx([1000 / 30, 2000 / 30, 1000 / 30])


def test_an_animation_of_16_bits_is_refused(run):
    Path("x.png").write_bytes(imagecodecs.apng_encode(np.stack([DEEP, DEEP[::-1]])))
    assert "only with 8 bits" in run("x.png", code=1).err
    frames = [Picture(DEEP, None, Metadata(milliseconds=40))] * 2
    with pytest.raises(FileError, match="animation of 16 bits"):
        writing.write(Path("y.png"), writing.PNG, frames)


def test_transparency_that_only_a_later_frame_of_a_gif_has(run):
    frames = np.full((2, 4, 4, 4), 255, np.uint8)
    frames[1, :, :2] = 0
    strip = pyvips.Image.new_from_array(np.concatenate(frames), interpretation="srgb")
    strip.gifsave("x.gif", page_height=4)
    run("x.gif")
    assert [frame[0, 0, 3] for frame in frames_of("out/x.png", "RGBA")[0]] == [255, 0]


def test_pages_keep_their_own_sizes_and_types_and_a_thumbnail_is_no_page(run):
    pages = [PIXELS, DEEP[:4, :5, 0], np.float32(PIXELS[:3, :, 0]) - 9]
    with tifffile.TiffWriter("x.tif") as file:
        for page in pages:
            file.write(page, metadata=None)
        file.write(PIXELS[:2, :2], subfiletype=1, metadata=None)
    run("x.tif")
    with tifffile.TiffFile("out/x.tif") as file:
        for result, page in zip(file.pages, pages, strict=True):
            np.testing.assert_array_equal(result.asarray(), doubled(page), strict=True)
    assert "no one .npy holds" in run("x.tif", "--npy", code=1).err


def test_if_one_page_needs_floats_all_get_them(run):
    tifffile.imwrite("x.tif", stack := np.stack([PIXELS[..., 0] // 99, PIXELS[..., 0]]))
    save_model(lambda b: b.Mul("x", 30.0), channels=1)
    run("x.tif")
    np.testing.assert_allclose(tifffile.imread("out/x.tif"), stack / 255 * 30, 1e-6)


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [("x.gif", "y.jpg", "3 frames"), ("x.gif", "y.tif", "timing"), ("x.tif", "y.png", "3 pages")],
)
def test_a_format_that_cannot_hold_the_frames_is_refused(run, source, target, cause):
    animate(source)
    assert cause in run(source, "-o", target, code=1).err
    assert not Path(target).exists()


def test_frames_are_a_batch_in_an_array_and_each_gets_its_classes(run, cli):
    animate("x.gif")
    batch = np.moveaxis(FRAMES, -1, 1) / 255
    run("x.gif", "-o", "y.npy")
    assert np.array_equal(np.load("y.npy")[..., ::2, ::2], batch)
    np.save("w.npy", np.eye(3)[:1, :, None, None])
    cli("conv", "x.gif", "w.npy", "-o", "y.npy")
    assert np.array_equal(np.load("y.npy"), batch[:, :1])
    cli("conv", "x.gif", "w.npy", "-o", "y.png")
    frames, durations = frames_of("y.png", "L")
    assert np.array_equal(frames, batch[:, 0] * 255)
    assert durations == DURATIONS
    save_model(lambda b: b.ReduceMean("x", axes=[2, 3], keepdims=0))
    labels = [line.partition(":")[0] for line in run("x.gif").out.splitlines()]
    assert labels == [f"x.gif, frame {n}" for n in (1, 2, 3)]
