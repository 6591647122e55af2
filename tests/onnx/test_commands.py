"""`vkconv run` and `vkconv tune MODEL`."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import png
import pytest
from PIL import Image

import vkconv
from perf.networks import Builder
from tests.support.values import run_python
from vkconv.onnx.registry import OPERATORS

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Image.fromarray(PIXELS).save("in/a.png")
    b = Builder()
    copied = b.Conv("x", np.eye(3).reshape(3, 3, 1, 1))
    onnx.save(b.model({"x": [1, 3, "H", "W"]}, b.Resize(copied, "", [1.0, 1, 2, 2])), "double.onnx")
    b = Builder()
    onnx.save(
        b.model({"x": ["N", 4, 4, 3]}, b.ReduceMean("x", axes=[1, 2], keepdims=0)), "colour.onnx"
    )


def test_an_image_in_gives_an_image_out(cli):
    cli("run", "double.onnx", "in/a.png", "--mean", "0.4, 0.5, 0.6", "--std", "0.2")
    with Image.open("out/a.png") as doubled:
        assert np.array_equal(doubled, PIXELS.repeat(2, 0).repeat(2, 1))
    cli("run", "double.onnx", "in/a.png", "--size", "4x5", "--npy", "-o", "arrays")
    assert np.load("arrays/a.npy").shape == (1, 3, 8, 10)


def test_the_top_classes(cli):
    Image.new("RGB", (30, 20), (0, 255, 0)).save("green.png")
    Path("names.txt").write_bytes("red\r\n[b]grün\r\nblue\r\n\r\n".encode("utf-8-sig"))
    out = cli("run", "colour.onnx", "green.png", "--labels", "names.txt", "--top", "1").out
    assert out == "green.png: [b]grün 100.0%\n"
    arguments = ["run", "colour.onnx", "green.png", "--labels", "names.txt"]
    code = f"from vkconv.cli.main import main; main({arguments})"
    assert "gr\\xfcn" in run_python(code, PYTHONIOENCODING="ascii").stdout
    Path("names.txt").write_text("\n")
    assert (
        "has no class names" in cli("run", "colour.onnx", "in", "--labels", "names.txt", code=1).err
    )


def test_a_bad_file_is_reported_and_the_rest_go_on_without_losing_any(cli):
    Path("in/0.jpg").write_text("no image")
    Path("in/._a.png").write_text("a resource fork")
    Image.fromarray(PIXELS).save("in/a.bmp")
    np.save("in/b.npy", np.ones((3, 2, 2)))
    original = Path("in/a.png").read_bytes()
    (line,) = cli("run", "double.onnx", "in", "-o", "in", code=1).err.splitlines()
    assert "0.jpg" in line
    assert Path("in/a.png").read_bytes() == original
    assert all(Path("in", name).exists() for name in ("a-2.png", "a-3.png", "b-2.npy"))
    Path("empty").mkdir()
    Path("loop.png").symlink_to("loop.png")
    printed = cli("run", "double.onnx", "empty", "loop.png", "in/a.bmp", "-o", "in", code=1)
    assert len(printed.err.splitlines()) == 2
    assert Path("in/a.png").read_bytes() == original


def test_vectors_from_arrays_are_written_unless_classes_are_asked_for(cli):
    np.save("x.npy", np.broadcast_to([[[[1, 1, 0]]], [[[0, 0, 9]]]], (2, 4, 4, 3)))
    cli("run", "colour.onnx", "x.npy")
    assert np.load("out/x.npy").tolist() == [[1, 1, 0], [0, 0, 9]]
    lines = cli("run", "colour.onnx", "x.npy", "--top", "1").out.splitlines()
    assert lines == ["x.npy: class 0 100.0%", "x.npy: class 2 100.0%"]


def test_an_output_is_a_file_if_it_is_named_like_one(cli):
    cli("run", "double.onnx", "in/a.png", "-o", "new/result.jpg")
    with Image.open("new/result.jpg") as result:
        assert (result.format, result.size) == ("JPEG", (18, 12))
    Path("there.jpg").mkdir()
    for given, folder in (("in/a.png", "there.jpg"), ("in/a.png", "slash.jpg/"), ("in", "all.jpg")):
        cli("run", "double.onnx", given, "-o", folder)
        assert Path(folder, "a.png").is_file()


def test_an_interrupted_folder_is_resumed(cli, monkeypatch):
    for name in ("in/a.bmp", "in/b.png"):
        Image.fromarray(PIXELS[::-1]).save(name)
    write, started = png.write_chunks, []

    def interrupted(file, chunks):
        started.append(file)
        if len(started) == 2:
            write(file, chunks[:1])
            raise KeyboardInterrupt
        write(file, chunks)

    with monkeypatch.context() as patch:
        patch.setattr(png, "write_chunks", interrupted)
        cli("run", "double.onnx", "in", "--skip-existing", code=130)
    assert [path.name for path in Path("out").iterdir()] == ["a.png"]
    lines = cli("run", "double.onnx", "in", "--skip-existing").out.splitlines()
    assert ["skipped" in line for line in lines] == [True, False, False]
    with Image.open("out/a-2.png") as second:
        assert np.array_equal(second, PIXELS.repeat(2, 0).repeat(2, 1))
    assert cli("run", "double.onnx", "in", "--skip-existing").out.count("skipped") == 3
    assert "skipped" not in cli("run", "double.onnx", "in", "--skip-existing", "--npy").out


def test_resuming_sees_a_new_input_that_takes_an_old_results_name(cli):
    cli("run", "double.onnx", "in")
    os.utime("out/a.png", (1e9, 1e9))  # File times may be too coarse to tell the steps apart.
    Image.fromarray(PIXELS[::-1]).save("in/a.bmp")
    cli("run", "double.onnx", "in", "--skip-existing")
    for name, pixels in (("a.png", PIXELS[::-1]), ("a-2.png", PIXELS)):
        with Image.open(Path("out", name)) as result:
            assert np.array_equal(result, pixels.repeat(2, 0).repeat(2, 1))


def test_resuming_replaces_nothing_beside_an_input(cli):
    b = Builder()
    onnx.save(b.model({"x": [1, 3, "H", "W"]}, b.Relu("x"), b.Neg("x")), "two.onnx")
    Path("in/a.0.png").write_text("the user's own")
    printed = cli("run", "two.onnx", "in/a.png", "-o", "in", "--skip-existing", code=1)
    assert "would be replaced" in printed.err
    assert Path("in/a.0.png").read_text() == "the user's own"


def test_an_array_beside_a_named_picture_replaces_nothing_beside_an_input(cli):
    b = Builder()
    mean = b.ReduceMean("x", axes=[2, 3], keepdims=0)
    onnx.save(b.model({"x": [1, 3, "H", "W"]}, b.Relu("x"), mean), "two.onnx")
    Path("in/y.1.npy").write_text("the user's own")
    cli("run", "two.onnx", "in/a.png", "-o", "in/y.png")
    assert Path("in/y.1.npy").read_text() == "the user's own"
    assert np.load("in/y.1-2.npy").shape == (1, 3)


def test_a_terminal_gets_a_bar_over_the_tiles(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    Image.fromarray(PIXELS.repeat(20, 0).repeat(20, 1)).save("large.png")
    assert re.search("Tiles.*100%", cli("run", "double.onnx", "large.png", "--memory", "512k").err)


def test_the_profile_names_each_layer(cli):
    out = cli("run", "double.onnx", "in", "--profile").out
    assert all(word in out for word in ("Conv_0", "Resize_1", " ms"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["none.onnx", "in"], "No such file"),
        (["in/a.png", "in"], "cannot be read as ONNX"),
        (["colour.onnx", "in", "--size", "9"], "does not suit"),
        (["double.onnx", "in", "--size", "9999999999"], "--size must give 1 to"),
        (["colour.onnx", "in", "--std", "0"], "cannot be 0"),
        (["colour.onnx", "in", "--mean", "1,2"], "take 1 or 3 numbers"),
        (["double.onnx", "in", "--memory", "1,5G"], "such as 512M"),
        (["double.onnx", "in", "--memory", "20"], "least budget that would do"),
        (["double.onnx", "in", "--format", "bmp"], "the formats are"),
        (["double.onnx", "in/a.png", "-o", "y.png", "--format", "tiff"], "does not agree"),
        (["double.onnx", "in/a.png", "-o", "in/../in/a.png"], "is an input"),
        (["double.onnx", "in", "-o", "in", "--skip-existing"], "is an input"),
        (["colour.onnx", "in/a.png", "-o", "y.png"], "is no picture"),
    ],
)
def test_a_wrong_call_gets_one_line(cli, arguments, cause):
    (line,) = cli("run", *arguments, code=1).err.splitlines()
    assert cause in line


def test_tuning_a_model(cli, device):
    assert "give --size" in cli("tune", "double.onnx", code=1).err
    assert "3>3 1x1/1 @8x8" in cli("tune", "double.onnx", "--size", "8", "--seconds", "1").out
    assert Path("tuning.jsonl").exists()


def test_timing_a_model(cli):
    out = cli("bench", "double.onnx", "--size", "5x7", "--seconds", "0").out
    assert "Input 'x': float32 [1, 3, 5, 7]" in out
    assert "median of 5 runs" in out
    assert "are for a model" in cli("bench", "core", "--size", "5", code=1).err


def test_checking_a_model_names_the_first_node_that_differs(cli, monkeypatch):
    assert "within 0.001 of onnxruntime" in cli("check", "double.onnx").out
    b = Builder()
    onnx.save(b.model({"x": ["N", 9]}, b.Neg(b.Sigmoid(b.Exp("x")))), "chain.onnx")
    monkeypatch.setitem(OPERATORS, "Sigmoid", OPERATORS["Tanh"])
    assert "is Sigmoid 'Sigmoid_1': its error" in cli("check", "chain.onnx", code=1).out
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in cli("check", "chain.onnx").out
    monkeypatch.delitem(OPERATORS, "Exp")
    assert "\nExp: 'Exp_0'\n" in cli("check", "chain.onnx", code=1).out


def test_the_version_and_the_help(cli):
    assert cli("--version").out == f"vkconv {vkconv.__version__}\n"
    for command in ("info", "check", "bench", "tune", "conv", "run"):
        assert "<bool" not in cli(command, "--help").out
