"""Who owns which memory: results, bound values, constants and the device's."""

import contextlib
import itertools
import tracemalloc

import numpy as np
import pytest

import vkconv
import vkconv.onnx as ort
from perf.networks import Builder
from tests.support.memory import freed_at_once
from tests.support.onnx_models import assert_same, parsed
from tests.support.values import normal
from vkconv.core import context

X = normal(2, 3)
ALIASES = parsed("""g (float[2, 3] x) => (x, same, flat, k, also_k, y, also_y, turned, row, pair)
    <float[2] k = {1, 2}, int64[1] six = {6}, int64 zero = {0}> {
    same = Identity(x)  flat = Reshape(x, six)  also_k = Identity(k)
    y = Neg(x)  also_y = Identity(y)  turned = Transpose(y)  row = Gather(y, zero)
    pair = SequenceConstruct(x, y) }""")
EXPECTED = [X, X, X.ravel(), *[np.float32([1, 2])] * 2, -X, -X, -X.T, -X[0], [X, -X]]


@pytest.mark.parametrize("memory", [None, 1 << 20])
def test_no_result_shares_memory(memory):
    session, x = ort.InferenceSession(ALIASES, memory=memory), X.copy()
    for _ in range(2):
        *arrays, pair = results = session.run([*(o.name for o in ALIASES.graph.output)], {"x": x})
        assert_same(results, EXPECTED, 0)
        for first, second in itertools.combinations([x, *arrays, *pair], 2):
            assert not np.shares_memory(first, second)
        for array in (*arrays, *pair):
            array[...] = 9
    assert not np.shares_memory(*session.run(["y", "y"], {"x": x}))


@pytest.mark.parametrize("make", [np.array, vkconv.asarray])
def test_a_value_keeps_its_elements_when_their_source_is_written(make):
    session, x = ort.InferenceSession(ALIASES), make(X)
    values = session.run_with_ort_values(None, {"x": x})
    updated = [ort.OrtValue.ortvalue_from_numpy(0 * X, where) for where in ("cpu", "vulkan")]
    for value in updated:
        value.update_inplace(x)
    x[...] = 9
    values[5].update_inplace(0 * X)
    results = [value.numpy() for value in (*values, *updated)]
    assert_same(results, [*EXPECTED[:5], 0 * X, *EXPECTED[6:], X, X], 0)


def test_a_value_that_the_device_cannot_hold_is_a_copy_too():
    value = ort.OrtValue.ortvalue_from_numpy(source := np.ones(2), "vulkan")
    source[...] = 9
    assert value.numpy().tolist() == [1, 1]


@pytest.mark.parametrize("where", ["cpu", "vulkan"])
def test_outputs_may_be_bound_to_inputs(where):
    session = ort.InferenceSession(
        parsed("g (float[2, 3] a, float[2, 3] b) => (c, d) { c = Identity(b)  d = Identity(a) }")
    )
    binding = session.io_binding()
    values = [ort.OrtValue.ortvalue_from_numpy(x, where) for x in (X.copy(), -X)]
    for value, given, made in zip(values, "ab", "cd", strict=True):
        binding.bind_ortvalue_input(given, value)
        binding.bind_ortvalue_output(made, value)
    session.run_with_iobinding(binding)
    for copy in binding.copy_outputs_to_cpu():
        copy[...] = 9
    assert_same([value.numpy() for value in values], [-X, X], 0)


def test_loading_folds_what_is_cheap_and_opens_no_device(monkeypatch):
    b = Builder()
    turned = b.Transpose(b.Cast(b.Neg(normal(512, 512).astype(np.float16)), to=1))
    widened = b.DequantizeLinear(np.ones((512, 512), np.int8), np.float32(0.5))
    repeated = b.Expand(normal(512), [512, 512])
    total = b.Sum(turned, widened, repeated, b.Softmax(normal(512)))
    model = b.model({"x": [1, 512]}, b.MatMul("x", total))
    monkeypatch.setattr(context, "device", None)
    folded = ort.InferenceSession(model).__getstate__()[0]
    ops = [node.op for node in folded.nodes]
    assert sorted(ops) == ["DequantizeLinear", "Expand", "MatMul", "Softmax", "Sum"]


def test_the_host_holds_a_weight_once():
    b, w = Builder(), normal(1024, 1024)
    model = b.model({"x": ["N", 1024]}, b.MatMul("x", b.Transpose(w)))
    tracemalloc.start()
    try:
        session = ort.InferenceSession(model)
        for rows in (1, 8):
            session.run(None, {"x": w[:rows]})
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert w.nbytes < held < 1.5 * w.nbytes


CONTROL = parsed("""g (float[N, 64] x, int64[1] i) => (y) <bool yes = {1}, int64 two = {2}> {
    s = Shape(x)  ones = ConstantOfShape<value = float[1] {1}>(s)  w = Transpose(ones)
    a = MatMul(x, w)  b = MatMul(a, x)
    c = Loop(two, yes, b) <body = l (int64 n, bool p, float[N, 64] v) => (bool q, float[N, 64] u)
        { q = Identity(p)  t = Softmax(v)  u = Add(t, x) }>
    d = Scan(c) <num_scan_inputs = 1, body = s (float[64] r) => (float[64] e) { e = Softmax(r) }>
    total = ReduceSum<keepdims = 0>(d)  holds = Cast<to = 9>(total)
    y = If(holds) <then_branch = t () => (f) { g = Softmax(d)  f = Gather(g, i) },
                   else_branch = e () => (f) { f = Neg(d) }> }""")


def convolutions():
    b = Builder()
    y = b.conv(b.Relu(b.conv("x", 4, 16)), 16, 4)
    return b.model({"x": [1, 4, 96, 96]}, y), {"x": normal(1, 4, 96, 96)}


def bound_run(session, feed):
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array, "vulkan"))
    binding.bind_output(session.get_outputs()[0].name, "vulkan")
    session.run_with_iobinding(binding)


def plain_run(session, feed):
    session.run(None, feed)


@pytest.mark.parametrize("use", [plain_run, bound_run, ort.InferenceSession.explain])
@pytest.mark.parametrize("case", ["whole", "tiled", "control", "error"])
def test_the_devices_memory_goes_with_the_session(device, use, case):
    model, feed = convolutions()
    if case in ("control", "error"):
        model, feed = CONTROL, {"x": normal(3, 64), "i": np.array([7 if case == "error" else 1])}
    fails = case == "error" and use is not ort.InferenceSession.explain
    with freed_at_once(device):
        before = device.stats().bytes_in_use
        session = ort.InferenceSession(model, memory=400_000 if case == "tiled" else None)
        with pytest.raises(ort.InvalidArgument) if fails else contextlib.nullcontext():
            use(session, feed)
        if case == "tiled":
            assert "Tiled" in session.explain(feed)
        assert device.stats().bytes_in_use > before or use is ort.InferenceSession.explain
        del session
