"""A plan that is resized is the very plan that the passes would make."""

import numpy as np
import pytest

import vkconv
from tests.support.growing import Grower
from tests.support.unbuilt import UnbuiltRuntime, assert_same_work
from tests.support.values import assert_close, normal
from tests.support.vendors import GPUS
from vkconv.compiler import running
from vkconv.compiler.calls import FunctionCall, Settings, bound
from vkconv.compiler.plans import Plans

CARDS = ["own", "navi31", "bmg", "ampere", "m1", "mali"]


def resizable():
    return Plans("f", origin=lambda: None)


@pytest.fixture
def pose(open_device):
    def open_one(card):
        own = vkconv.device().info
        host = {name: getattr(own, name) for name in ("index", "memory", "max_allocation")}
        fields = {} if card == "own" else vars(GPUS[card]) | host
        return open_device(runtime=UnbuiltRuntime, staging=False, **fields)

    return open_one


def resized_and_equal(function, shapes, precision="full"):
    """How many of the plans were resized."""
    plans, count = resizable(), 0
    for shape in shapes:
        own = bound("f", FunctionCall(function, (np.ones(shape, "f4"),), Settings(None, precision)))
        planned = plans.planned(own)
        if not planned.has_layers:
            count += 1
            in_full = plans.planned(own, in_full=True).runnable.replay.description
            assert_same_work(planned.runnable.replay.description, in_full)
    return count


WEIGHTS = [
    vkconv.pack(normal(*shape))
    for shape in ((16, 3, 3, 3), (16, 1, 5, 5), (32, 16, 1, 1), (96, 32))
]


def line_reader(x):
    first, depthwise, pointwise, qkv = WEIGHTS
    y = vkconv.conv2d(
        vkconv.relu(vkconv.conv2d(x, first, None, 2, 1)), depthwise, None, 1, 2, 1, 16
    )
    y = vkconv.conv2d(y * vkconv.sigmoid(vkconv.mean(y, (2, 3), keepdims=True)), pointwise)
    rows = vkconv.avg_pool2d(y, (4, 2)).reshape(x.shape[0], 32, -1).mT
    heads = vkconv.linear(vkconv.layer_norm(rows, 32), qkv).reshape(*rows.shape[:2], 3, 2, 16)
    q, k, v = heads.transpose(2, 0, 3, 1, 4)
    return vkconv.softmax(vkconv.attention(q, k, v), -2), vkconv.concat([y, y * 2], 1)[..., 1:]


@pytest.mark.parametrize(("card", "precision"), [*zip(CARDS, ["full", "half"] * 3, strict=True)])
def test_a_line_reader_at_many_widths(pose, card, precision):
    pose(card)
    widths = np.random.default_rng(0).choice(np.arange(140, 330), 12, replace=False)
    shapes = [(1 + (at > 8), 3, 8, int(width)) for at, width in enumerate(widths)]
    assert resized_and_equal(line_reader, shapes, precision) == len(shapes) - 1


@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 90), marks=[pytest.mark.slow, pytest.mark.thorough])]
)
def test_random_graphs(pose, seeds):
    resized = 0
    for seed in seeds:
        pose(CARDS[seed % len(CARDS)])
        widths = np.random.default_rng(seed).choice(np.arange(34, 60), 5, replace=False)

        def function(x, seed=seed):
            return Grower(vkconv, seed, np.float32).grow(x, 4)

        resized += resized_and_equal(function, [(1, 8, 6, int(width)) for width in widths])
    assert resized >= len(seeds)


def test_a_decision_on_a_size_is_noticed(device):
    traced = []

    def function(x):
        traced.append(1)
        return x[:-1] * 2 if x.shape[0] % 2 else x[1:] + 1

    plans = resizable()
    for size in range(40, 50):
        y = running.start(plans, FunctionCall(function, (x := normal(size),), Settings())).finish()
        assert_close(y, x[:-1] * 2 if size % 2 else x[1:] + 1)
    assert len(traced) == 3


def test_a_size_that_no_guard_can_generalize_is_given_up(device):
    traced = []

    def function(x):
        traced.append(type(x.shape[0]) is not int)
        return x + np.arange(len(x), dtype=np.float32)

    plans = resizable()
    for size in range(40, 50):
        y = running.start(plans, FunctionCall(function, (x := normal(size),), Settings())).finish()
        assert_close(y, x + np.arange(size))
    assert traced == [False, *[True] * 4, *[False] * 5]


def test_a_users_function_sees_only_integers(device):
    seen = []
    compiled = vkconv.compile(lambda x: seen.append(type(x.shape[0])) or x + 1)
    for size in (40, 41, 42):
        compiled(normal(size))
    assert seen == [int] * 3
