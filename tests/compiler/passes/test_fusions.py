"""What each fusion leaves of a graph. test_fusion.py has the values."""

import re

import pytest

import vkconv
from tests.support.graphs import compiled, node, steps, traced
from tests.support.values import normal
from vkconv.compiler.passes import fusion
from vkconv.ir.memo import Memo, Shared
from vkconv.measure.fusion_checks import PATTERNS

X, W, B = (1, 8, 4, 6), normal(8, 8, 1, 1), normal(8, 1, 1)


def with_constants(pattern):
    def function(*arguments):
        constants = (normal(*shape, seed=i) for i, shape in enumerate(pattern.constants))
        return pattern.definition(vkconv, *arguments, *constants)

    return function


@pytest.mark.parametrize(
    "pattern",
    # A batch norm folds constants on a device, and packing is a dispatch but no node.
    [each for each in PATTERNS if not re.search("batch_norm|packing", each.name)],
    ids=lambda pattern: pattern.name,
)
def test_each_pattern_leaves_a_node_for_each_dispatch(pattern):
    function = with_constants(pattern)
    assert len(traced(function, *pattern.arguments).nodes()) > 1
    assert len(compiled(function, *pattern.arguments).nodes()) == pattern.dispatches


@pytest.mark.parametrize("slopes", [0.1, [0.1, 0.2]])
def test_an_activation_moves_above_a_pixel_shuffle(slopes):
    graph = compiled(
        lambda x: vkconv.prelu(vkconv.pixel_shuffle(vkconv.conv2d(x, W), 2), slopes), X
    )
    (layer,) = graph.nodes()
    assert {"conv2d", "prelu"} <= set(layer.names)


def test_a_comparison_fuses_with_its_choice_and_integers_with_nothing():
    assert steps(compiled(lambda x: vkconv.where(x > 0, x, x * 2), X)) == ["less + mul + where"]
    assert steps(compiled(lambda x: x * 3 + 1 > 0, X, dtype="int8")) == ["mul", "add", "less"]


def test_plans_share_the_constants_of_an_epilogue():
    shared = Shared()
    graphs = [
        compiled(lambda x: vkconv.conv2d(x, W) * B + B, (1, 8, n, n), memo=Memo(shared))
        for n in (3, 4)
    ]
    first, second = (node(graph, "conv2d").inputs for graph in graphs)
    assert all(first[role].constant is second[role].constant for role in ("w", "y1"))


def test_an_op_that_neither_maker_takes_is_hoisted_once():
    def angles(a, b):
        return vkconv.atan2((a @ a).reshape(4, 16), (b @ b).reshape(4, 16))

    assert steps(compiled(angles, (8, 8), (8, 8))) == ["matmul"] * 2 + ["atan2"]


def test_each_fusion_changes_a_pattern(monkeypatch):
    used = set()

    def watched(row):
        def run(graph, target):
            before = graph.nodes()
            row.run(graph, target)
            if graph.nodes() != before:
                used.add(row.takes)

        return row._replace(run=run)

    monkeypatch.setattr(fusion, "FUSIONS", [*map(watched, fusion.FUSIONS)])
    for pattern in PATTERNS:
        if "batch_norm" not in pattern.name:
            compiled(with_constants(pattern), *pattern.arguments)
    assert used == {row.takes for row in fusion.FUSIONS}
