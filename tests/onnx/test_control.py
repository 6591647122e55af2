"""Branches, loops, sequences, functions, and shapes that depend on values."""

import threading

import numpy as np
import pytest

import vkconv.onnx as ort
from perf.networks import Builder
from tests.support.onnx_models import (
    assert_agrees,
    assert_same,
    parsed,
    run_node,
)
from tests.support.values import normal, run_python

X = normal(3, 4)
FOREVER = """g (float[3, 4] x) => (float[3, 4] y) <bool yes = {1}> {
    y = Loop("", yes, x) <body = b (int64 i, bool c, float[3, 4] v) => (bool d, float[3, 4] w)
        { d = Identity(c)  w = Tanh(v) }> }"""


def outline(session, feed):
    lines = session.explain(feed).splitlines()
    return [line for line in lines if line.startswith(("Stage", "On the host"))]


def test_a_branch_on_a_shape_is_folded_when_planning():
    model = parsed(
        """g (float[N, M] x) => (y) <int64 one = {1}, int64[1] axes = {1}> {
        r = Relu(x)  s = Shape(r)  m = Gather(s, one)  c = Equal(m, one)
        z = If(c) <then_branch = t () => (a) { a = Squeeze(r, axes) },
                   else_branch = e () => (a) { a = Identity(r) }>
        y = Neg(z) }"""
    )
    session = assert_agrees(model, {"x": X}, {"x": X[:, :1]})
    assert outline(session, {"x": X}) == []


def test_nested_branches_on_values_run_only_what_is_chosen():
    model = parsed("""g (float[3, 4] x, int64[1] i) => (y) <float zero = {0}> {
        total = ReduceSum<keepdims = 0>(x)  c = Greater(total, zero)
        y = If(c) <then_branch = t () => (a) <int64 three = {3}> {
                d = Less(i, three)
                a = If(d) <then_branch = u () => (b) { b = Gather(x, i) },
                           else_branch = v () => (b) { b = Neg(x) }> },
            else_branch = e () => (a) { a = Transpose(x) }> }""")
    assert_agrees(model, *({"x": s * abs(X), "i": np.array([i])} for s in (1, -1) for i in (2, 7)))


def test_a_shape_after_non_zero_takes_two_stages():
    model = parsed("""g (float[N] x) => (y) <float zero = {0}> {
        c = Greater(x, zero)  i = NonZero(c)  kept = Gather(x, i)  s = Shape(kept)
        ones = ConstantOfShape<value = float[1] {1}>(s)  y = Add(kept, ones) }""")
    session = assert_agrees(model, *({"x": x} for x in (X.ravel(), X[0], -abs(X[0]), X[0, :0])))
    assert outline(session, {"x": X.ravel()}) == ["Stage 1:", "Stage 2:"]


@pytest.mark.parametrize(("trips", "limit"), [(0, 9), (3, 1e9), (50, 100)])
def test_a_loop_with_state_captures_and_scan_outputs(trips, limit):
    model = parsed("""g (float[3, 4] x, int64 trips, float limit) => (y, rows) <bool yes = {1}> {
        step = Abs(x)
        y, rows = Loop(trips, yes, x) <body = b (int64 i, bool c, float[3, 4] v)
            => (bool d, float[3, 4] w, float[4] row) <int64 three = {3}> {
            w = Add(v, step)  total = ReduceSum<keepdims = 0>(w)  d = Less(total, limit)
            at = Mod(i, three)  row = Gather(w, at) }> }""")
    assert_agrees(model, {"x": X, "trips": np.array(trips), "limit": np.array(limit, "f4")})


