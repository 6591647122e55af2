"""Runs of moves take at most one copy, and put every element where NumPy does."""

import numpy as np
import pytest

import vkconv
from tests.support.graphs import compiled, node, steps, traced
from vkconv.compiler import host
from vkconv.compiler.passes.merge_moves import merge_moves
from vkconv.ir.graph import values_of
from vkconv.ir.movement import Movement

IMAGE = (2, 8, 12, 16)


def windows(ops, x):
    n, h, w, c = x.shape
    return x.reshape(n, h // 4, 4, w // 4, 4, c).transpose(0, 1, 3, 2, 4, 5).reshape(-1, 16, c)


def unshifted(ops, x):
    image = x.reshape(2, 2, 3, 4, 4, -1).transpose(0, 1, 3, 2, 4, 5).reshape(IMAGE)
    return ops.roll(image, (2, 2), (1, 2)).reshape(2, 96, -1)


PHASES = ((0, 0), (1, 0), (0, 1), (1, 1))
RUNS = {
    "shifted windows": (lambda ops, x: windows(ops, ops.roll(x, (-2, -2), (1, 2))), "gather"),
    "windows undone": (unshifted, "gather"),
    "a roll, channels first": (lambda ops, x: ops.roll(x, (1, -3), (2, 3)), "gather"),
    "patch merging": (
        lambda ops, x: ops.concatenate([x[:, r::2, s::2] for r, s in PHASES], 3),
        "concat",
    ),
    "space to depth": (
        lambda ops, x: ops.concatenate([x[..., r::2, :][..., s::2] for r, s in PHASES], 1),
        "concat",
    ),
    "a shuffle by slices": (lambda ops, x: ops.concatenate([x[:, ::2], x[:, 1::2]], 1), "concat"),
    "windows twice": (lambda ops, x: windows(ops, windows(ops, x).reshape(IMAGE)), "gather"),
    "a transpose through reshapes": (
        lambda ops, x: x.transpose(0, 2, 1, 3).reshape(24, 8, 16).mT.reshape(2, 12, 16, 8),
        None,
    ),
}


def on_the_host(graph, x):
    arrays = {graph.arguments[0]: x}
    for each in graph.nodes():
        given = {
            r: values_of(v) if v.constant is not None else arrays[v] for r, v in each.inputs.items()
        }
        tensors = {role: vkconv.Tensor.on_host(array.copy()) for role, array in given.items()}
        if isinstance(each.op, Movement):
            with host.evaluating():
                arrays[each.y] = host.HostExecutor().move("move", each.op, tensors["x"]).numpy()
        else:
            arrays[each.y] = host.evaluated(each.op, tensors, each.y.type)
    return arrays[graph.results[0]]


def assert_merged_as_numpy(function, shape):
    """Returns whether anything was merged."""
    x = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    graph = traced(lambda x: function(vkconv, x), shape)
    before = graph.nodes()
    merge_moves(graph)
    assert np.array_equal(on_the_host(graph, x), function(np, x))
    return graph.nodes() != before


@pytest.mark.parametrize("name", RUNS)
def test_a_run_takes_at_most_one_copy(name):
    function, copy = RUNS[name]
    assert assert_merged_as_numpy(function, IMAGE)
    graph = compiled(lambda x: vkconv.tanh(function(vkconv, x)), IMAGE)
    assert steps(graph) == [*([copy] if copy else []), "tanh"]
    assert len(graph.nodes()[0].inputs) == 1 + (copy == "gather")


def random_run(ops, x, seed):
    random = np.random.default_rng(seed)
    for _ in range(random.integers(2, 7)):
        axis, other = map(int, random.integers(x.ndim, size=2))
        size, before = x.shape[axis], (slice(None),) * axis
        factor = int(random.choice([n for n in range(1, size + 1) if size % n == 0][:3]))
        match random.integers(7):
            case 0:
                x = ops.roll(x, int(random.integers(size)), axis)
            case 1:
                x = ops.swapaxes(x, axis, other)
            case 2 if x.ndim < 6:
                x = x.reshape(*x.shape[:axis], factor, -1, *x.shape[axis + 1 :])
            case 3 if x.ndim > 2:
                x = x.reshape(*x.shape[: max(axis - 1, 0)], -1, *x.shape[max(axis, 1) + 1 :])
            case 4:
                phases = random.permutation(factor).tolist()
                x = ops.concatenate([x[(*before, slice(at, None, factor))] for at in phases], other)
            case 5:
                x = ops.concatenate(ops.split(x, factor, axis), other)
            case _:
                x = x[(*before, slice(None, None, int(random.choice([-1, 2]))))]
    return x


def test_random_runs():
    merged = [
        assert_merged_as_numpy(lambda ops, x, seed=seed: random_run(ops, x, seed), (4, 6, 4, 8))
        for seed in range(400)
    ]
    assert sum(merged) > 150


def test_a_table_is_for_one_image_and_serves_all_layers():
    def layers(x):
        for _ in range(2):
            x = vkconv.softmax(vkconv.roll(x, (1, 1), (1, 2)))
        return x

    first, second = (each for each in compiled(layers, IMAGE).nodes() if "gather" in each.names)
    assert first.inputs["indices"] is second.inputs["indices"]
    assert first.inputs["indices"].shape == (1, 8 * 12, 1)


def test_no_table_is_as_large_as_the_values():
    graph = compiled(lambda x: vkconv.roll(x, (1, 1), (0, 1)), (5, 600))
    assert steps(graph) == ["concat", "concat"]


def test_a_value_that_something_else_reads_ends_a_run():
    def function(x):
        return (rolled := vkconv.roll(x, (1, 1), (1, 2))), windows(vkconv, rolled)

    graph = compiled(function, IMAGE)
    assert steps(graph) == ["gather", "reshape"]
    assert node(graph, "reshape").inputs["x"].base is node(graph, "gather").y
