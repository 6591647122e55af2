"""Recurrent steps as GPUs run them: a team for each unit."""

import math

import pytest

from tests.onnx.operators.test_sound import layer
from tests.support.onnx_models import agrees
from tests.support.vendors import GPUS
from vkconv.core.dtypes import FLOAT32
from vkconv.core.view import View
from vkconv.ir.activations import Activation
from vkconv.ir.recurrent import Recurrence
from vkconv.kernels.lower import lower
from vkconv.kernels.policy import Target


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("op", "gates", "units", "disable"),
    [("LSTM", 4, 140, ()), ("GRU", 3, 37, ()), ("RNN", 1, 12, ["collectives"])],
)
def test_teams_agree_with_onnxruntime(open_device, op, gates, units, disable):
    open_device(guarded=True, architecture="unknown", kind="discrete", disable=disable)
    inputs, outputs = layer(op, gates, units, 2, times=5), 2 + (op == "LSTM")
    agrees(op, *inputs, hidden_size=units, direction="bidirectional", outputs=outputs)


@pytest.mark.parametrize("units", [64, 128, 250, 512, 2048])
def test_a_step_has_a_workgroup_for_each_core_as_far_as_its_units_go(units):
    info, states = GPUS["navi31"], (1, 1, 2, units)
    shapes = {"x": (3, 1, 1, 4, units), "r": (1, 4, units, units), "y": (3, *states)}
    views = {role: View.dense(s, FLOAT32) for role, s in (shapes | {"initial": states}).items()}
    op = Recurrence("lstm", (False,), (Activation("tanh"),) * 3)
    steps = lower(op, views, Target(info)).schedule.dispatches
    assert len(steps) == 3
    assert math.prod(steps[0].grid) >= min(info.cores, units // 2)
