"""Chains with several results."""

import numpy as np
import pytest

import vkconv
from tests.support.graphs import compiled, steps
from tests.support.values import normal

X = (2, 8, 4, 6)


def momentum(weight, velocity, gradient):
    velocity = 0.9 * velocity + gradient
    return weight - 0.1 * velocity, velocity


def siblings(x, a, b):
    return vkconv.tanh(x * a), vkconv.softmax(vkconv.exp(x) + b)


def across_a_reduction(x, a, b):
    return vkconv.softmax(vkconv.tanh(x * a)), vkconv.exp(x) * vkconv.softmax(b)


def through_its_reader(x, a, b):
    return vkconv.exp(x) * vkconv.softmax(vkconv.tanh(x * a)) + b


def through_a_cast(x, a, b):
    narrow = vkconv.tanh(x + a).astype("float16")
    return narrow, (narrow.astype("float32") - x) * b


FUNCTIONS = [momentum, siblings, across_a_reduction, through_its_reader, through_a_cast]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (momentum, ["mul + add + mul + sub"]),
        (siblings, ["mul + tanh + exp + add", "softmax"]),
        (across_a_reduction, ["softmax", "mul + tanh + exp + mul", "softmax"]),
        (through_its_reader, ["mul + tanh", "softmax", "exp + mul + add"]),
    ],
)
def test_chains_that_share_a_value_join_unless_one_waits_for_the_other(function, expected):
    assert steps(compiled(function, X, X, X)) == expected


def test_chains_that_share_nothing_large_stay_apart():
    graph = compiled(lambda a, b, row: (vkconv.exp(a * row), vkconv.exp(b * row)), X, X, (6,))
    assert len(graph.nodes()) == 2


def test_a_chain_that_changes_the_order_stays_apart():
    graph = compiled(lambda x: (vkconv.exp(y := x.T), vkconv.tanh(y)), (8, 8))
    assert [len(node.outputs) for node in graph.nodes()] == [1, 1]


def test_joined_chains_keep_within_the_limits():
    graph = compiled(lambda x: tuple(vkconv.exp(x * n) for n in range(2, 42)), X)
    assert [len(node.outputs) for node in graph.nodes()] == [8] * 5


@pytest.mark.parametrize("function", FUNCTIONS)
def test_joining_changes_no_bit(guarded, hazards, function):
    arguments = [vkconv.asarray(normal(*X, seed=seed)) for seed in range(3)]
    found, expected = vkconv.compile(function)(*arguments), function(*arguments)
    np.testing.assert_equal(*[[each.numpy() for each in own] for own in (found, expected)])
