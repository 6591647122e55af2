"""Programs that import onnxruntime themselves."""

import os
import subprocess
import sys
import venv

import onnx
import pytest

from tests.support.onnx_models import parsed
from tests.support.values import run_python

PROGRAM = """
import importlib.metadata, importlib.util, sys
import onnxruntime as rt, onnxruntime.backend
from onnxruntime.capi import _pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, RuntimeException
import beside
assert importlib.util.find_spec("onnxruntime") and InferenceSession is rt.InferenceSession
assert importlib.metadata.version("onnxruntime") == rt.__version__
print(__name__, sys.argv[1:], InferenceSession.__module__)
sys.exit(3)
"""
WHOSE = "import onnxruntime; print(onnxruntime.__name__)"


def launched(folder, *arguments, **environment):
    """The exit code and the output. Each variable in `environment` gets one more folder."""
    paths = {
        name: os.pathsep.join([str(path), *filter(None, [os.environ.get(name)])])
        for name, path in environment.items()
    }
    command = [sys.executable, "-m", "vkconv.onnx", *arguments]
    ran = subprocess.run(
        command, cwd=folder, env=os.environ | paths, stdout=subprocess.PIPE, text=True, check=False
    )
    return ran.returncode, ran.stdout


@pytest.mark.parametrize("how", [["program.py"], ["-m", "program"]])
def test_an_unchanged_program(tmp_path, how):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "beside.py").touch()
    expected = "__main__ ['-m', 'a b'] vkconv.onnx.session\n"
    assert launched(tmp_path, *how, "-m", "a b") == (3, expected)


def test_an_installed_command_is_not_hidden_by_a_folder_of_its_name(tmp_path):
    (about := tmp_path / "site/detect-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: detect\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[console_scripts]\ndetect = detect:main\n")
    main = "import sys, onnxruntime\ndef main(): print(onnxruntime.__name__, sys.argv); return 3"
    (about.parent / "detect.py").write_text(main)
    (tmp_path / "detect").mkdir()
    (tmp_path / "detect/__init__.py").touch()
    found = launched(tmp_path, "detect", "a b", PYTHONPATH=about.parent)
    assert found == (3, "vkconv.onnx ['detect', 'a b']\n")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no shebang lines")
@pytest.mark.parametrize(
    "text", [f"#!/usr/bin/env python3\n{WHOSE}", f"#!/bin/sh\n'{sys.executable}' -c '{WHOSE}'"]
)
def test_a_command_on_the_path(tmp_path, text):
    (command := tmp_path / "bin/detect").parent.mkdir()
    command.write_text(text)
    command.chmod(0o755)
    assert launched(tmp_path, "detect", PATH=command.parent) == (0, "vkconv.onnx\n")


def test_a_missing_command(tmp_path, capfd):
    assert launched(tmp_path, "no-such-command") == (1, "")
    assert "no script or command 'no-such-command'" in capfd.readouterr().err


CHILDREN = f"""
import multiprocessing, subprocess, sys

def work():
    {WHOSE}

if __name__ == "__main__":
    for method in {{"spawn", "forkserver"}} & {{*multiprocessing.get_all_start_methods()}}:
        (worker := multiprocessing.get_context(method).Process(target=work)).start()
        worker.join()
    subprocess.run([sys.executable, "-c", {WHOSE!r}], cwd="..")
"""


@pytest.mark.slow
def test_children_are_patched_too(tmp_path):
    (tmp_path / "parent.py").write_text(CHILDREN)
    children = 2 if os.name == "nt" else 3
    assert launched(tmp_path, "parent.py") == (0, "vkconv.onnx\n" * children)


def test_a_python_without_vkconv_keeps_its_own_onnxruntime_and_says_so(tmp_path):
    (builder := venv.EnvBuilder(symlinks=os.name != "nt")).create(tmp_path / "other")
    (tmp_path / "onnxruntime").mkdir()
    (tmp_path / "onnxruntime/__init__.py").write_text("whose = 'theirs'")
    python = builder.ensure_directories(tmp_path / "other").env_exe
    ran = run_python(f"""
        import os, subprocess
        os.environ["PYTHONPATH"] = {str(tmp_path)!r}
        vkconv.onnx.patch_onnxruntime()
        code = "import onnxruntime; print(onnxruntime.whose)"
        subprocess.run([{python!r}, "-c", code], cwd={str(tmp_path / "other")!r})
        """)
    assert ran.stdout == "theirs\n"
    assert "has no vkconv" in ran.stderr


@pytest.mark.slow
@pytest.mark.parametrize("before", ["import onnxruntime", ""])
def test_the_installed_tools_stay(tmp_path, before):
    model = parsed("""g (float[1, 2] x) => (float[1, 2] y)
        <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }""")
    onnx.save(model, path := tmp_path / "model.onnx")
    ran = run_python(f"""
        {before}
        vkconv.onnx.patch_onnxruntime()
        vkconv.onnx.patch_onnxruntime()
        import onnxruntime.transformers.fusion_options
        from onnxruntime import quantization
        from onnxruntime.capi._pybind_state import Fail, quantize_matmul_4bits
        from onnxruntime.quantization.quant_utils import QuantType
        assert onnxruntime is vkconv.onnx and Fail is vkconv.onnx.Fail
        assert quantization.QuantType is QuantType and not hasattr(onnxruntime, "training")
        quantization.quantize_dynamic({str(path)!r}, {str(path)!r})
        session = onnxruntime.InferenceSession({str(path)!r})
        print(session.run(None, {{"x": np.float32([[1, 1]])}})[0].round())
        """)
    assert ran.stdout == "[[4. 6.]]\n", ran.stderr


def test_the_patch_needs_no_onnxruntime():
    ran = run_python("""
        import importlib.metadata, pathlib, sys, vkconv.onnx
        sys.path = [each for each in sys.path if not pathlib.Path(each, "onnxruntime").is_dir()]
        vkconv.onnx.patch_onnxruntime()
        import onnxruntime.capi.onnxruntime_pybind11_state as state, onnxruntime
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
        print(onnxruntime is vkconv.onnx, state.Fail is vkconv.onnx.Fail)
        print(hasattr(onnxruntime, "quantization"), hasattr(state, "quantize_matmul_4bits"))
        """)
    assert ran.stdout == "True True\nFalse False\n", ran.stderr