def test_constants_in_a_loop_are_folded_and_fail_only_where_they_are_reached():
    model = parsed("""g (float[3, 4] x, int64 trips, bool bad) => (y, rows) <bool yes = {1}> {
        y, rows = Loop(trips, yes, x) <body = b (int64 i, bool c, float[3, 4] v)
            => (bool d, float[3, 4] w, float row) {
            d = Identity(c)  k = Constant<value_floats = [1.0, 2.0]>()
            at = Constant<value_int = 1>()
            row = Gather(k, at)
            step = If(bad) <then_branch = t () => (a) { far = Add(at, at)  a = Gather(k, far) },
                            else_branch = e () => (a) { a = Neg(row) }>
            w = Add(v, step) }> }""")
    feed = {"x": X, "trips": np.array(2), "bad": np.array(False)}
    session = ort.InferenceSession(model)
    assert_same(session.run(None, feed), [X - 2 - 2, np.float32([2, 2])])
    assert "Constant" not in session.explain(feed)
    with pytest.raises(ort.InvalidArgument, match="got 2"):
        session.run(None, feed | {"bad": np.array(True)})


def test_a_host_step_downloads_a_value_once(device):
    model = parsed("""g (float[3, 4] x) => (y) {
        r = Relu(x)  a = Cast<to = 11>(r)  b = Cast<to = 11>(r)  y = Add(a, b) }""")
    assert_agrees(model, {"x": X})
    assert device.stats().bytes_downloaded == X.nbytes


def test_a_scan_backward_along_other_axes():
    model = parsed("""g (float[3, 4] x, float[3] first) => (last, sums) {
        doubled = Add(x, x)
        last, sums = Scan(first, doubled) <num_scan_inputs = 1,
            scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[3] s, float[3] item) => (float[3] t, float[3] u)
                { t = Add(s, item)  u = Relu(t) }> }""")
    assert_agrees(model, {"x": X, "first": normal(3)})


def test_sequences_in_a_loop_and_as_inputs_and_outputs():
    model = parsed("""g (float[3, 4] x, seq(float[4]) given) => (stacked, all)
        <bool yes = {1}> {
        rows = SplitToSequence<keepdims = 0>(x)  n = SequenceLength(rows)
        all = Loop(n, yes, given) <body = b (int64 i, bool c, seq(float[4]) s)
            => (bool d, seq(float[4]) t) {
            d = Identity(c)  row = SequenceAt(rows, i)  e = Exp(row)  t = SequenceInsert(s, e) }>
        stacked = ConcatFromSequence<axis = 1, new_axis = 1>(all) }""")
    assert_agrees(model, {"x": X, "given": [normal(4)]})


def test_a_models_own_function_may_use_one_of_onnxs():
    model = parsed("""g (float[3, 4] x) => (y) { a = own.Twice(x)  y = own.Twice(a) }
        <domain: "own", opset_import: ["": 21]>
        Twice (v) => (w) { s = Shrink<lambd = 0.3>(v)  w = Add(s, s) }""")
    assert_agrees(model, {"x": X})


def test_types_that_the_device_lacks_stay_on_the_host():
    model = parsed("""g (int16[5] x) => (y, z) <double third = {0.333333333333}> {
        twice = Add(x, x)  f = Cast<to = 1>(twice)  r = Relu(f)  y = Cast<to = 5>(r)
        d = Cast<to = 11>(r)  z = Mul(d, third) }""")
    session = ort.InferenceSession(model)
    x = np.int16([20000, -3, 5, 7, 9])
    assert_same(session.run(None, {"x": x}), [y := np.maximum(x + x, 0), y * 0.333333333333], 0)
    assert outline(session, {"x": x}) == ["On the host: Add, Cast.", "On the host: Cast, Mul."]
    with pytest.raises(ort.NotImplemented, match=r"Conv node .* has no float64"):
        run_node("Conv", np.ones((1, 1, 3)), np.ones((1, 1, 3)))


def test_a_result_of_a_type_that_the_device_has_goes_back_to_it():
    model = parsed("""g (double[3, 4] x) => (y) <int64[1] k = {2}> {
        top, places = TopK(x, k)  a = Neg(places)  nan = IsNaN(top)  y = Where(nan, places, a) }""")
    session = assert_agrees(model, feed := {"x": X.astype(np.float64)})
    assert outline(session, feed) == ["On the host: TopK, IsNaN."]


