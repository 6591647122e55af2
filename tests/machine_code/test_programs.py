"""Whole programs as machine code: `vkconv check`, ONNX's node cases, a network and the example."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageOps
from skimage.data import chelsea

import vkconv.onnx
from perf import networks
from tests.support.values import assert_close
from tools import onnx_coverage
from vkconv.kernels.policy import Target
from vkconv.measure import checks, config_checks, exact_checks, gradient_checks, op_checks

ROOT = Path(__file__).parents[2]
SHARES = 64


def every(name, values, brief_step):
    """Parametrizes a test. `--brief` keeps one value in `brief_step`."""
    cases = []
    for n, value in enumerate(values):
        marks = [pytest.mark.thorough] if n % brief_step else []
        cases.append(pytest.param(value, id=getattr(value, "name", None), marks=marks))
    return pytest.mark.parametrize(name, cases)


def assert_passed(verdicts):
    assert verdicts
    assert {name: str(each) for name, each in verdicts.items() if not each.passed} == {}


@every("check", checks.CHECKS, 5)
def test_check_conv(device, check):
    assert_passed(checks.verdicts(device, check))


@pytest.mark.one_mode
@every("check", exact_checks.CHECKS, 8)
def test_check_int8(device, check):
    assert_passed(checks.verdicts(device, check))


@every("check", checks.CHECKS, 9)
@pytest.mark.parametrize("operand", gradient_checks.OPERANDS)
def test_check_gradients(device, check, operand):
    assert_passed(gradient_checks.verdicts(device, check, operand))


@pytest.mark.one_mode
@every("check", config_checks.listing(Target(vkconv.device().info)), 23)
def test_check_configs(device, check):
    assert_passed({check.name: check.run(device)})


@pytest.mark.parametrize(
    "group",
    [
        pytest.param(each, marks=[pytest.mark.one_mode] * (each == "fusion"))
        for each in op_checks.GROUPS
    ],
)
def test_check_other_ops(device, cli, group):
    assert " 0 failed" in cli("check", group).out


@every("share", range(SHARES), 12)
def test_onnx_node_cases(share):
    """The page names the cases that are refused on every device.

    The cases share the default device, since building their pipelines takes most of the time.
    """
    page = onnx_coverage.TABLE.read_text("utf-8")
    for case in onnx_coverage.cases()[share::SHARES]:
        is_listed = f"`{case.name.removeprefix('test_')}`" in page
        assert (onnx_coverage.verdict(case) is not None) == is_listed, case.name


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [pytest.param("full", 1e-4, marks=pytest.mark.thorough), ("half", 1e-2)],
)
def test_resnet50_on_a_photograph(device, precision, tolerance):
    pixels = np.asarray(ImageOps.fit(Image.fromarray(chelsea()), (128, 128))) / 255
    x = np.moveaxis((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225), -1, 0)
    network = networks.resnet50()
    for side in network.graph.input[0].type.tensor_type.shape.dim[2:]:
        side.dim_value = 128
    model = network.SerializeToString()
    ours = vkconv.onnx.InferenceSession(model, precision=precision)
    feed = {ours.get_inputs()[0].name: x[None].astype(np.float32)}
    (logits,), (expected,) = (
        ours.run(None, feed),
        onnxruntime.InferenceSession(model).run(None, feed),
    )
    assert_close(logits, expected, tolerance)
    assert 281 <= logits.argmax() <= 285  # ImageNet's house cats.


@pytest.mark.thorough
@pytest.mark.one_mode
def test_the_example(device, tmp_path, monkeypatch):
    """It holds its own results to 1e-5."""
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/filter_bank.py"), run_name="__main__")
    assert (tmp_path / "out/feature_maps.png").exists()


def test_the_command_finds_the_shim_and_passes_on_arguments_and_status(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import sys, vkconv\n"
        "print((vkconv.asarray([1.0, 2.0]) + 3).numpy(), sys.argv[1:])\n"
        "sys.exit(7)\n"
    )
    command = [sys.executable, "-m", "tools.rdna3", "--counts", script, "--seed", "-m"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    heading, row, printed = done.stdout.splitlines()
    assert (heading.split()[0], row.split()[0]) == ("shader", "chain")
    assert (printed, done.stderr, done.returncode) == ("[4. 5.] ['--seed', '-m']", "", 7)


def test_a_run_that_leaves_out_a_shader_fails():
    test = "tests/machine_code/test_variants.py::test_the_ceiling_shader"
    command = [sys.executable, "-m", "tools.rdna3", "-m", "pytest", "--machine-code", "-n1", test]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    (listed,) = re.findall("Shaders that never ran: (.*)", done.stdout)
    assert "2 passed" in done.stdout
    assert "gemm" in listed.split(", ")
    assert "ceiling" not in listed
    assert done.returncode == 1
