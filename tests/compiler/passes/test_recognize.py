"""Norms and activations as libraries write them out. Each takes vkconv or NumPy as `ops`."""

import numpy as np
import pytest

import vkconv
from tests.support.graphs import traced
from tests.support.values import assert_close, normal
from vkconv.compiler.passes import recognize, simplify

X, W, B = normal(3, 5, 8), normal(8), normal(8, seed=1)


def mean(x):
    return x.mean(-1, keepdims=True)


def wide(x):
    return x.astype(np.result_type(x.dtype, "f4"))


def tensorflow(ops, x):
    x = wide(x)
    gain = (mean((x - mean(x)) ** 2) + 1e-3) ** -0.5 * W
    return x * gain + (B - mean(x) * gain)


def flax(ops, x):
    x = wide(x)
    variance = ops.maximum(0, mean(x * x) - mean(x) ** 2)
    return (x - mean(x)) * (1 / ops.sqrt(variance + 1e-6) * W)


def channels_first(ops, x):
    u = x.mean(1, keepdims=True)
    return (x - u) / ops.sqrt(((x - u) ** 2).mean(1, keepdims=True) + 1e-6)


def normalize(ops, x):
    length = ops.sum(abs(x) ** 2, -1, keepdims=True) ** 0.5
    return x / ops.broadcast_to(ops.clip(length, 1e-12, None), x.shape)


PIECES = [
    ("layer_norm", tensorflow),
    ("layer_norm", flax),
    (
        "layer_norm",
        lambda ops, x: (x - mean(wide(x))) / ops.sqrt(wide(x).var(-1, keepdims=True) + 1e-5),
    ),
    ("layer_norm", channels_first),
    ("rms_norm", lambda ops, x: x * ops.reciprocal(ops.sqrt(mean(wide(x) ** 2) + 1e-6))),
    ("rms_norm", lambda ops, x: W * wide(x) / ops.sqrt(mean(wide(x) ** 2) + 1e-6)),
    ("normalize", lambda ops, x: x / ops.sqrt(ops.sum(x * x, -1, keepdims=True) + 0.1)),
    ("normalize", normalize),
    ("gelu", lambda ops, x: 0.5 * x * (1 + ops.tanh(0.7978846 * (x + 0.044715 * x**3)))),
    ("gelu", lambda ops, x: 0.5 * x * (1 + ops.tanh(x * 0.7978846 * (1 + 0.044715 * x * x)))),
]


def recognized(pieces, dtype="float32"):
    graph = traced(lambda x: pieces(vkconv, x), X.shape, dtype=dtype)
    simplify.simplify(graph)
    simplify.merge_common_subexpressions(graph)
    for node in graph.nodes():
        recognize.recognize(graph, node)
    return [node.names[0] for node in graph.nodes()]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("name", "pieces"), PIECES)
def test_the_op_and_at_most_a_chain_are_left(name, pieces, dtype):
    assert recognized(pieces, dtype) in ([name], [name, "mul"])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "pieces"), PIECES)
def test_values(device, name, pieces):
    assert_close(vkconv.compile(pieces)(vkconv, X), pieces(np, X.astype(float)))


def test_normalize_keeps_its_floor(device):
    x = X[0] * np.float32([[0], [1e-15], [3e-13], [1e-11], [1e15]])
    exact = normalize(np, x.astype(float))
    np.testing.assert_allclose(vkconv.compile(normalize)(vkconv, x), exact, rtol=1e-5)


@pytest.mark.parametrize(
    "pieces",
    [
        lambda ops, x: (x - mean(x)) / (x.std(-1, keepdims=True) + 1e-5),
        lambda ops, x: (x - mean(x)) / ops.sqrt(x.var(-1, ddof=1, keepdims=True) + 1e-5),
        lambda ops, x: (x - mean(x)) / ops.sqrt(x.var(1, keepdims=True) + 1e-5),
        lambda ops, x: x / ops.sqrt(x.var(-1, keepdims=True) + 1e-5),
        lambda ops, x: x / ops.sqrt(mean(x * x) - 1e-5),
        lambda ops, x: x / ops.sqrt(mean(x * x).astype("f2") + 1e-5),
        lambda ops, x: x * normal(2, 1, 1, 1) / ops.sqrt(mean(x * x) + 1e-5),
        lambda ops, x: x / ops.maximum(ops.sqrt(ops.sum(x * x, -1, keepdims=True)), 1e-20),
        lambda ops, x: 0.5 * x * (1 + ops.tanh(0.8 * (x + 0.044715 * x**3))),
    ],
)
def test_near_misses_stay(pieces):
    assert {name for name, _, _ in recognize.FORMS}.isdisjoint(recognized(pieces))


def test_a_sum_over_repeats_is_not_the_norms_own():
    def pieces(ops, x):
        x = x[..., :1]
        return x / ops.sqrt(ops.sum(ops.broadcast_to(x * x, X.shape), -1, keepdims=True))

    assert "normalize" not in recognized(pieces)
