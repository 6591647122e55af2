"""`compile` at "fast" and "half"."""

import pickle

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, normal

X, W = normal(8, 32), normal(32, 32) / 4


def layers(x, gain=1.0):
    return vkconv.linear(vkconv.linear(x, W) * gain, W)


def exact(x, gain=1.0):
    return x.astype(float) @ W.T * gain @ W.T


def test_half_rounds_between_the_layers_and_returns_float32(device):
    function = vkconv.compile(precision="half")(layers)
    assert "float16" in function.explain(x=X)
    assert function(X).dtype == np.float32
    assert_close(function(x=X), exact(X), 2e-3)


def test_half_keeps_a_large_argument_in_float32(device):
    large = vkconv.asarray(1e6 * X)
    assert_close(vkconv.compile(layers, precision="half")(large), exact(1e6 * X))


def test_half_repeats_a_call_that_overflows(device):
    with pytest.warns(RuntimeWarning, match="'linear.*overflows float16"):
        y = vkconv.compile(layers, precision="half")(100 * X, gain=400.0)
    assert_close(y, exact(100 * X, 400))


def test_the_precision_stays_with_a_method_a_copy_and_a_new_budget(device):
    class Model:
        @vkconv.compile(precision="half")
        def forward(self, x):
            return layers(x)

    function = vkconv.compile(layers, precision="half")
    budgeted = vkconv.compile(function, memory=1 << 30)
    for each in (Model().forward, pickle.loads(pickle.dumps(function)), budgeted):
        assert "float16" in each.explain(X)
        assert_close(each(X), exact(X), 2e-3)


def test_the_outer_functions_precision_holds(device):
    inner = vkconv.compile(layers, precision="half")
    assert_close(vkconv.compile(lambda x: inner(x))(X), exact(X))


def test_a_bad_precision():
    with pytest.raises(ValueError, match="compile: precision must be one of full, fast, half"):
        vkconv.compile(layers, precision="tf32")


@pytest.mark.parametrize(
    "ending",
    [lambda y: vkconv.argmax(y, axis=1), lambda y: y > 0, lambda y: vkconv.where(y > 0, y, 0.0)],
    ids=["argmax", "comparison", "where"],
)
def test_half_sees_an_overflow_that_reaches_no_result(device, ending):
    first, second = np.full((16, 16), 100, "f4"), np.diag(np.arange(1, 17, dtype="f4"))[:2]

    def function(x):
        return ending(vkconv.linear(vkconv.linear(x, first), second))

    x = np.full((1, 16), 300, "f4")
    with pytest.warns(RuntimeWarning, match="overflows float16"):
        y = vkconv.compile(function, precision="half")(x)
    assert np.array_equal(y.numpy(), function(x).numpy())


@pytest.mark.parametrize("part", [lambda y: y[:1], lambda y: vkconv.where([[1], [0]], y, 0)])
def test_a_watch_of_a_part_does_not_stand_for_the_whole(device, part):
    first, second = np.full((16, 16), 100, "f4"), np.eye(16, dtype="f4")[:2]

    def function(x):
        y = vkconv.linear(vkconv.linear(x, first), second)
        return y > 0, part(y).max() > 0

    x = np.repeat(np.float32([[1], [300]]), 16, 1)
    with pytest.warns(RuntimeWarning, match="overflows float16"):
        assert vkconv.compile(function, precision="half")(x)[0].numpy().all()


def test_a_compiled_function_keeps_its_precision_unless_given_another():
    fast = vkconv.compile(layers, precision="fast")
    assert vkconv.compile(fast, memory=1 << 30).settings.precision == "fast"
    assert vkconv.compile(fast, precision="full").settings.precision == "full"
