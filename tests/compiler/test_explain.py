"""`explain`, with its bytes, arithmetic and bounds. No test asserts a speed."""

import re

import numpy as np
import pytest

import vkconv
import vkconv.onnx
from perf.cards import CARDS
from tests.support.budgets import tile_count
from tests.support.onnx_models import parsed
from tests.support.values import normal
from vkconv.compiler import ceilings
from vkconv.compiler.roofline import Ceilings, Demand

X, W = normal(1, 8, 32, 32), vkconv.pack(normal(8, 8, 3, 3) / 8)
FLOPS = 2 * X.size * 8 * 9


def layer(x):
    return vkconv.relu(vkconv.conv2d(x, W, padding=1))


def test_a_row_for_each_step_and_then_the_totals(device):
    function = vkconv.compile(lambda x: vkconv.softmax(layer(x)))
    plan = function.explain(X)
    header, first, second, total, arena = plan.splitlines()
    assert re.search("MB moved +GFLOP +bound +estimated ms$", header)
    assert "conv2d + relu" in first
    assert "softmax" in second
    assert total.startswith("Total: 2 dispatches, 1 barriers")
    assert "measured" not in total
    assert arena.startswith("Arena:")
    assert plan.totals[:4] == (2, 1, pytest.approx(4 * X.nbytes + W.nbytes, rel=0.05), FLOPS)


def test_timings_are_set_beside_ceilings_that_are_measured_once(device, monkeypatch):
    monkeypatch.setattr(ceilings, "_measured", {})
    function = vkconv.compile(layer)
    header, step, total, time, _ = function.explain(X, timed=True).splitlines()
    assert re.search("ms +GB/s +GFLOPS +of ceiling$", header)
    assert step.endswith("%")
    assert "at the measured ceilings" in total
    assert re.fullmatch(r"Time: [\d.,]+ ms, \d+% of the ceilings\.", time)
    before = device.stats().dispatches
    assert total in function.explain(X, timed=True)
    assert device.stats().dispatches - before == 3


def test_a_clock_that_stands_still_gives_no_share(device, monkeypatch):
    monkeypatch.setattr(ceilings, "_measured", {})
    monkeypatch.setattr(device.runtime, "time", lambda record: 0.0)
    plan = vkconv.compile(layer).explain(X, timed=True)
    assert "%" not in plan
    assert "measured" not in plan


@pytest.mark.parametrize(
    ("function", "elements"),
    [
        (lambda x: -x[:, 2:4], 2 * 2048),
        (lambda x: -x[..., ::4], 2 * 2048),
        (lambda x: x + x[:, :, :1, :1], 2 * 8192 + 8),
        (lambda x: x, 2 * 8192),
    ],
)
def test_gaps_and_repeats_are_not_counted(device, function, elements):
    assert vkconv.compile(function).explain(X).totals.moved_bytes == 4 * elements


def test_steps_that_do_not_depend_on_each_other_need_no_barrier(device):
    assert vkconv.compile(lambda x: (-x[0, 0], -x[0, 1:])).explain(X).totals[:2] == (2, 0)


def test_the_longest_of_three_times_is_the_bound():
    limits = Ceilings.nominal(CARDS["navi31"])
    product = Demand(1, 1, moved_bytes=96_000_000, flops=9_210_000_000, unit="floats")
    assert limits.bound(product) == "arithmetic"
    assert limits.estimate(product).estimated_seconds == pytest.approx(153e-6)
    assert limits.bound(on_matrices := product._replace(unit="matrices")) == "memory"
    assert limits.estimate(on_matrices).estimated_seconds == pytest.approx(103e-6)
    assert limits.bound(Demand(1, 0, 96_000, 9_210_000, "floats")) == "launch"


def test_a_tiled_plan_counts_every_tile(device):
    x = np.tile(X, (2, 2))
    tiled = vkconv.compile(layer, memory=x.nbytes)
    plan = tiled.explain(x)
    tiled(x)
    before = device.stats().dispatches
    tiled(x)
    assert plan.totals.dispatches == device.stats().dispatches - before >= tile_count(plan) > 1
    assert plan.totals.flops >= 4 * FLOPS
    assert f"All tiles: {plan.totals.dispatches} dispatches" in plan


def test_a_session_adds_up_its_stages(device):
    model = parsed(
        """g (float[4, 8] x) => (y) {
        r = Neg(x)  at = NonZero(r)  f = Cast<to = 1>(at)  y = Exp(f) }"""
    )
    plan = vkconv.onnx.InferenceSession(model).explain({"x": normal(4, 8)})
    counts = [int(n) for n in re.findall(r"Total: (\d+) dispatches", plan)]
    assert len(counts) > 1
    assert plan.totals.dispatches == sum(counts)
    assert f"All stages, once each: {sum(counts)} dispatches" in plan
