"""Seeded random graphs of views, layouts and fusions, against float64."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.support.budgets import tile_count
from tests.support.graphs import compiled
from tests.support.growing import Grower, assert_as_float64
from tests.support.values import assert_close, normal, seeded
from tests.support.vendors import GPUS
from vkconv.compiler.apply import apply_all
from vkconv.ir.reduce import Moments
from vkconv.reference import ops as reference_ops


def assert_graph(seed, dtype="float32"):
    x = normal(1 + seed % 3 // 2, 16, 5, 6, seed=seed, dtype=dtype)
    assert_as_float64(vkconv.compile(lambda x: Grower(vkconv, seed, dtype).grow(x))(x), x, seed)


POSES = {"itself": {}, "a GPU": {"architecture": "rdna", "kind": "discrete", "matrix_shapes": ()}}


@pytest.mark.kernels
@pytest.mark.parametrize("pose", ["itself", pytest.param("a GPU", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("guarded", "dtype"),
    [
        (1, "float32"),
        pytest.param(0, "float32", marks=[pytest.mark.slow, pytest.mark.thorough]),
        pytest.param(1, "float16", marks=pytest.mark.slow),
    ],
)
def test_random_graphs(open_device, hazards, pose, guarded, dtype):
    open_device(guarded=guarded, **POSES[pose])

    @seeded(4)
    @given(st.integers(0, 2**31))
    def right(seed):
        assert_graph(seed + 1000 * guarded + len(pose), dtype)

    right()


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.thorough) for n in range(2, 7))]
)
def test_random_graphs_with_fusion_on_and_off_tiled_and_whole(open_device, hazards, seed):
    x = normal(1 + seed % 3 // 2, 16, 48, 40, seed=seed)

    def grown(x):
        return Grower(vkconv, seed, x.dtype).grow(x, count=5)

    for disabled in ([], ["fusion"]):
        open_device(disable=disabled)
        tiled = vkconv.compile(grown, memory=2 * x.nbytes)
        assert tile_count(tiled.explain(x)) >= 2
        for function in (vkconv.compile(grown), tiled):
            assert_as_float64(function(x), x, seed, count=5)


def test_random_graphs_draw_every_kind_of_fusion():
    drawn = set()
    for seed in range(60):
        graph = compiled(Grower(vkconv, seed, "float32").grow, (1, 16, 6, 8))
        for node in graph.nodes():
            kind, chains = type(node.op).__name__, vars(node.op).keys() & {"prologue", "epilogue"}
            drawn |= {kind, *(f"{kind} {chain}" for chain in chains if getattr(node.op, chain))}
            drawn |= {*node.names, *["several results"] * (len(node.outputs) > 1)}
    chains = {f"{kind} {end}logue" for kind in ("Conv", "Reduce", "Norm") for end in ("pro", "epi")}
    others = {"Matmul epilogue", "Attention", "Gather", "3 × matmul", "rms_norm", "several results"}
    assert chains | others <= drawn


@pytest.mark.emulated
@pytest.mark.parametrize("card", ["navi31", "navi21"])
def test_random_graphs_on_matrix_units_and_dot_products(emulate, card):
    emulate(GPUS[card], cores=1)

    @seeded(4)
    @given(st.integers(0, 2**31))
    def right(seed):
        assert_graph(seed + len(card), "float16")

    right()


@pytest.mark.emulated
@pytest.mark.parametrize("channels", [11, 20])
def test_the_padding_of_channels_is_never_multiplied(emulate, debug_log, channels):
    emulate(GPUS["navi31"])
    shapes = (channels, 16, 1, 1), (32, channels, 3, 3)
    first, second = (normal(*shape, dtype="f2") for shape in shapes)

    def network(ops, x):
        return ops.conv2d(ops.conv2d(x, first), second)

    x = normal(2, 16, 5, 6, dtype="f2")
    assert_close(vkconv.compile(network)(vkconv, x), network(reference_ops, x.astype(float)))
    assert "'X_VECTOR_WIDTH': 8, " in debug_log.text


def test_an_op_with_several_results():
    def moments(x):
        return apply_all("moments", Moments((1,)), {"x": vkconv.asarray(x)})

    x = normal(3, 50)
    folded = vkconv.compile(lambda: moments(x))
    for mean, variance in (moments(x), vkconv.compile(moments)(x), folded()):
        assert_close(mean, x.mean(1, keepdims=True))
        assert_close(variance, x.var(1, keepdims=True))
