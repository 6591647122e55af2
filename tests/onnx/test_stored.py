"""A later session of the same model."""

import os
import pickle

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import vkconv
import vkconv.onnx as ort
from tests.support.onnx_models import assert_same, parsed, theirs
from tests.support.values import normal, run_python
from vkconv.onnx import loading, reading, registry

WEIGHTS = normal(32, 8, 3, 3)
FEED = {"x": normal(1, 8, 6, 6)}
LAYER = "c = Conv(x, w) y = Relu(c)"
STAGES = """c = Conv(x, w) zero = Constant<value = float {0}>() positive = Greater(c, zero)
    places = NonZero(positive) f = Cast<to = 1>(places) three = Constant<value = int64 {3}>()
    y = Loop(three, "", f) <body = b(int64 i, bool go, float[4, N] s) => (bool on, float[4, N] t) {
        on = Identity(go) t = Add(s, f)
    }>"""


def model_of(nodes=LAYER, more_inputs=""):
    model = parsed(f"g(float[1, 8, H, W] x{more_inputs}) => (y) {{{nodes}}}")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    return model


def assert_right(source, feed=FEED, options=None):
    session = ort.InferenceSession(source, options)
    assert_same(session.run(None, feed), theirs(source).run(None, feed))
    return session


@pytest.fixture(autouse=True)
def _only_our_handlers(monkeypatch):
    monkeypatch.setattr(registry, "USERS_OWN", set())


@pytest.fixture
def decoded(monkeypatch):
    runs, original = [], reading.read
    monkeypatch.setattr(reading, "read", lambda *args: runs.append(1) or original(*args))
    return runs


@pytest.mark.parametrize(
    ("nodes", "needs_ops"), [(LAYER, False), (STAGES, True)], ids=["one", "stages"]
)
def test_a_second_process_imports_no_onnx(plan_store, tmp_path, nodes, needs_ops):
    onnx.save(model_of(nodes), path := str(tmp_path / "m.onnx"))
    np.save(tmp_path / "x.npy", FEED["x"])
    (expected,) = assert_right(path).run(None, FEED)
    ran = run_python(f"""
        import os, sys, vkconv.onnx
        os.chdir({str(tmp_path)!r})
        (y,) = vkconv.onnx.InferenceSession("m.onnx").run(None, {{"x": np.load("x.npy")}})
        np.save("y.npy", y)
        names = "onnx", "vkconv.compiler.planning", "vkconv.functional"
        print(*[name in sys.modules for name in names])
    """)
    assert ran.stdout == f"False False {needs_ops}\n", ran.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), expected)


