"""A compiled function follows what it has captured, at known shapes as at new ones."""

import functools
import types

import numpy as np
import pytest

import vkconv

X = np.ones(3, np.float32)
SCALE = np.ones(3)


def scaled_by_a_global(x):
    return x * (SCALE + 0)


@pytest.mark.parametrize(
    "use",
    [
        lambda w: lambda x: x * w,
        lambda w: lambda x: x * w[::-1],
        lambda w: lambda x: x * (w + 0),
        lambda w: lambda x: x * float(w[0]),
        lambda w: lambda x: x * vkconv.sqrt(w * w),
        lambda w: lambda x, layers=({"w": w},): x * layers[0]["w"].astype("f2"),
        lambda w: functools.partial(lambda by, x: x * by.w.copy(), types.SimpleNamespace(w=w)),
        lambda w: functools.partial(lambda by, x: x * next(iter(by.values())), {1: w}.copy()),
        lambda w: functools.partial(lambda by, x: x * by(), iter([w] * 9).__next__),
    ],
)
@pytest.mark.parametrize("kind", [np.array, vkconv.asarray])
def test_an_array_that_changes_in_place(use, kind):
    w = kind([1.0, 1, 1])
    function = vkconv.compile(use(w))
    assert function(X).tolist() == [1] * 3
    w *= 5
    assert function(X).tolist() == function(X[None]).tolist()[0] == [5] * 3


def test_names_that_are_bound_anew(monkeypatch):
    class Layer:
        def __init__(self):
            self.w, self.gain = vkconv.pack(X), 1.0

        def inner(self, x):
            return x * self.w * self.gain

        @vkconv.compile
        def __call__(self, x):
            return self.inner(scaled_by_a_global(x))

    layer = Layer()
    outer = vkconv.compile(lambda model, x: model(x))
    for change, expected in [
        (lambda: None, 1),
        (lambda: setattr(layer, "w", vkconv.pack(2 * X)), 2),
        (lambda: setattr(layer, "gain", 3.0), 6),
        (lambda: monkeypatch.setitem(globals(), "SCALE", SCALE * 5), 30),
    ]:
        change()
        assert layer(X).tolist() == outer(layer, X).tolist() == [expected] * 3


def test_a_global_is_told_from_an_attribute_of_its_name(monkeypatch):
    traces = []
    function = vkconv.compile(lambda x: traces.append(0) or vkconv.mean(x))
    for _ in range(3):
        monkeypatch.setitem(globals(), "mean", function(X))
    assert len(traces) == 1


def test_nothing_else_makes_it_trace_again():
    traces, state = [], {"w": np.ones(3), "frames": 0}
    model = types.SimpleNamespace(packed=vkconv.pack(source := np.ones(3)), steps=0)

    @vkconv.compile
    def function(x):
        traces.append(x.shape)
        scratch = np.zeros(3)
        for at in range(2):
            scratch[at] = 1
            x = x + scratch
        return x * state["w"] * model.packed

    for x in (X, X[None]) * 3:
        assert function(x).numpy().ravel().tolist() == [3, 2, 1]
        source += 1
        state["frames"] += 1
        model.steps += 1
    assert traces == [(3,), (1, 3)]
