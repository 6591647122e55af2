"""The runner of stages, which both front ends use."""

import numpy as np

import vkconv
from tests.support.memory import freed_at_once
from tests.support.values import assert_close, normal
from vkconv.compiler import running, stages
from vkconv.compiler.plans import Sharing
from vkconv.compiler.stages import SlottedNode


def test_a_value_lasts_until_the_last_step_that_reads_it():
    nodes = [
        SlottedNode("first", 1, ["x"], ["a"]),
        SlottedNode("last", 5, ["a", "c"], ["y"]),
        SlottedNode("second", 1, ["a"], ["b", "unused"]),
        SlottedNode("between", 2, ["b", "x"], ["c"]),
    ]
    steps = stages.cut(nodes, ["y", "c"])
    assert [(step.on_host, step.nodes, step.outputs) for step in steps] == [
        (False, ["first", "second"], ["a", "b"]),
        (True, ["between"], ["c"]),
        (False, ["last"], ["y"]),
    ]
    values, alive = {"x": 1}, []

    def execute(step, inputs):
        alive.append("".join(sorted(values)))
        return [sum(inputs)] * len(step.outputs)

    stages.run(steps, values, execute, None)
    assert (alive, values) == (["x", "abx", "ac"], {"c": 2, "y": 3})


def test_under_a_budget_a_tensor_waits_on_the_host(device):
    steps, x = stages.cut([SlottedNode("node", 1, [], ["y"])], ["y"]), normal(2, 3, 4)
    values = {}
    with freed_at_once(device):
        stages.run(steps, values, lambda *_: [[vkconv.asarray(x).transpose(2, 0, 1), 7]], 1 << 20)
    assert np.array_equal(values["y"][0].host, x.transpose(2, 0, 1))
    assert values["y"][1] == 7


def test_plans_go_with_their_constants(device):
    stage, x, traces = stages.DeviceStage("test"), normal(8, 64), []

    def linear(inputs):
        traces.append(1)
        return [vkconv.linear(inputs[1], inputs[0]), inputs[0]]

    def run(weights):
        plans, call = stage.bind(linear, [weights, x], stages.StageSetup(device, Sharing()))
        return running.start(plans, call).finish()[0].numpy()

    with freed_at_once(device):
        for seed in range(2):
            weights = vkconv.pack(w := normal(64, 64, seed=seed))
            assert_close(run(weights), x @ w.T)
            assert_close(run(weights), x @ w.T)
        del weights
    assert len(traces) == 2
