"""`vkconv run` on clips."""

import gc
import re
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
from PIL import Image

from perf.networks import Builder
from tests.cli.clips import TIMES, codes, contents, noise, save_clip
from tests.cli.support import PIXELS, double, doubled, save_model
from vkconv.cli.clips.writing import ClipWriter

HDR_TAGS = {"colorspace": 9, "color_primaries": 9, "color_trc": 16, "color_range": 1}
KINDS = {
    "dvd.mkv": {"sound": "ac3", "subtitles": "subrip", "sample_aspect_ratio": Fraction(32, 27)},
    "full range.mp4": {"sound": "aac", "colorspace": 1, "color_range": 2},
    "screen.webm": {"codec": "libvpx-vp9", "sound": "libopus", "size": (31, 47)},
    "phone.mov": {"codec": "libx265", "pixels": "yuv420p10le", "sound": "aac", "rotation": 90}
    | HDR_TAGS,
}


def assert_doubled(source, result):
    for old, new in zip(source.frames, result.frames, strict=True):
        for before, after in zip(codes(old), codes(new), strict=True):
            assert np.array_equal(doubled(before)[: len(after), : after.shape[1]], after)


def files_in(folder):
    return sorted(path.name for path in Path(folder).glob("*"))


@pytest.mark.parametrize("name", KINDS)
def test_repeated_pixels_come_out_with_all_else_that_the_clip_has(run, name):
    save_clip(name, **KINDS[name])
    assert not run(name, "--quality", "0").err
    source, result = contents(name), contents(f"out/{name}")
    assert len(source.times) == len(TIMES)
    assert source.packets
    assert result[1:] == source[1:]
    assert_doubled(source, result)