@pytest.mark.parametrize("external", [False, True])
def test_one_weight_changed_in_place(plan_store, tmp_path, decoded, external):
    path = str(tmp_path / "m.onnx")
    onnx.save(model_of(), path, save_as_external_data=external, location="m.data")
    first = assert_right(path)
    (before,) = assert_right(path).run(None, FEED)
    assert len(decoded) == 1

    file = tmp_path / ("m.data" if external else "m.onnx")
    dates, old = file.stat(), WEIGHTS[3, 2, 1].tobytes()
    file.write_bytes(file.read_bytes().replace(old, np.float32(9).tobytes() + old[4:]))
    os.utime(file, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert file.stat().st_size == dates.st_size
    assert not np.array_equal(assert_right(path).run(None, FEED)[0], before)
    np.testing.assert_array_equal(first.run(None, FEED)[0], before)


def test_a_loaded_session_is_whole(plan_store, tmp_path, decoded, passes_run):
    model = model_of(more_inputs=", float[32, 8, 3, 3] w")
    model.metadata_props.add(key="names", value="{'a': \"é\"}")
    source, other = model.SerializeToString(), FEED | {"w": WEIGHTS * 2}
    for _ in range(2):
        session = assert_right(source)
        assert_same(session.run(None, other), theirs(source).run(None, other))
    assert (len(decoded), len(passes_run)) == (1, 2)
    for path in plan_store.iterdir():  # Another process may clear the folder at any time.
        path.unlink()
    wider = {"x": normal(1, 8, 6, 11)}
    for own in (session, pickle.loads(pickle.dumps(session))):
        assert own.get_modelmeta().custom_metadata_map == {"names": "{'a': \"é\"}"}
        assert [each.shape for each in own.get_inputs()] == [[1, 8, "H", "W"]]
        assert_same(own.run(None, wider), theirs(source).run(None, wider))
        assert "conv2d + relu" in own.explain(FEED)


def test_a_new_size_shares_the_loaded_weights(plan_store):
    source, device = model_of().SerializeToString(), vkconv.device()
    assert_right(source)
    session, before = assert_right(source), device.stats().bytes_uploaded
    session.run(None, feed := {"x": normal(1, 8, 6, 7)})
    assert device.stats().bytes_uploaded - before < feed["x"].nbytes + WEIGHTS.nbytes / 2


def test_each_choice_of_outputs_has_its_own_plan(plan_store):
    source = parsed("g(float[3] x) => (a, b) {a = Neg(x) b = Abs(x)}").SerializeToString()
    for names in (["a"], ["b"], ["b", "a"], ["a", "b"], ["b"]):
        feed = {"x": normal(3)}
        assert_same(ort.InferenceSession(source).run(names, feed), theirs(source).run(names, feed))


def test_options_are_in_the_key(plan_store):
    source, options = model_of().SerializeToString(), ort.SessionOptions()
    (plain,) = assert_right(source).run(None, FEED)
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(2 * WEIGHTS))
    assert_same(ort.InferenceSession(source, options).run(None, FEED), [2 * plain])
    (options := ort.SessionOptions()).add_free_dimension_override_by_name("H", 6)
    assert ort.InferenceSession(source, options).get_inputs()[0].shape == [1, 8, 6, "W"]


def test_random_nodes_draw_anew_in_each_session(plan_store):
    source = parsed("g(float[64] x) => (y) {y = RandomNormalLike(x)}").SerializeToString()
    first, second = (ort.InferenceSession(source).run(None, {"x": normal(64)}) for _ in range(2))
    assert not np.array_equal(first, second)


def test_a_users_handler_is_never_stale(plan_store, monkeypatch):
    source = model_of("y = Neg(x)").SerializeToString()
    assert_right(source)
    monkeypatch.setitem(registry.OPERATORS, "Neg", registry.OPERATORS["Neg"])
    for factor in (2, 3):
        registry.operator("Neg")(lambda X, factor=factor: X * factor)  # noqa: N803
        assert_same(ort.InferenceSession(source).run(None, FEED), [factor * FEED["x"]])


def test_one_of_our_ops_as_a_users_handler(plan_store, monkeypatch):
    source = model_of("y = Neg(x)").SerializeToString()
    assert_right(source)
    monkeypatch.setitem(registry.OPERATORS, "Neg", registry.OPERATORS["Neg"])
    registry.operator("Neg")(vkconv.abs)
    assert_same(ort.InferenceSession(source).run(None, FEED), [abs(FEED["x"])])


def test_another_release_of_onnx_decodes_again(plan_store, decoded, monkeypatch):
    assert f"onnx-{onnx.__version__}.dist-info" in loading._onnx_release()
    ort.InferenceSession(source := model_of().SerializeToString())
    monkeypatch.setattr(loading, "_onnx_release", list)
    ort.InferenceSession(source)
    assert len(decoded) == 2


def test_only_the_first_sizes_of_a_class_are_stored(plan_store):
    session, counts = assert_right(model_of().SerializeToString()), []
    for width in range(40, 54):
        session.run(None, {"x": normal(1, 8, 6, width)})
        counts.append(len([*plan_store.glob("*.entry")]))
    assert counts[8] == counts[0] + 8 == counts[-1]
