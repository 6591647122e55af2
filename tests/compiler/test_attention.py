"""The op `Attention` in a plan: its layout, precision, tiles and memory."""

import numpy as np
import pytest

import vkconv
from tests.support.budgets import PlanningRuntime, tile_count, with_peak
from tests.support.graphs import compiled, node, steps
from tests.support.values import assert_close, normal
from vkconv.compiler import host
from vkconv.compiler.checks import Rounding
from vkconv.core.tensor import Tensor
from vkconv.functional.attention import Scoring, attended, by_head, joined_heads
from vkconv.reference import ops as reference

W_IN, W_OUT = normal(48, 16) / 4, normal(16, 16) / 4


def block(x, bias):
    q, k, v = (by_head(part, 2) for part in vkconv.split(vkconv.linear(x, W_IN), 3, -1))
    return vkconv.linear(joined_heads(vkconv.attention(q, k, v, bias * 2)), W_OUT)


def test_heads_are_views_on_both_sides():
    graph = compiled(block, (3, 10, 16), (10, 10))
    assert steps(graph) == ["linear", "mul", "attention", "linear"]


def test_half_precision_rounds_the_operands_and_not_the_masks():
    attention = node(compiled(block, (3, 10, 16), (10, 10), half=Rounding((1, 1))), "attention")
    sizes = {role: v.dtype.itemsize for role, v in (attention.inputs | attention.outputs).items()}
    assert sizes == {"x": 2, "k": 2, "v": 2, "mask0": 4, "y": 2}
    assert attention.op.rounds
    assert attention.op.traps_overflow


def test_values_out_of_range_are_not_rounded():
    graph = compiled(
        lambda *given: vkconv.attention(*given) * 2, *[(9, 8)] * 3, half=Rounding((1, 1, 16.0**5))
    )
    assert not node(graph, "attention").op.rounds
    assert node(graph, "attention").y.dtype == np.float32


@pytest.mark.kernels
def test_tiles_of_queries_keep_their_causality_and_masks(device):
    q, k, seen = normal(3000, 8), normal(40, 8), normal(3000, 40) > -1

    def attend(q, k, seen):
        return attended(q, k, k, Scoring(None, [seen], -1500), zeros_if_masked=True)[0]

    tiled = vkconv.compile(attend, memory=200_000)
    assert tile_count(str(tiled.explain(q, k, seen))) > 1
    visible = seen & np.tri(3000, 40, -1500, bool)
    assert_close(tiled(q, k, seen), reference.attention(*map(np.float64, (q, k, k)), visible))


def test_memory_is_linear(open_device):
    open_device(runtime=PlanningRuntime)
    q = np.zeros((16384, 16), np.float32)
    for attend in (vkconv.attention, vkconv.compile(vkconv.attention)):
        _, peak = with_peak(lambda attend=attend: attend(q, q, q, q[:, 0] == 0))
        assert 2 * q.nbytes <= peak <= 64 << 20


def test_the_host_evaluates_float64():
    q, k, seen = np.float64(normal(4, 5, 8)), np.float64(normal(2, 6, 8)), normal(5, 6) > 0
    seen[0, 0] = False
    with host.evaluating():
        q_, k_, seen_ = map(Tensor.on_host, (q, k, seen))
        (y,) = attended(q_, k_, k_, Scoring(None, [seen_], 0), zeros_if_masked=True)
    np.testing.assert_allclose(y.host, reference.attention(q, k, k, seen, causal=True), 1e-12)
