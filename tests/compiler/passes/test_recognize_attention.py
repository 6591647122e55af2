"""Attention that was written out becomes the op, and gives the same values."""

from dataclasses import replace

import numpy as np
import pytest

import vkconv
from tests.support.attentions import BIAS, CAUSAL, EARLIER, FORMS, SHAPE, B, E, H, L, softmax
from tests.support.graphs import GPU, compiled, node, steps
from tests.support.values import assert_close, normal
from vkconv.ir.reduce import Softmax
from vkconv.reference import ops as reference_ops


def planned(form, shape=SHAPE, **options):
    return compiled(lambda q, k, v: form(vkconv, q, k, v), shape, shape, shape, **options)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", FORMS)
def test_no_scores_are_left(name, dtype):
    graph = planned(FORMS[name], dtype=dtype)
    assert steps(graph).count("attention") == 1
    assert not any(isinstance(each.op, Softmax) for each in graph.nodes())


_QUICK = ("exported", "swin", "grouped")


@pytest.mark.parametrize(
    "name", [n if n in _QUICK else pytest.param(n, marks=pytest.mark.slow) for n in FORMS]
)
def test_values(device, name):
    given = [normal(*SHAPE, seed=seed) for seed in range(3)]
    with np.errstate(invalid="ignore"):
        exact = FORMS[name](np, *(each.astype(float) for each in given))
    assert_close(vkconv.compile(FORMS[name])(vkconv, *given), exact)


@pytest.mark.parametrize("keys", [9, 1100], ids=["whole", "in splits"])
@pytest.mark.parametrize(
    "pose", [{}, pytest.param({"architecture": "rdna"}, marks=pytest.mark.slow)]
)
def test_a_guard_for_nan_gives_zeros_whatever_the_cause(open_device, pose, keys):
    def layer(ops, q, k, v):
        shares = softmax(ops, q @ k.mT)
        return ops.where(ops.isnan(shares), 0, shares) @ v

    open_device(cores=16, **pose)
    q, k, v = (normal(2, tokens, E, seed=seed) for seed, tokens in enumerate((3, keys, keys)))
    q[0, 0, 0], q[0, 1, 0], k[1, -1, 0] = np.nan, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        exact = layer(np, *(each.astype(float) for each in (q, k, v)))
    function = vkconv.compile(layer)
    assert ("splits" if keys > 9 else "attend") in function.explain(vkconv, q, k, v)
    assert_close(function(vkconv, q, k, v), exact)


@pytest.mark.parametrize("name", ["plain", "swin", "merged", "grouped"])
def test_heads_are_read_and_written_where_they_lie(name):
    def layer(ops, *given):
        y = FORMS[name](ops, *(x.reshape(B, L, H, E).transpose(0, 2, 1, 3) for x in given))
        return y.transpose(0, 2, 1, 3).reshape(B, L, H * E)

    assert steps(planned(layer, (B, L, H * E))) == ["attention"]


def test_the_op_itself_reads_repeated_keys_where_they_lie(device):
    def layer(ops, q, k):
        k = ops.broadcast_to(k[:, :2, None], (B, 2, 2, L, E)).reshape(SHAPE)
        return ops.attention(q, k, k, BIAS, causal=True)

    q, k, function = normal(*SHAPE), normal(*SHAPE, seed=1), vkconv.compile(layer)
    assert "reshape" not in function.explain(vkconv, q, k)
    assert_close(function(vkconv, q, k), layer(reference_ops, q.astype(float), k.astype(float)))


def test_heads_of_one_projection_with_the_tokens_first():
    def layer(x):
        q, k, v = (each.reshape(L, B * H, E).transpose(1, 0, 2) for each in vkconv.split(x, 3, 2))
        return FORMS["plain"](vkconv, q, k, v).transpose(1, 0, 2).reshape(L * B, H * E)

    assert steps(compiled(layer, (L, B, 3 * H * E))) == ["attention"]


@pytest.mark.parametrize(
    ("masked", "lead"),
    [
        (lambda s: s + CAUSAL, 0),
        (lambda s: vkconv.where(np.tri(L, k=2, dtype=bool), s + BIAS, -np.inf), 2),
        (lambda s: vkconv.where(EARLIER, s, -1e4), None),
        (lambda s: s + BIAS + CAUSAL, None),  # The bias might hide all earlier keys.
        (lambda s: s + CAUSAL.T, None),
        (lambda s: s + CAUSAL + EARLIER * np.float32(0.5), None),
        (lambda s: vkconv.where(np.tri(L, k=-1, dtype=bool), s, -np.inf), None),
    ],
)
def test_only_a_triangle_that_hides_for_certain_is_causality(masked, lead):
    graph = planned(lambda ops, q, k, v: ops.softmax(masked(q @ k.mT)) @ v)
    assert node(graph, "attention").op.lead == lead


@pytest.mark.parametrize(
    "form",
    [
        lambda ops, q, k, v: ((p := ops.softmax(q @ k.mT)) @ v, p),
        lambda ops, q, k, v: (ops.softmax(s := q @ k.mT * 2) @ v, ops.max(s)),
        lambda ops, q, k, v: ops.softmax((s := q @ k.mT) + s) @ v,
        lambda ops, q, k, v: (p := ops.softmax(q @ k.mT)) @ p,
        lambda ops, q, k, v: ops.softmax(q @ k.mT, -2) @ v,
        lambda ops, q, k, v: ops.log_softmax(q @ k.mT) @ v,
        lambda ops, q, k, v: ops.softmax(ops.tanh(q @ k.mT)) @ v,
        lambda ops, q, k, v: ops.softmax(q @ k.mT * BIAS) @ v,
        lambda ops, q, k, v: ops.softmax(q[0] @ k[0].mT) @ v,
        lambda ops, q, k, v: ops.where(EARLIER, ops.softmax(q @ k.mT), 0) @ v,
        lambda ops, q, k, v: ops.where(ops.isnan(p := ops.softmax(q @ k.mT)), 1, p) @ v,
        lambda ops, q, k, v: ops.where((s := q @ k.mT) == -np.inf, 0, ops.softmax(s)) @ v,
        lambda ops, q, k, v: (
            ops.softmax(ops.where(EARLIER, (s := q @ k.mT) - s.max(-1, keepdims=True), -3)) @ v
        ),
        lambda ops, q, k, v: ops.softmax(q @ normal(E, L)) @ v,
    ],
)
def test_what_is_no_attention_or_shows_its_scores_stays(form):
    assert "attention" not in steps(planned(form))


def test_attention_across_a_few_channels_stays_two_products():
    assert "attention" not in steps(planned(FORMS["plain"], (1, 2, 24, 4096)))


@pytest.mark.parametrize(
    ("shape", "is_fused"), [((4096, 512), False), ((8192, 512), True), ((4096, 64), True)]
)
def test_a_cpu_stores_the_scores_of_a_wide_head_up_to_a_bound(shape, is_fused):
    graph = planned(FORMS["plain"], shape, info=replace(GPU, architecture="lavapipe"))
    assert ("attention" in steps(graph)) == is_fused
