"""Integers, logic and indices on the device."""

import numpy as np
import pytest

import vkconv.onnx as ort
from tests.support.onnx_models import (
    Stored,
    agrees,
    assert_agrees,
    assert_same,
    integers,
    one_node,
    parsed,
    run_node,
)
from tests.support.values import normal

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("guarded")]

LARGE = np.array([2**53 + 1, -(2**40) - 3, 7, -7, 0, 2**31])


@pytest.mark.parametrize(
    "op", ["Add", "Mul", "Div", "Mod", "Max", "Greater", "Equal", "BitwiseXor"]
)
def test_int64_is_exact(op):
    other = np.array([3, 5, -2, 2, 9, 2**31])
    expected = {
        "Add": LARGE + other,
        "Mul": LARGE * other,
        "Div": np.sign(LARGE * np.sign(other)) * (abs(LARGE) // abs(other)),
        "Mod": LARGE % other,
        "Max": np.maximum(LARGE, other),
        "Greater": np.greater(LARGE, other),
        "Equal": np.equal(LARGE, other),
        "BitwiseXor": LARGE ^ other,
    }[op]
    for pair in ((LARGE, other), (LARGE, Stored(other)), (Stored(LARGE), Stored(other))):
        assert_same(run_node(op, *pair), [expected])


def test_products_and_resizes_of_integers_are_exact():
    a = integers(-(2**20), 2**20, 2, 3, 5)
    agrees("MatMul", a, Stored(integers(-999, 999, 5, 4)))
    agrees("Resize", (a * 1000).astype(np.int32), None, Stored([1, 2, 0.5], "f4"))
    agrees("Pad", a * 2**30, Stored([0, 1, 0, 0, 0, 2]), Stored(5))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_nans_and_infinities(dtype):
    x = np.array([0, np.nan, np.inf, -np.inf, -1], dtype)
    agrees("IsNaN", x)
    agrees("IsInf", x, detect_positive=0)
    agrees("Cast", x, to=9)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_then_gather_elements_with_ties(largest):
    model = parsed(f"""g (float[3, 200] x, float[3, 200] y) => (v, i, z)
        <int64[1] k = {{9}}> {{
        v, i = TopK<largest = {largest}>(x, k)  z = GatherElements<axis = 1>(y, i) }}""")
    assert_agrees(model, {"x": integers(0, 30, 3, 200, dtype="f4"), "y": normal(3, 200)})


@pytest.mark.subgroups
@pytest.mark.parametrize("wrap", [np.asarray, Stored])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "bool"])
def test_gathers_and_scatters(wrap, dtype):
    x = (3 * normal(4, 5, 6)).astype(dtype)
    agrees("Gather", x, wrap(integers(-5, 5, 2, 3)), axis=1)
    agrees("Gather", x, wrap([-2, -1]), axis=2)
    agrees("GatherND", x, wrap(integers(-5, 5, 4, 7, 2)), batch_dims=1)
    agrees("ScatterND", x, wrap([[0, -1], [3, 2]]), x[0, :2])
    agrees("ScatterElements", x, wrap(integers(-5, 5, 2, 1, 3)), x[:2, 1:2, 3:], axis=1)


@pytest.mark.parametrize("index", [5, -6, 2**40])
@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND", "ScatterND"])
@pytest.mark.parametrize("source", ["i", "computed", "stored"])
def test_an_index_out_of_range(source, op, index):
    updates = ", u" * (op == "ScatterND")
    session = ort.InferenceSession(
        parsed(f"""g (float[5, 1] x, int64[1, 1] i, float[1, 1] u) => (float y)
        <int64[1, 1] stored = {{{index}}}, int64 zero = {{0}}>
        {{ computed = Add(i, zero)  y = {op}(x, {source}{updates}) }}""")
    )
    feed = {"x": normal(5, 1), "u": normal(1, 1)}
    with pytest.raises(ort.InvalidArgument, match=f"{op} node 'y': .* from -5 to 4, got {index}"):
        session.run(None, feed | {"i": [[index]]})
    if source != "stored":
        assert (
            session.run(None, feed | {"i": [[-5]]})[0].flat[0]
            == feed["u" if updates else "x"][0, 0]
        )


def test_token_ids_are_no_part_of_a_plan(debug_log, monkeypatch):
    model, _ = one_node("Gather", Stored(table := normal(50, 8)), ids := integers(0, 50, 5000))
    session = ort.InferenceSession(model)
    session.run(None, {"x1": ids})
    debug_log.clear()
    monkeypatch.setattr("vkconv.compiler.fitting.fitted", None)
    assert np.array_equal(session.run(None, {"x1": 49 - ids})[0], table[49 - ids])
    assert "runs on" not in debug_log.text


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_non_zero_and_compress(share):
    mask = np.random.default_rng(0).random((3, 7, 99)) < share
    agrees("NonZero", mask)
    agrees("NonZero", mask.ravel() * normal(mask.size))
    agrees("Compress", normal(2, 99), mask[0, 0], axis=1)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 5, 4), (2, 3, 6, 4)]),
        ("bqnc,bnchw->bqnhw", [(1, 3, 2, 4), (1, 2, 4, 3, 5)]),
        ("...ij,...j", [(2, 1, 3, 4), (1, 5, 4)]),
        ("i,j->ji", [(3,), (4,)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("iji,k->j", [(3, 2, 3), (4,)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = [normal(*shape) for shape in shapes]
    assert_same(run_node("Einsum", *inputs, equation=equation), [np.einsum(equation, *inputs)])


@pytest.mark.parametrize("end", [2**63 - 1, 2**31 - 1, -(2**63), 9])
def test_a_slice_backward_to_the_end(end):
    agrees("Slice", normal(6), Stored([-2]), Stored([end]), Stored([0]), Stored([-1]))


def test_the_mean_of_nothing_is_zero():
    agrees("ReduceMean", np.zeros((2, 0), "f4"), Stored([1]))


def test_a_whole_power_of_integers_is_exact():
    agrees("Pow", np.int64([4097]), Stored(2, "f4"))
