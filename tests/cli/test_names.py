"""No input is replaced or passed over in silence, and names are printed as text."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from perf.networks import Builder
from tests.cli.support import PIXELS, decoded, doubled, save_model
from vkconv.onnx.registry import OPERATORS

NAME = "\x1b[2J\x9b1m\x07\u202e[bold]n[/x]"
LINKS = {"itself": None, "symlink": os.symlink, "hard link": os.link}


@pytest.fixture(autouse=True)
def _picture(_in_a_folder_with_a_model):
    Image.fromarray(PIXELS).save("x.png")


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("victim", ["x.png", "w.npy", "b.npy"])
def test_conv_replaces_none_of_its_inputs(cli, victim, link):
    np.save("w.npy", np.ones((1, 3, 1, 1)))
    np.save("b.npy", np.ones(1))
    output = f"other {victim}" if LINKS[link] else Path(victim).absolute()
    if LINKS[link]:
        LINKS[link](victim, output)
    before = snapshot()
    assert (
        "is an input" in cli("conv", "x.png", "w.npy", "--bias", "b.npy", "-o", output, code=1).err
    )
    assert snapshot() == before


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("role", ["feed", "labels", "model", "external data", "later input"])
def test_run_replaces_nothing_that_it_reads(cli, role, link):
    Path("out").mkdir()
    victim = Path("in.npy" if LINKS[link] else "out/x.npy")
    b = Builder()
    model = b.model({"x": [1, 3, "H", "W"], "s": [1]}, b.Add(b.Mul("x", "s"), np.ones(1)))
    onnx.save(model, "model.onnx")
    np.save("s.npy", np.ones(1))
    arguments = ["model.onnx", "x.png", "--feed", "s=s.npy", "--npy"]
    if role == "feed":
        np.save(victim, np.ones(1))
        arguments[3] = f"s={victim}"
    elif role == "labels":
        victim.write_text("a\nb")
        arguments += ["--labels", victim]
    elif role == "model":
        arguments[0] = Path("model.onnx").rename(victim)
    elif role == "external data":
        onnx.save(
            model, "model.onnx", save_as_external_data=True, location=str(victim), size_threshold=0
        )
    else:
        np.save(victim, np.ones((3, 2, 2)))
        arguments.append(victim)
    if LINKS[link]:
        LINKS[link](victim.absolute(), "out/x.npy")
    before = victim.read_bytes()
    # In a folder that holds an input, a result takes another name.
    takes_another_name = (role, link) == ("later input", "itself")
    printed = cli("run", *arguments, code=0 if takes_another_name else 1)
    assert takes_another_name or "is an input" in printed.err
    assert victim.read_bytes() == Path("out/x.npy").read_bytes() == before


def test_inputs_whose_names_could_collide_each_get_a_result(run):
    names = ["a/é.png", "b/é.png", "b/É.bmp", "a/e\u0301.tif", "b/é-2.png"]
    for number, name in enumerate(names):
        Path(name).parent.mkdir(exist_ok=True)
        Image.new("L", (2, 2), number).save(name)
    run(*names)
    assert sorted(decoded(path)[0, 0] for path in Path("out").iterdir()) == [0, 1, 2, 3, 4]


def test_each_file_of_a_folder_is_run_or_named(run):
    Path("in/sub").mkdir(parents=True)
    pictures = ["a.pnm", "b.tga", "c.jp2", "d.QOI", "e.pcx"]
    for name in [*pictures, "sub/f.png", ".g.png"]:
        Image.fromarray(PIXELS).save(Path("in", name))
    Path("in/notes.txt").write_text("no picture")
    lines = run("in").err.splitlines()
    assert [Path(line.split("'")[1]).name for line in lines] == [".g.png", "notes.txt", "sub"]
    assert all("is left out" in line for line in lines)
    for name in pictures:
        assert np.array_equal(decoded(f"out/{name[0]}.png"), doubled(PIXELS))
    Path("in/h.heic").write_bytes(b"\0\0\0\x18ftypheic")
    assert "h.heic" in run("in", code=1).err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_labels_in_each_encoding_of_unicode(run, encoding):
    save_model(lambda b: b.ReduceMean("x", axes=[2, 3], keepdims=0))
    Image.new("RGB", (2, 2), (0, 255, 0)).save("x.png")
    Path("names.txt").write_bytes("red\r\ngrün 緑\r\nblue\r\n".encode(encoding))
    assert run("x.png", "--labels", "names.txt", "--top", "1").out == "x.png: grün 緑 100.0%\n"


def is_text(printed):
    text = printed.out + printed.err
    return text.replace("\n", "").isprintable() and "[bold]n[" in text


def test_the_names_of_nodes_and_tensors_are_printed_as_text(cli, run, monkeypatch):
    b = Builder()
    model = b.model({NAME: [1, 3, "H", NAME]}, b.Sigmoid(b.conv(NAME, 3, 3)))
    for node in model.graph.node:
        node.name = NAME + node.op_type
    onnx.save(model, "model.onnx")
    assert is_text(run("x.png", "--profile"))
    assert is_text(run("x.png", "--feed", "other=x.npy", code=1))
    assert is_text(cli("bench", "model.onnx", "--size", "4", "--seconds", "0"))
    assert is_text(cli("tune", "model.onnx", code=1))
    monkeypatch.setitem(OPERATORS, "Sigmoid", OPERATORS["Tanh"])
    assert is_text(cli("check", "model.onnx", "--size", "4", code=1))
    model.graph.node[-1].op_type = NAME
    onnx.save(model, "model.onnx")
    assert is_text(cli("check", "model.onnx", code=1))
    assert is_text(run("x.png", code=1))


def test_the_names_of_files_and_classes_are_printed_as_text(cli, run):
    name = NAME.replace("/", "")
    Path("in").mkdir()
    Path("x.png").rename(path := Path("in", f"{name}.png"))
    Path("in", name).touch()
    np.save("w.npy", np.ones((1, 3, 1, 1)))
    assert is_text(run("in"))
    assert is_text(run("in", "--skip-existing"))
    assert is_text(run(path, "-o", path, code=1))
    assert is_text(cli("conv", path, "w.npy", "-o", f"{name}.npy"))
    assert is_text(cli("conv", path, "w.npy", path, "-o", "y.npy", code=2))
    assert is_text(run(f"--{name}.png", code=2))
    save_model(lambda b: b.ReduceMean("x", axes=[2, 3], keepdims=0))
    Path("names.txt").write_text(f"{NAME}\n" * 3, "utf-8")
    assert is_text(run(path, "--labels", "names.txt"))


@pytest.mark.parametrize(
    ("scores", "printed"),
    [
        ([1, np.nan, 3], None),
        ([0.5, np.nan, 0.1], None),
        ([1, np.inf, 3], None),
        ([-np.inf] * 3, None),
        ([-np.inf, 2, 2], "class 1 50.0%"),
        ([1e30, 1e30, 0], "class 0 50.0%"),
    ],
)
def test_scores_that_are_no_numbers_are_an_error(run, scores, printed):
    b = Builder()
    onnx.save(b.model({"x": [1, 3]}, b.Identity("x")), "model.onnx")
    np.save("x.npy", np.float32(scores))
    if printed:
        assert run("x.npy", "--top", "1").out == f"x.npy: {printed}\n"
    else:
        assert "NaN or are infinite" in run("x.npy", "--top", "1", code=1).err
