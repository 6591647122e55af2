"""The committed SPIR-V, the wheel and the examples."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pytest

import vkconv
from perf.networks import Builder
from tests.support.examples import run_example
from tools import build_shaders
from vkconv.kernels.policy import POLICIES
from vkconv.onnx.registry import OPERATORS

ROOT = Path(__file__).parents[2]


def test_the_spirv_is_built_from_todays_sources():
    assert build_shaders.stale(ROOT / "shaders") == [], "run `make shaders`"


def test_the_shaders_have_the_hosts_enums():
    assert (ROOT / "shaders/lib/enums.glsl").read_text("utf-8") == build_shaders.enums()


def test_the_packages_root_holds_only_its_public_names():
    found = {path.stem for path in ROOT.glob("ops/vkconv/*.py")}
    assert found == {"__init__", "__main__", "api", "grad"}


def test_a_changed_include_makes_its_shaders_stale(tmp_path):
    copy = shutil.copytree(ROOT / "shaders", tmp_path / "shaders")
    with (copy / "lib/patches.glsl").open("a") as source:
        source.write("\n")
    stale = {target.source.stem for target in build_shaders.stale(copy)}
    assert stale == {"gemm", "coopmat", "dot"}


def test_the_wheel_runs_elsewhere_with_no_compiler(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert {path.name for path in site.iterdir() if not path.suffix} == {"vkconv", "vkrt"}
    code = (
        "import vkconv as v; print(v.kernels.schedule.SPIRV, v.conv2d([[[2]]], [[[[3]]]]).numpy())"
    )
    environment = os.environ | {"PYTHONPATH": str(site), "PATH": ""}
    out = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert out.decode() == f"{site / 'vkconv/spv'} [[[6.]]]\n"


@pytest.mark.slow
def test_the_filter_bank(tmp_path):
    assert "im2col +" in run_example("filter_bank", tmp_path)
    assert (tmp_path / "out/feature_maps.png").exists()


@pytest.mark.slow
def test_the_seams_example(tmp_path):
    ours, usual = re.findall(r": (\S+) from the untiled", run_example("seams", tmp_path))
    assert float(ours) < 1e-5 < 1e-2 < float(usual)
    assert (tmp_path / "out/seams.png").exists()


@pytest.mark.download
def test_the_first_layer_of_resnet18(tmp_path):
    assert "(1, 64, 112, 112)" in run_example("resnet18_first_layer", tmp_path)


@pytest.mark.download
def test_resnet18_names_a_cat(tmp_path):
    *_, first, _, _, error, arena = run_example("resnet18", tmp_path).splitlines()
    assert "cat" in first
    assert float(error.split()[-1]) <= 1e-4
    assert float(arena.split()[-1]) <= 1.3


def test_the_readme_works_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b, names = Builder(), {}
    onnx.save(b.model({"x": [1, 3, 224, 224]}, b.GlobalAveragePool("x")), "model.onnx")
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S):
        exec(code, names)
    assert (names["y"].shape, names["y"].max()) == ((1, 64, 112, 112), 147)
    assert names["outputs"][0].ravel().tolist() == [1, 1, 1]


@pytest.mark.parametrize("page", ["guide", "extending"])
def test_the_examples_in_the_docs_work(monkeypatch, page):
    monkeypatch.setitem(POLICIES, "example", None)  # So that these go again.
    monkeypatch.setitem(OPERATORS, "com.microsoft.Cubed", None)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text("utf-8"), re.S)
    assert len(blocks) >= 3
    exec("\n".join(blocks), {})


def test_the_manual_names_all_that_is_exported():
    manual = "".join((ROOT / f"docs/{page}.md").read_text("utf-8") for page in ("api", "compile"))
    manual += " ".join(f"{stem}{n}d" for stem in re.findall(r"(\w+)1d/2d/3d", manual) for n in "23")
    assert [name for name in vkconv.__all__ if not re.search(rf"\b{name}\b", manual)] == []


@pytest.mark.parametrize(("page", "word"), [("api", "a view"), ("compile", "writes=")])
def test_the_examples_of_writes_work(page, word):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text("utf-8"), re.S)
    (example,) = [block for block in blocks if word in block]
    exec(example, {"vkconv": vkconv})


def test_no_two_classes_share_a_name():
    paths = [
        path for top in ("ops", "vkrt", "perf", "tools") for path in (ROOT / top).rglob("*.py")
    ]
    source = "\n".join(path.read_text("utf-8") for path in paths)
    names = re.findall(r"^ *class _?(\w+)", source, re.M)
    assert [name for name in set(names) if names.count(name) > 1] == []


def test_no_shader_has_arithmetic_on_vectors_of_specialization_constants():
    """The validation layer folds it into a module that is not valid, for some of the values."""
    type_vector, spec_constant_op = 23, 52
    paths = [*(ROOT / "shaders/spv").glob("*.spv")]
    assert paths
    for path in paths:
        words, at, vectors = memoryview(path.read_bytes()).cast("I"), 5, set()
        while at < len(words):
            length, opcode = divmod(words[at], 1 << 16)
            if opcode == type_vector:
                vectors.add(words[at + 1])
            assert opcode != spec_constant_op or words[at + 1] not in vectors, path.name
            at += length
