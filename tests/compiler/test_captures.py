"""A compiled function follows what it has captured, at known shapes as at new ones."""

import collections
import contextlib
import enum
import functools
import pathlib
import types

import numpy as np
import onnx
import pytest

import vkconv
from vkconv.compiler.references import references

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
        lambda w: lambda x, by=types.MappingProxyType({1: w}): x * (by[1] + 0),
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


Mode = enum.Enum("Mode", "A B")


@pytest.mark.parametrize(
    ("use", "first", "second"),
    [
        (lambda x, v: v(x), vkconv.sum, vkconv.mean),
        (lambda x, v: x * float(v(2)), np.sqrt, np.square),
        (lambda x, v: x[v], slice(1), slice(2)),
        (lambda x, v: x * len(v), range(1), range(2)),
        (lambda x, v: x * (2 if v is Mode.A else 3), Mode.A, Mode.B),
        (lambda x, v: x * ("a" in v), {"a"}, {"b"}),
        (lambda x, v: x * len(str(v)), pathlib.Path("a"), pathlib.Path("ab")),
        (lambda x, v: x * sum(v), collections.deque([1]), collections.deque([2])),
        (lambda x, v: x * v, np.ma.array(X), np.ma.array(2 * X)),
        (lambda x, v: x * v[:3], np.broadcast_to(1.0, 1 << 26), np.broadcast_to(2.0, 1 << 26)),
    ],
)
def test_a_name_for_any_kind_of_value(use, first, second):
    value = first

    def function(x):
        return use(vkconv.asarray(x), value)

    compiled = vkconv.compile(function)
    before = compiled(X).tolist()
    value = second
    assert compiled(X).tolist() == function(X).tolist() != before


def test_keys_and_attributes_whose_names_are_computed():
    class Wrapper:
        def __init__(self, **items):
            self.items = items

        def __getattr__(self, name):
            return self.items[name]

    params, model = {"bias": 0, "w0": X}, types.SimpleNamespace(gain0=1)
    wrapper = Wrapper(scale=1)

    @vkconv.compile
    def function(x, at=0):
        return x * params[f"w{at}"] * getattr(model, f"gain{at}") * wrapper.scale + params["bias"]

    for owner, name, value, expected in [
        (params, "w0", X, 1),
        (params, "w0", 2 * X, 2),
        (vars(model), "gain0", 3, 6),
        (wrapper.items, "scale", 5, 30),
    ]:
        owner[name] = value
        assert function(X).tolist() == [expected] * 3


def test_what_a_base_class_reads_and_what_is_made_on_first_use():
    class Base:
        def forward(this, x):  # noqa: N805
            return x * this.gain

    class Layer(Base):
        gain, w = 1, None

        @vkconv.compile
        def forward(self, x):
            if self.w is None:
                self.w = X.copy()
            return super().forward(x) * self.w

    layer = Layer()
    assert layer.forward(X).tolist() == [1] * 3
    layer.w = 2 * X
    assert layer.forward(X).tolist() == [2] * 3
    layer.gain = 3
    assert layer.forward(X).tolist() == [6] * 3


def test_what_only_the_caller_changes_makes_no_new_plan():
    traces = []

    class Meter:
        frames, mean, gain = 0, 0.0, 2

        @vkconv.compile
        def step(self, x):
            traces.append(0)
            return x.mean() * self.gain

        def __call__(self, x):
            self.frames += 1
            self.mean += float(self.step(x))

    meter = Meter()
    for _ in range(3):
        meter(X)
    assert (meter.mean, len(traces)) == (6, 1)


def test_an_array_that_only_gives_its_shape():
    traces = []
    function = vkconv.compile(lambda x: traces.append(0) or x * frame.shape[0])
    for frame in (np.zeros(2), np.ones(2), np.ones(3)):
        assert function(X)[0] == len(frame)
    assert len(traces) == 2


def test_through_a_decorator_an_operator_and_a_mapping():
    options = collections.UserDict(gain=1)

    class Gain:
        def __mul__(self, x):
            return x * options["gain"]

    gain = Gain()

    @vkconv.compile
    @contextlib.contextmanager(lambda: (yield))()
    def function(x):
        return gain * x

    for value in (1, 2):
        options["gain"] = value
        assert function(X).tolist() == [value] * 3


def test_installed_libraries_are_not_searched():
    def function(x):
        return np.linalg.norm(x) + np.float32(onnx.helper.make_node.__name__)

    assert [value for _, value in references((function,))] == [function, np, onnx]
