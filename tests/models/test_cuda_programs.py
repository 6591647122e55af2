"""Published programs, unchanged, on the CPU and under `python -m vkconv.torch`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from tests.support.onnx_models import assert_same

pytestmark = pytest.mark.models

PROGRAMS = Path(__file__).parent / "programs" / "cuda"
OFFLINE = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
PRODUCTS = re.compile(r"conv|mm\b|\bmv\b|linear\b|attention|norm")


def run(folder, script, *python):
    """The program's results, and the last line of its errors. Its settings go to its folder."""
    (settings := folder / "Ultralytics").mkdir(parents=True)
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    shutil.copy(font, settings / "Arial.ttf")  # Else Ultralytics would download one.
    places = dict.fromkeys(("YOLO_CONFIG_DIR", "KERAS_HOME"), str(folder))
    env = os.environ | OFFLINE | places | {"KERAS_BACKEND": "torch", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *python, PROGRAMS / script, folder / "result.npz"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(np.load(folder / "result.npz")), done.stderr


def results(folder, script):
    theirs, _ = run(folder / "theirs", script)
    ours, errors = run(folder / "ours", script, "-m", "vkconv.torch")
    (on_cpu,) = re.findall(r"vkconv: ran on .*; on the CPU: (.*)", errors)
    assert not PRODUCTS.search(on_cpu)
    return theirs, ours


def assert_alike(theirs, ours):
    for name, expected in theirs.items():
        assert expected.size, name
        assert_same(ours[name], expected, 1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "detection",
        "detector_training",
        "fine_tuning",
        "instances",
        "keras_fit",
        "lightning_trainer",
        "segmentation",
        "sentences",
    ],
)
def test_a_program_agrees_with_the_cpu(tmp_path, name):
    assert_alike(*results(tmp_path, f"{name}.py"))


def test_diffusion(tmp_path):
    """In float16 the CPU's own pictures are further than 1e-3 from the true ones."""
    theirs, ours = results(tmp_path, "diffusion.py")
    assert_same(ours["float32"], true := theirs["float32"], 1e-3)
    own, cpus = (np.abs(side["float16"] - true) for side in (ours, theirs))
    assert own.mean() < min(1e-3, 1.25 * cpus.mean())


def test_whisper(tmp_path):
    theirs, ours = results(tmp_path, "transcription.py")
    del theirs["moved"]
    assert_alike(theirs, ours)
    assert 0 < ours["moved"][1:].max() <= 500_000  # The weights go up for the first token.
