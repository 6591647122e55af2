"""Products of one input become one where that costs nothing."""

import pytest

import vkconv
from tests.support.gguf_files import write_gguf
from tests.support.graphs import compiled, traced
from tests.support.values import assert_close, normal
from vkconv.compiler.passes.join_products import join_products, split_gate
from vkconv.ir.matmul import Matmul
from vkconv.ir.memo import Memo, Shared
from vkconv.reference import ops as reference_ops

X = (2, 6, 32)
Q, K, V = (normal(32, 32, seed=seed) / 6 for seed in range(3))
BIAS, WIDE = normal(32), normal(80, 32) / 6


def widths(function, rewrite=join_products):
    graph = traced(function, X)
    for node in graph.nodes():
        if node in graph:
            rewrite(graph, node)
    return sorted(node.y.shape[-1] for node in graph.nodes() if isinstance(node.op, Matmul))


def used(*products):
    return tuple(map(vkconv.softmax, products))


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: used(x @ Q, x @ K + BIAS, BIAS + x @ V), [96]),
        (lambda x: used(vkconv.linear(x, Q, BIAS), vkconv.linear(x, K[:8])), [40]),
        (lambda x: used((x @ Q).reshape(2, 6, 4, 8).transpose(0, 2, 1, 3), x @ K), [64]),
        (lambda x: used(*(x @ (Q + n) for n in range(10))), [64, 256]),
        (lambda x: used(x @ Q, x @ K, (y := -x) @ Q, y @ K), [64, 64]),
        # It would lose an epilogue.
        (lambda x: used(vkconv.relu(x @ Q + BIAS), x @ K, x @ V), [32, 64]),
        (lambda x: used(vkconv.relu((x @ Q).mT), x @ K), [32, 32]),
        (lambda x: vkconv.silu(x @ Q) * (x @ K), [32, 32]),
        # It would take a copy, or leave rows that are less aligned.
        (lambda x: (x @ Q, (x @ K).reshape(12, 32)), [32, 32]),
        (lambda x: used(vkconv.concat([x @ Q, x @ K], 1)), [32, 32]),
        (lambda x: used((x @ Q).reshape(-1, 8), x @ K), [32, 32]),
        (lambda x: used(x @ Q[:, :3], x @ K), [3, 32]),
        # Weights would be on the device twice.
        (lambda x: used(x @ Q, x @ K, -x @ Q), [32, 32, 32]),
        (lambda x: used(x @ Q, x @ K, (y := -x) @ K, y @ V), [32] * 4),
        # At "half", the first weights have to stay float32.
        (lambda x: used(x @ (Q * 1e-6), x @ K, x @ V), [32, 64]),
        (lambda x: used(x @ x[0].T, x @ x[1].T), [6, 6]),
    ],
)
def test_which_are_joined(function, left):
    assert widths(function) == left


def gated(ops, x, w=WIDE):
    y = ops.linear(x, w) + w[:, 0]
    return y[..., : len(w) // 2] * ops.gelu(y[..., len(w) // 2 :])


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: gated(vkconv, x), [40, 40]),
        (lambda x: gated(vkconv, x, WIDE[:16]), [16]),  # Reading x twice would cost more.
        (lambda x: (gated(vkconv, x), vkconv.linear(-x, WIDE)), [80, 80]),
        (lambda x: ((y := x @ WIDE.T)[..., :40] * y[..., 40:], y), [80]),
        (lambda x: (-(y := x @ WIDE.T)[..., :40], -y[..., 40:]), [80]),
    ],
)
def test_which_gates_are_split(function, left):
    assert widths(function, split_gate) == left


def test_a_split_gate_takes_each_half_of_the_bias(device):
    x = normal(*X)
    assert_close(vkconv.compile(gated)(vkconv, x), gated(reference_ops, x.astype(float)))


def test_plans_of_all_sizes_share_the_joined_weights():
    shared = Shared()
    graphs = [
        compiled(lambda x: used(x @ Q + BIAS, x @ K), (rows, 32), memo=Memo(shared))
        for rows in (1, 5000)
    ]
    first, second = (graph.nodes()[0].inputs for graph in graphs)
    assert first["w"].shape == (32, 64)
    assert all(first[role].constant is second[role].constant for role in ("w", "bias"))


@pytest.mark.parametrize("kind", ["F32", "Q4_0"])
def test_values_and_device_memory(device, tmp_path, kind):
    pairs = zip("qkv", (Q, K[:8], V[:16]), strict=True)
    exact = write_gguf(path := tmp_path / "w.gguf", **{name: (w, kind) for name, w in pairs})
    weights, x = vkconv.load_weights(path), normal(*X)

    def layers(ops, x, w):
        products = ops.linear(x, w["q"]), ops.linear(x, w["k"], BIAS[:8]), ops.linear(x, w["v"])
        return tuple(map(ops.softmax, (products[0] + BIAS, *products[1:])))

    joined = vkconv.compile(lambda x: layers(vkconv, x, weights))
    for pair in zip(joined(x), layers(reference_ops, x.astype(float), exact), strict=True):
        assert_close(*pair)
    assert "3 × linear" in joined.explain(x)
    assert not any(each.snapshot._layouts for each in weights.values())
