"""The commands, on files as users have them."""

import io
import re
import warnings

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.support.faults import NO_MEMORY
from tests.support.onnx_models import Stored, one_node
from tests.support.values import assert_close, normal
from tests.support.windows import favour_winograd
from vkconv import reference
from vkconv.cli import files
from vkconv.measure import checks, op_checks

W = normal(4, 3, 3, 3)
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREY = np.repeat(PIXELS[..., :1], 3, axis=2)


@pytest.fixture(autouse=True)
def _weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("w.npy", W)


def test_info(cli, device):
    assert device.info.name in cli("info").out


def test_check_passes_and_can_fail(cli, monkeypatch):
    monkeypatch.setattr(checks, "CHECKS", checks.CHECKS[:1])
    assert "6 passed, 0 failed" in cli("check", "conv").out
    monkeypatch.setitem(reference.TOLERANCE, 4, 1e-12)
    assert "FAILED" in cli("check", "conv", code=1).out


@pytest.mark.parametrize("group", ["conv", "configs"])
def test_check_fails_if_a_pipeline_does_not_build(cli, device, faults, monkeypatch, group):
    """Also where the algorithm is one that may not apply."""
    monkeypatch.setattr(checks, "CHECKS", checks.CHECKS[:1])
    monkeypatch.setattr(checks, "ALGORITHMS", ["winograd", "depthwise"])
    faults.rule = {"vkCreateComputePipelines": NO_MEMORY}.get
    with warnings.catch_warnings(action="ignore"):
        out = cli("check", group, code=1).out
    assert "cannot build" in out
    assert re.search(
        r"\b0 passed, 1 failed" if group == "conv" else r"\b0 passed, \d\d+ failed", out
    )


@pytest.mark.slow
@pytest.mark.thorough
def test_check_runs_every_config(cli):
    assert re.search(r"\d\d+ passed, 0 failed", cli("check", "configs").out)


@pytest.mark.parametrize("command", ["bench", "tune"])
def test_bytes_are_checked_and_timed(cli, device, command):
    layer = command, "--int8", "--x", "1,8,4,4", "--w", "8,8,1,1", "--seconds", "0.01"
    assert "GFLOPS" in cli(*layer).out
    assert "neither --fast nor --half" in cli(*layer, "--half", code=1).err
    assert "no gradient" in cli(*layer, "--gradient", "weight", code=1).err


def test_bench_puts_direct_beside_im2col(cli):
    out = cli("bench", "--x", "(1, 4, 8, 8)", "--w", "8x4x2x2", "--seconds", "0").out
    assert all(word in out for word in ("GFLOPS", "peak MiB", "im2col +"))


def test_tune_writes_a_record(cli, device, tmp_path):
    assert "winner" in cli("tune", "--x", "1,4,8,8", "--w", "8,4,2,2", "--seconds", "1").out
    assert (tmp_path / "tuning.jsonl").exists()


def test_fast_allows_winograd(cli, device, monkeypatch, debug_log):
    favour_winograd(monkeypatch)
    shape = "--x", "1,4,8,8", "--w", "8,4,3,3", "--seconds", "0"
    assert "winograd" not in cli("bench", *shape).out
    assert "winograd" in cli("bench", *shape, "--fast").out
    np.save("x.npy", x := normal(1, 3, 6, 6))
    onnx.save(one_node("Conv", x, Stored(W))[0], "model.onnx")
    for command in (("conv", "x.npy", "w.npy"), ("run", "model.onnx", "x.npy")):
        for flags in ([], ["--fast"]):
            device.forget_plans()
            debug_log.clear()
            cli(*command, "-o", "y.npy", *flags)
            assert ("runs on winograd" in debug_log.text) == bool(flags)


@pytest.mark.parametrize("command", ["bench", "tune", "run model.onnx w.npy"])
def test_fast_and_half_do_not_go_together(cli, command):
    assert "--fast or --half, and not both" in cli(*command.split(), "--fast", "--half", code=1).err


def _rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(path, exif=exif)


@pytest.mark.parametrize(
    ("save", "pixels"),
    [
        (Image.fromarray(PIXELS).save, PIXELS),
        (Image.fromarray(PIXELS).convert("RGBA").save, PIXELS),
        (Image.fromarray(PIXELS).quantize(64).save, PIXELS),
        (Image.fromarray(GREY[..., 0]).save, GREY),
        (Image.fromarray(GREY[..., 0].astype(np.uint16) * 257).save, GREY),
        (_rotated, PIXELS),
    ],
    ids=["RGB", "RGBA", "palette", "grey", "16-bit", "EXIF"],
)
def test_images(cli, save, pixels):
    save("[red] é.PNG")
    assert "é" not in cli("conv", "[red] é.PNG", "w.npy", "-o", "y.npy", "--padding", "same").err
    x = np.moveaxis(pixels, -1, 0)[None] / 255
    assert_close(np.load("y.npy"), reference.conv(x, W, padding=1))


@pytest.mark.parametrize("dtype", [">f4", "f8", ">i2", "u1", "g"])
def test_arrays(cli, dtype):
    x = np.moveaxis(PIXELS, -1, 0)[None]
    np.save("x.npy", np.asfortranarray(x, dtype))
    cli("conv", "x.npy", "w.npy", "-o", "y.npy", "--stride", "1,2", "--activation", "relu")
    assert_close(np.load("y.npy"), reference.conv(x, W, stride=(1, 2), activation="relu"))


def test_feature_maps_as_a_picture(cli):
    Image.fromarray(PIXELS).save("x.png")
    cli("conv", "x.png", "w.npy", "-o", "y.png")
    with Image.open("y.png") as sheet:
        assert sheet.size == (2 * 7, 2 * 4)


def _npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.npy", None, "No such file"),
        ("x.npy", b"", "cannot be read as a .npy"),
        ("x.npy", _npy(normal(3, 9, 9))[:-8], "cannot be read as a .npy"),
        ("x.npy", _npy(np.array([{}])), "Python objects"),
        ("x.npy", _npy(np.ones((3, 9, 9), complex)), "real numbers"),
        ("x.npy", _npy(normal(5, 9, 9)), "expects 3 input channels"),
        ("x\n.png", b"<html>", "cannot be read as an image"),
    ],
    ids=["missing", "empty", "cut", "pickle", "complex", "channels", "not an image"],
)
def test_a_wrong_file_gets_one_line_and_costs_nothing(cli, tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    (tmp_path / "y.npy").write_text("earlier")
    (line,) = cli("conv", name, "w.npy", "-o", "y.npy", code=1).err.splitlines()
    assert cause in line
    assert (tmp_path / "y.npy").read_text() == "earlier"


def test_a_failed_write_leaves_no_part_of_a_file(tmp_path):
    with pytest.raises(files.FileError, match="cannot be written"):
        files.write_array(tmp_path / "y.npy", np.array([{}]))
    assert [path.name for path in tmp_path.iterdir()] == ["w.npy"]


def test_groups_of_ops(cli, monkeypatch):
    monkeypatch.setitem(op_checks.GROUPS, "fusion", op_checks.GROUPS["fusion"][:1])
    assert "4 passed, 0 failed" in cli("check", "fusion").out
    out = cli("bench", "fusion", "--seconds", "0").out
    assert all(word in out for word in ("fused GB/s", "unfused ms", "gain"))