def test_a_loop_that_never_ends_answers_ctrl_c_and_terminate():
    session, options = ort.InferenceSession(parsed(FOREVER)), ort.RunOptions()
    threading.Timer(0.3, setattr, [options, "terminate", True]).start()
    with pytest.raises(ort.Fail, match="terminate"):
        session.run(None, {"x": X}, options)
    code = f"""
        import _thread, signal, threading, vkconv.onnx
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        session = vkconv.onnx.InferenceSession({parsed(FOREVER).SerializeToString()!r})
        try:
            threading.Timer(1, _thread.interrupt_main).start()
            session.run(None, dict(x=np.ones((3, 4), "f4")))
        except KeyboardInterrupt:
            print(vkconv.relu([2]).item())
        """
    assert run_python(code).stdout == "2.0\n"


def test_an_overflow_before_a_decision_is_found_at_half_precision():
    b = Builder()
    large = b.Relu(b.Conv(b.conv("x", 4, 4), b.normal(4, 4, 1, 1, scale=3e3)))
    model = b.model(
        {"x": [1, 4, 3, 3]}, b.Cast(b.ArgMax(b.MaxPool(large, kernel_shape=[2, 2]), axis=1), to=1)
    )
    with pytest.warns(RuntimeWarning, match="overflows float16"):
        assert_agrees(model, {"x": 300 * normal(1, 4, 3, 3)}, precision="half")


@pytest.mark.parametrize(
    "nodes",
    [
        "d = Gather(table, at)  y = Cast<to = 1>(d)",
        "c = Less(x, x)  d = Where(c, two, table)  y = Cast<to = 1>(d)",
        "s = Shape(x)  d = ConstantOfShape<value = double[1] {3}>(s)  y = Pow(x, d)",
        "d = Cast<to = 11>(x)  k = Constant<value_ints = [2]>()  v, y = TopK(d, k)",
        "p = Pow(x, two)  y = Relu(p)",
        "d = CastLike(x, two)  e = Tanh(d)  s = Softmax(e)  y = CastLike(s, x)",
        "d = Cast<to = 11>(x)  s = CumSum(d, one)  y = MatMul(s, table)",
        'd = Cast<to = 11>(x)  e = Einsum<equation = "ij,j->ij">(d, table)  y = ArgMax(e)',
    ],
)
def test_float64_that_meets_a_tensor(nodes):
    constants = "double[4] table = {0.1, 1e-9, 3, 4}, double two = {2}, int64 one = {1}"
    model = parsed(f"g (float[3, 4] x, int64[2] at) => (y) <{constants}> {{ {nodes} }}")
    assert_agrees(model, {"x": X, "at": np.array([3, -4])})


def test_small_values_on_the_device_stay_float32_at_half_precision():
    model = parsed("""g (float[8, 8] x, float[8, 8] w, bool[8] keep) => (y) {
        a = MatMul(x, w)  b = Compress<axis = 0>(a, keep)  c = MatMul(b, w)  y = MatMul(c, w) }""")
    feed = {"x": normal(8, 8) * 1e-8, "w": normal(8, 8, seed=1), "keep": np.arange(8) > 1}
    session = assert_agrees(model, feed, tolerance=1e-2, precision="half")
    on_device = feed | {"x": ort.OrtValue.ortvalue_from_numpy(feed["x"], "vulkan")}
    assert_same(session.run(None, on_device), session.run(None, feed), 1e-2)


def test_a_scan_of_opset_8_has_a_batch_and_lengths():
    text = """
        g (int64[2] n, float[2, 3] s, float[2, 4, 3] x) => (float[2, 3] t, float[2, 4, 3] y) {
            t, y = Scan <num_scan_inputs = 1, directions = [1], body = b (float[3] a, float[3] e)
                => (float[3] c, float[3] d) { c = Add(a, e) d = Neg(c) }> (n, s, x)
        }
    """
    feed = {"n": np.array([4, 2]), "s": normal(2, 3), "x": normal(2, 4, 3)}
    assert_agrees(parsed(text, opset=8), feed)