@pytest.mark.parametrize("name", ["dvd.mkv", "screen.webm", "phone.mov"])
def test_the_default_quality_keeps_moving_bars_and_ramps_within_2_levels(run, name):
    """The rate is even, since x264 spends fewer bits on a frame that is shown very briefly."""
    kind = {**KINDS[name], "size": (32, 64), "times": range(0, 400, 40)}
    pixels = kind.get("pixels", "yuv420p")
    unit = 1 if pixels == "yuv420p" else 4

    def bars(number):
        frame = noise(pixels, (32, 64), 0)
        for plane in codes(frame):
            height, width = plane.shape
            plane[:] = np.roll(plane[0, :8].repeat(width // 8), number)
            plane[height // 2 :] = unit * (60 + 3 * number + np.arange(width))
        return frame

    save_clip(name, make=bars, **kind)
    run(name)
    for old, new in zip(contents(name).frames, contents(f"out/{name}").frames, strict=True):
        for before, after in zip(codes(old), codes(new), strict=True):
            errors = abs(after.astype(int) - doubled(before))
            assert errors.reshape(-1, 8, after.shape[1] // 8, 8).mean((1, 3)).max() <= 2 * unit


@pytest.mark.parametrize("start", [0, -7200], ids=["primed", "trimmed"])
def test_sound_from_before_the_start_delays_nothing_in_matroska(run, start):
    save_clip("x.mp4", times=(0, 40), sound="aac", sound_start=start)
    run("x.mp4", "-o", "y.mkv")
    source, result = contents("x.mp4"), contents("y.mkv")
    assert result.times == source.times
    assert -0.13 < result.packets[0][1] < 0
    for old, new in zip(source.packets[::-1], result.packets[::-1], strict=False):
        assert new == ("audio", pytest.approx(old[1], abs=1e-3), old[2])


def test_frames_that_the_encoder_reorders_keep_their_times(run):
    save_clip("x.mp4", make=lambda number: noise("yuv420p", (32, 64), 0))
    run("x.mp4")
    source, result = contents("x.mp4"), contents("out/x.mp4")
    assert av.video.frame.PictureType.B in [frame.pict_type for frame in result.frames]
    assert result.times == source.times == [Fraction(time, 1000) for time in TIMES]


@pytest.mark.parametrize("count", [1, 2])
def test_a_clip_that_is_shorter_than_the_encoders_delay(run, count):
    save_clip("x.mkv", "libx265", times=TIMES[:count])
    run("x.mkv", "-o", "y.mp4")
    assert contents("y.mp4").times == contents("x.mkv").times


@pytest.mark.parametrize(
    "pixels",
    [
        "yuv422p",
        "gray16le",
        *(
            pytest.param(each, marks=[pytest.mark.slow, pytest.mark.thorough])
            for each in ("yuv411p", "yuv440p", "yuv410p", "yuv444p12le", "gbrp10le", "gray")
        ),
    ],
)
def test_other_planes_are_kept(run, pixels):
    save_clip("x.mkv", "ffv1", pixels, times=TIMES[:1])
    run("x.mkv")
    assert contents("out/x.mkv").about["pixels"] == pixels
    assert_doubled(contents("x.mkv"), contents("out/x.mkv"))


def test_packed_rgb_keeps_its_transparency_or_is_refused(run):
    rgba = np.dstack([PIXELS, np.full((6, 9), 100, np.uint8)])
    frame = av.VideoFrame.from_ndarray(rgba, "rgba")
    save_clip("x.mov", "png", "rgba", (6, 9), TIMES[:1], make=lambda number: frame)
    assert "MP4 cannot hold its transparency" in run("x.mov", "-o", "y.mp4", code=1).err
    run("x.mov", "-o", "y.mkv", "--codec", "ffv1")
    (result,) = contents("y.mkv").frames
    white = 2 ** result.format.components[0].bits - 1
    green, blue, red, alpha = (np.rint(plane * (255 / white)) for plane in codes(result))
    assert np.array_equal(np.dstack([red, green, blue, alpha]), doubled(rgba))


@pytest.mark.parametrize(
    ("size", "tags", "red", "blue"),
    [
        ((32, 64), {}, 0.299, 0.114),
        ((2, 1280), {}, 0.2126, 0.0722),
        ((32, 64), {"colorspace": 1, "color_range": 2}, 0.2126, 0.0722),
        ((32, 64), {"colorspace": 9, "pixels": "yuv420p10le"}, 0.2627, 0.0593),
    ],
)
def test_the_model_sees_the_standards_colours(run, size, tags, red, blue):
    save_clip("x.mkv", size=size, times=TIMES[:2], **tags)
    run("x.mkv", "--npy")
    for frame, seen in zip(contents("x.mkv").frames, np.load("out/x.npy"), strict=True):
        y, u, v = (plane / (4 if "pixels" in tags else 1) for plane in codes(frame))
        black, height, swing = (0, 255, 255) if "color_range" in tags else (16, 219, 224)
        y, u, v = (y - black) / height, doubled(u - 128) / swing, doubled(v - 128) / swing
        r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
        rgb = [r, (y - red * r - blue * b) / (1 - red - blue), b]
        np.testing.assert_allclose(seen[:, ::2, ::2], rgb, atol=1e-5)


def test_an_untagged_clip_that_becomes_hd_names_its_matrix(run):
    save_clip("x.mp4", size=(16, 640), times=TIMES[:1])
    run("x.mp4")
    assert (contents("x.mp4").frames[0].colorspace, contents("out/x.mp4").frames[0].colorspace) == (
        2,
        6,
    )


@pytest.mark.parametrize("rotation", [90, 180])
def test_the_model_sees_the_frames_upright(run, rotation):
    for name, degrees in (("plain.mp4", 0), ("turned.mp4", rotation)):
        save_clip(name, times=TIMES[:1], rotation=degrees)
        run(name, "--npy")
    expected = np.rot90(np.load("out/plain.npy"), rotation // 90, (2, 3))
    np.testing.assert_allclose(np.load("out/turned.npy"), expected, atol=1e-6)


@pytest.mark.parametrize(("codec", "first_row"), [("libx264", 0.5), ("libx265", 0)])
def test_smooth_chroma_lies_where_the_clip_says(run, codec, first_row):
    """The H.264 clip has its chroma between two rows, and the HEVC clip has it on the first."""
    save_clip("x.mkv", codec, times=TIMES[:1], colorspace=1)
    save_model(lambda b: b.Identity("x"))
    run("x.mkv", "--npy", "--smooth-chroma")
    run("x.mkv", "--quality", "0", "--smooth-chroma")
    (y, u, _), (_, again, _) = (codes(contents(n).frames[0]) for n in ("x.mkv", "out/x.mkv"))
    wide = [np.interp(np.arange(64), np.arange(0, 64, 2), row) for row in u]
    rows = np.arange(0, 32, 2) + first_row
    full = np.transpose([np.interp(np.arange(32), rows, each) for each in np.transpose(wide)])
    blue = (y - 16.0) / 219 + 2 * (1 - 0.0722) * (full - 128) / 224
    np.testing.assert_allclose(np.load("out/x.npy")[0, 2], blue, atol=1e-5)
    taps = np.outer([1, 3, 3, 1] if first_row else [1, 2, 1, 0], [1, 2, 1])
    assert abs(again[3, 5] - (full[5:9, 9:12] * taps).sum() / taps.sum()) <= 0.501


def test_a_folder_of_pictures_and_clips_is_resumed(run):
    Path("in").mkdir()
    save_clip("in/a.mp4", times=TIMES[:2])
    save_clip("in/b.avi", "mpeg4", times=(0, 1))
    Image.fromarray(PIXELS).save("in/a.png")
    run("in", "--format", "webp")
    assert files_in("out") == ["a.mp4", "a.webp", "b.mkv"]
    assert run("in", "--format", "webp", "--skip-existing").out.count("skipped") == 3
    original = Path("in/a.mp4").read_bytes()
    run("in/a.mp4", "-o", "in")
    assert "is an input" in run("in/a.mp4", "-o", "in/a.mp4", code=1).err
    assert Path("in/a.mp4").read_bytes() == original


def test_a_classifier_names_each_frames_classes(run):
    save_clip("x.mp4", times=TIMES[:2])
    save_model(lambda b: b.ReduceMean("x", axes=[2, 3], keepdims=0))
    assert re.findall(r"frame (\d): class", run("x.mp4").out) == ["1", "2"]


@pytest.mark.slow
def test_a_tight_budget_holds(run, device):
    save_clip("x.mkv", size=(96, 128), times=TIMES[:4])
    run("x.mkv", "--quality", "0", "--memory", "512K")
    assert device.stats().peak_bytes <= 512 << 10
    assert_doubled(contents("x.mkv"), contents("out/x.mkv"))


def test_frames_cross_the_bus_as_bytes(run, device):
    save_clip("x.mkv", size=(96, 128), times=range(0, 800, 40))
    for options, most in (((), 1.1), (("--memory", "16M"), 2.2)):  # Its first frame goes as floats.
        before = device.stats()
        run("x.mkv", "--quality", "0", *options)
        after = device.stats()
        moved = after.bytes_uploaded - before.bytes_uploaded
        moved += after.bytes_downloaded - before.bytes_downloaded
        assert moved <= most * 20 * 1.5 * (96 * 128 + 192 * 256)
        assert_doubled(contents("x.mkv"), contents("out/x.mkv"))


def test_memory_does_not_grow_with_the_frames(run, monkeypatch):
    save_clip("x.mkv", times=range(0, 4000, 40), sound="ac3")
    add, alive = ClipWriter.add, []

    def counting(writer, planes, frame):
        if frame.pts in (800, 3200):
            alive.append(sum(type(each) is type(frame) for each in gc.get_objects()))
        add(writer, planes, frame)

    monkeypatch.setattr(ClipWriter, "add", counting)
    run("x.mkv")
    assert len(alive) == 2
    assert max(alive) <= 12


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "y.webm"], "WebM cannot hold stream 1 (sound in ac3): use .mkv"),
        (["-o", "y.mp4"], "--drop 2"),
        (["-o", "y.png"], "can go to mp4"),
        (["-o", "y.avi"], "the formats are"),
        (["--codec", "aac"], "--codec takes h264"),
        (["--codec", "ffv1", "--quality", "9"], "does not apply"),
        (["--codec-option", "speed=9"], "has no option 'speed'"),
        (["--codec-option", "preset=quick"], "libx264 refuses"),
        (["--codec", "hevc", "--size", "24"], "hevc needs a width of 64, and the result has 48"),
        (["--drop", "7"], "--drop takes"),
    ],
)
def test_a_wrong_call_is_refused_before_any_work(run, device, options, cause):
    save_clip("x.mkv", times=TIMES[:1], sound="ac3", subtitles="subrip")
    (line,) = run("x.mkv", *options, code=1).err.splitlines()
    assert cause in line
    assert not device.stats().dispatches
    assert {*files_in("."), *files_in("out")} - {"out"} == {"model.onnx", "x.mkv"}


def test_a_stream_can_be_dropped(run):
    save_clip("x.mkv", times=TIMES[:1], sound="ac3", subtitles="subrip")
    run("x.mkv", "-o", "y.mp4", "--drop", "2")
    assert {kind for kind, *_ in contents("y.mp4").packets} == {"audio"}


def test_values_that_no_clip_holds_are_not_cut_silently(run):
    save_clip("x.mp4", times=TIMES[:2])
    save_model(lambda b: b.Mul(double(b), 255.0))
    assert "far outside 0 to 1" in run("x.mp4", code=1).err
    assert not files_in("out")
    run("x.mp4", "--clip")
    save_model(lambda b: b.Mul(double(b), np.nan))
    assert "frame 1 gives NaN" in run("x.mp4", "--clip", code=1).err


@pytest.mark.parametrize("name", ["x.mp4", "x.mkv"])
@pytest.mark.parametrize("damage", ["cut", "overwritten", "empty"])
def test_a_damaged_clip_is_an_error_and_replaces_nothing(run, name, damage):
    save_clip(name)
    data = Path(name).read_bytes()
    at = len(data) * 2 // 3
    damaged = {"cut": data[:at], "overwritten": data[:at] + bytes(2000) + data[at + 2000 :]}
    Path(name).write_bytes(damaged.get(damage, b""))
    Path("y.mkv").write_text("older")
    (line,) = run(name, "-o", "y.mkv", code=1).err.splitlines()
    assert re.search(f"'{name}' .*is damaged", line)
    assert files_in(".") == ["model.onnx", name, "y.mkv"]
    assert Path("y.mkv").read_text() == "older"


def test_a_transport_streams_cut_shows_before_the_work(run, device):
    save_clip("x.ts", size=(96, 128), times=range(0, 200, 40))
    data = Path("x.ts").read_bytes()
    Path("x.ts").write_bytes(data[: len(data) - 188 * 10])
    assert "last frame is incomplete" in run("x.ts", code=1).err
    assert not device.stats().dispatches


def test_a_clip_that_was_cut_at_an_open_group_is_not_damaged(run):
    groups = {"x264-params": "open-gop=1:keyint=8:scenecut=0:b-adapt=0:bframes=2"}
    save_clip("whole.mkv", times=range(0, 960, 40), options=groups)
    with av.open("whole.mkv") as whole, av.open("x.mkv", "w") as cut:
        stream = cut.add_stream_from_template(whole.streams.video[0], opaque=True)
        for packet in [*whole.demux()][4:-1]:
            packet.stream = stream
            cut.mux(packet)
    assert "before its first key frame" in run("x.mkv").err
    assert contents("out/x.mkv").times == contents("whole.mkv").times[8:]


def test_ctrl_c_leaves_no_file(run, monkeypatch):
    save_clip("x.mkv")
    add = ClipWriter.add

    def interrupted(writer, planes, frame):
        if frame.pts == TIMES[-1]:
            raise KeyboardInterrupt
        add(writer, planes, frame)

    monkeypatch.setattr(ClipWriter, "add", interrupted)
    run("x.mkv", "--codec", "ffv1", code=130)
    assert not files_in("out")


def test_a_name_is_no_protocol_and_a_playlist_is_no_clip(run):
    save_clip("a.mp4", times=TIMES[:1])
    save_clip("concat:a.mp4", times=TIMES[:2])
    run("concat:a.mp4", "-o", "file:%d.mp4")
    assert len(contents("file:%d.mp4").frames) == 2
    Path("list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    assert "no format that vkconv reads" in run("list.mp4", code=1).err


def test_a_terminal_gets_the_time_left(run, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    save_clip("x.mp4")
    assert re.search(r"Frames.*10/10.*0:00.* left", run("x.mp4").err)


def test_the_docs_loop_for_a_model_of_two_frames():
    def flat(number):
        return av.VideoFrame.from_ndarray(np.full((32, 64, 3), 20 * number, np.uint8), "rgb24")

    save_clip("clip.mp4", make=flat, sound="aac")
    b, shape = Builder(), [1, 3, "H", "W"]
    mean = b.Mul(b.Add("first", "second"), 0.5)
    onnx.save(b.model({"first": shape, "second": shape}, mean), "interpolator.onnx")
    page = (Path(__file__).parents[2] / "docs/video.md").read_text("utf-8")
    exec(*re.findall(r"```python\n(.*?)```", page, re.S), {})
    source, result = contents("clip.mp4"), contents("smooth.mp4")
    assert result.times[::2] == source.times
    assert result.times[1::2] == [
        (a + b) / 2 for a, b in zip(source.times, source.times[1:], strict=False)
    ]
    greys = [frame.to_ndarray(format="rgb24").mean() for frame in result.frames]
    np.testing.assert_allclose(greys, np.arange(0, 190, 10), atol=3)
    assert [data for *_, data in result.packets] == [data for *_, data in source.packets]
