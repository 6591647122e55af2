"""Fused graphs equal their unfused forms, in the dispatches that they should take."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.support.values import assert_close, normal, seeded
from vkconv.compiler.passes import fusion
from vkconv.functional.elementwise import function
from vkconv.measure import op_checks
from vkconv.reference import ops as reference_ops


def dispatches(call):
    call()
    device = vkconv.device()
    before = device.stats().dispatches
    call()
    return device.stats().dispatches - before


def assert_fused(count, definition, arguments, constants=(), reference=None):
    compiled = vkconv.compile(lambda *given: definition(vkconv, *given, *constants))
    assert dispatches(lambda: compiled(*arguments)) == count
    results = compiled(*arguments)
    exact = (reference or definition)(
        reference_ops, *(a.astype(float) for a in (*arguments, *constants))
    )
    for pair in (
        zip(results, exact, strict=True) if isinstance(exact, tuple) else [(results, exact)]
    ):
        assert_close(*pair)


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(example, id=example.name, marks=[pytest.mark.slow] * (n % 3 > 0))
        for n, example in enumerate(op_checks.GROUPS["fusion"])
    ],
)
def test_each_pattern_takes_its_dispatches_and_equals_its_definition(open_device, example):
    guarded = open_device(guarded=True, **{"architecture": "rdna"} if example.needs_gpu else {})
    fused, unfused = (example.on(guarded, "float32", on) for on in (True, False))
    assert dispatches(fused) == example.dispatches < dispatches(unfused)
    assert max(example.error(call(), "float32") for call in (fused, unfused)) <= 1e-5


@pytest.mark.slow
@pytest.mark.kernels
@pytest.mark.parametrize(
    ("length", "eps"), [(1, 0), (511, 1), (1025, 1e-6), (8192, 0), (16896, 0.1)]
)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_norm_rows_with_broadcast_operands(guarded, length, eps, dtype):
    def definition(ops, x, row, column, weight, term):
        total = x + row + column
        return total, term + weight * ops.rms_norm(total, eps=eps)

    shapes = [(2, 3, length), (length,), (3, 1), (3, length), (2, 1, length)]
    arrays = [normal(*shape, seed=i, dtype=dtype) for i, shape in enumerate(shapes)]
    narrowing = 2 * (dtype == "float16" and not guarded.info.float16)
    is_in_segments = guarded.info.kind == "cpu" and length > 8192  # See rows.MOST_STEPS.
    assert_fused((3 if is_in_segments else 1) + narrowing, definition, arrays)


def test_the_docs_list_the_fusions_as_the_code_has_them():
    docs = (Path(__file__).parents[2] / "docs/compile.md").read_text("utf-8")
    assert f"\n\n{fusion.table()}\n\n" in docs, "run `make fusion-table`"


def test_eps_survives_fusion():
    y = vkconv.compile(lambda x: vkconv.rms_norm(x, eps=1e-5) * np.ones(8))(np.full((1, 8), 1e-3))
    assert y.numpy() == pytest.approx(np.full((1, 8), 0.30151), abs=1e-5)


X, W, B = normal(2, 8, 6, 5), normal(8, 8, 3, 3) / 8, normal(8)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["gemm", "register"])
@pytest.mark.parametrize(
    ("count", "ending"),
    [
        (1, lambda ops, y, x, b: ops.relu(y + x)),
        (1, lambda ops, y, x, b: x + ops.gelu(y)),
        (1, lambda ops, y, x, b: y * 0.2 + x),
        (1, lambda ops, y, x, b: 0.5 * ops.clip(y + b.reshape(8, 1, 1), -1, 2) * x),
        (1, lambda ops, y, x, b: ops.prelu(ops.batch_norm(y, b, b * b + 1) / 4 - 1, b) + x),
        (1, lambda ops, y, x, b: y / 3),
        (1, lambda ops, y, x, b: y * ops.sigmoid(y)),
        (1, lambda ops, y, x, b: (y + x) * b.reshape(8, 1, 1)),
        (1, lambda ops, y, x, b: ops.relu(y) + y),
        (2, lambda ops, y, x, b: (y, ops.relu(y))),
        (1, lambda ops, y, x, b: 1 - y),
        (2, lambda ops, y, x, b: y.reshape(2, 30, 8) + b),
    ],
)
def test_conv_endings_where_the_residual_is_the_input(guarded, algorithm, count, ending):
    def definition(ops, x, w, b):
        chosen = {"algorithm": algorithm} if ops is vkconv else {}
        return ending(ops, ops.conv2d(x, w, b, padding=1, **chosen), x, b)

    assert_fused(count, definition, [X], [W, B])


@pytest.mark.parametrize(("rows", "count"), [(3, 1), (40, 2)])
def test_the_gated_step_in_either_order(guarded, rows, count):
    def definition(ops, x, g, u):
        return ops.linear(x, u) * ops.silu(ops.linear(x, g))

    assert_fused(count, definition, [normal(rows, 50)], [normal(20, 50, seed=s) for s in (1, 2)])


@pytest.mark.parametrize(
    ("count", "definition"),
    [
        (2, lambda ops, a, b: ops.rms_norm(s := a + b) + s),
        (2, lambda ops, a, b: ops.rms_norm(s := a + b) * ops.tanh(s)),
        (2, lambda ops, a, b: (ops.tanh(s := a + b), ops.rms_norm(s))),
        (2, lambda ops, a, b: (n := ops.rms_norm(a), n * b)),
        (1, lambda ops, a, b: (s := a + b, ops.rms_norm(s + a))),
        (1, lambda ops, a, b: ops.rms_norm(a + a + b)),
    ],
)
def test_a_value_that_is_still_needed_stays(guarded, count, definition):
    assert_fused(count, definition, [normal(5, 12, seed=s) for s in (1, 2)])


def test_chains_end_at_16_ops_and_12_operands(guarded):
    def ops_in_a_row(count):
        return lambda ops, x: [x := ops.tanh(x) for _ in range(count)][-1]

    assert_fused(1, ops_in_a_row(16), [X])
    assert_fused(2, ops_in_a_row(17), [X])
    arrays = [normal(7, 3, seed=seed) for seed in range(13)]
    assert_fused(1, lambda ops, a, *others: sum(others, a) * 2 + a, arrays[:12])
    assert_fused(2, lambda ops, a, *others: sum(others, a), arrays)


def test_a_rounding_is_not_fused_away():
    rounded = vkconv.compile(lambda x: vkconv.asarray(vkconv.asarray(x, "f2"), "f4") * 1)
    assert rounded(np.array([1.0001])).numpy().tolist() == [1]


def _layer_norm(x):
    centred = x - vkconv.mean(x, -1, keepdims=True)
    return centred / function("sqrt", vkconv.mean(centred * centred, -1, keepdims=True) + 1e-5)


def _rms_norm(x):
    return x * (1 / function("sqrt", vkconv.mean(function("pow", x, 2), -1, keepdims=True) + 1e-6))


@pytest.mark.parametrize(
    ("name", "pieces"),
    [
        ("hardswish", lambda x: x * vkconv.clip(x + 3, 0, 6) / 6),
        ("hardswish", lambda x: vkconv.hardsigmoid(x) * x),
        ("gelu", lambda x: x * (function("erf", x / 2**0.5) + 1) * 0.5),
        ("layer_norm", _layer_norm),
        ("rms_norm", _rms_norm),
    ],
)
def test_pieces_are_recognized(guarded, name, pieces):
    compiled = vkconv.compile(pieces)
    assert f" {name} " in compiled.explain(X).splitlines()[1]
    assert dispatches(lambda: compiled(X)) == 1
    assert_close(compiled(X), pieces(vkconv.asarray(X)).numpy())


def test_a_tensor_is_not_taken_for_a_number():
    pieces = vkconv.compile(lambda x, low: x * vkconv.clip(x + 3, low, 6) / 6)
    assert pieces(np.array([-6, 6]), np.array([5, 5])).numpy() == pytest.approx([-5, 6])


def test_a_float16_sum_that_is_kept_does_not_skew_its_norm():
    both = vkconv.compile(lambda a, b: (s := a + b, vkconv.layer_norm(s, 8)))
    assert not both(np.full((2, 8), 100, "f2"), np.full((2, 8), 0.03, "f2"))[1].numpy().any()


def test_a_near_miss_is_not_taken_for_a_norm(guarded):
    def across(x):
        squares = vkconv.mean(x * x, -1)  # Without keepdims, it spreads over the other axis.
        return x / function("sqrt", squares + 1e-6)

    x = vkconv.asarray(normal(6, 6))
    assert_close(vkconv.compile(across)(x), across(x).numpy())


_STEPS = [
    lambda ops, a, b: ops.conv2d(a, W, B, padding=1),
    lambda ops, a, b: ops.linear(a, normal(5, 5) / 2),
    lambda ops, a, b: a + b,
    lambda ops, a, b: a + b,
    lambda ops, a, b: a * ops.tanh(b),
    lambda ops, a, b: a - b[:1, :, :1],
    lambda ops, a, b: a * B.reshape(8, 1, 1),
    lambda ops, a, b: a + normal(5),
    lambda ops, a, b: 0.7 * a,
    lambda ops, a, b: ops.leaky_relu(a, 0.3),
    lambda ops, a, b: a * ops.sigmoid(a),
    lambda ops, a, b: ops.rms_norm(a, eps=0.1),
    lambda ops, a, b: ops.group_norm(a, 2, B),
    lambda ops, a, b: ops.batch_norm(a, B, B * B + 1),
    lambda ops, a, b: ops.max_pool2d(a, 3, 1, 1),
    lambda ops, a, b: ops.concat([a[:, 5:], b[:, :5]], 1),
    lambda ops, a, b: (a.reshape(10, 48) * normal(48)).reshape(X.shape),
]


@pytest.mark.slow
@pytest.mark.thorough
@seeded(12)
@given(st.integers(0, 2**32))
def test_random_graphs_agree_eager_compiled_and_with_each_feature_disabled(
    open_device, hazards, seed
):
    def graph(ops, *values):
        random, values = np.random.default_rng(seed), list(values)
        for _ in range(14):
            a, b = (values[-min(random.geometric(p), len(values))] for p in (0.8, 0.3))
            values.append(_STEPS[random.integers(len(_STEPS))](ops, a, b))
        return values[-1], values[random.integers(len(values))]

    inputs = [X, normal(*X.shape, seed=1)]
    exact = graph(reference_ops, *(x.astype(float) for x in inputs))
    compiled = vkconv.compile(lambda *given: graph(vkconv, *given))
    open_device(guarded=seed % 2)
    runs = [graph(vkconv, *map(vkconv.asarray, inputs)), compiled(*inputs)]
    for feature in ("fusion", "repack"):
        open_device(disable=[feature])
        runs.append(compiled(*inputs))
    for results in runs:
        for pair in zip(results, exact, strict=True):
            assert_close(*pair)
