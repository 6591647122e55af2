"""A number's value never decides which pipeline is built, unless its step then does nothing."""

import itertools

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, normal
from vkconv.functional.elementwise import function
from vkconv.reference import ops as reference_ops

X, MEAN = normal(2, 4, 8), normal(4)

USES = {
    "product": lambda ops, x, s: x * s,
    "slope": lambda ops, x, s: ops.leaky_relu(x, s),
    "bounds": lambda ops, x, s: ops.clip(x + s, -s, 2 * s),
    "norm's slope": lambda ops, x, s: ops.leaky_relu(ops.rms_norm(x, eps=s), s),
    "norm's bounds": lambda ops, x, s: ops.clip(ops.layer_norm(x, 8), -s / 2, s),
    "batch norm": lambda ops, x, s: ops.batch_norm(x, MEAN, MEAN * MEAN + 1, eps=s),
    "fill": lambda ops, x, s: ops.pad(x, 1, constant_values=s),
    "layer's scale and slope": lambda ops, x, s: ops.leaky_relu(ops.linear(x, X[0]) * s - s, s),
    "layer's gain": lambda ops, x, s: ops.relu(ops.linear(x, X[0])) * (s + 1),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", USES)
def test_later_values_share_the_first_ones_pipelines(open_device, name, compiled):
    device, counts = open_device(), set()
    x, use = vkconv.asarray(X), vkconv.compile(USES[name]) if compiled else USES[name]
    for s in (np.arange(1, 41, 2) / 8).tolist():
        assert_close(use(vkconv, x, s), USES[name](reference_ops, X.astype(float), s))
        counts.add(device.stats().pipelines)
    assert len(counts) == 1


def test_500_factors_make_one_pipeline(device):
    x = vkconv.asarray(X)
    for s in range(500):
        assert np.array_equal(x * s, X * s)
    assert device.stats().pipelines == 1


def test_numbers_that_happen_to_be_equal_make_no_other_chain(device):
    def chain(x, a, b, c):
        return (x * a + x * b) * c

    compiled = vkconv.compile(chain)
    for numbers in itertools.product([0, 2, 3], repeat=3):
        assert np.array_equal(compiled(X, *numbers), chain(X, *numbers))
    assert device.stats().pipelines == 1


def test_exponents_share_a_pipeline(device):
    raised = vkconv.compile(lambda x, n: function("pow", x, n) + 1)
    for n in (-2, -1, 0, 2, 3, 4):
        assert_close(raised(X, n), X.astype(float) ** n + 1)
    assert device.stats().pipelines == 1


def test_a_step_that_is_used_twice_counts_once(guarded):
    def squares(x):
        for _ in range(4):
            x = x * 0.9
            x = x * x
        return x

    assert np.array_equal(vkconv.compile(squares)(X), squares(X))
    assert guarded.stats().dispatches == 1


@pytest.mark.parametrize(("clips", "dispatches"), [(16, 1), (17, 2)])
def test_each_step_of_a_chain_can_have_its_own_numbers(guarded, clips, dispatches):
    def narrowed(ops, x):
        for i in range(clips):
            x = ops.clip(x, i / 20 - 1, 2 - i / 20)
        return x

    assert np.array_equal(vkconv.compile(narrowed)(vkconv, X), narrowed(np, X))
    assert guarded.stats().dispatches == dispatches
