"""Chains that are computed in each of their readers."""

import numpy as np
import pytest

import vkconv
from tests.support.graphs import compiled, steps
from tests.support.values import normal

X = (2, 8, 4, 6)


def shares(d):
    return d / d.sum(-1, keepdims=True)


def of_one_operand(x, b):
    return shares(vkconv.relu(x * 2) + 1)


def of_an_operand_that_the_readers_have(x, b):
    d = vkconv.where(b > 0, x, 0)
    return d * b - (d * b).sum(-1, keepdims=True) * (d - b).mean(-1, keepdims=True)


def through_a_cast(x, b):
    return shares((abs(x) + 1).astype("float16").astype("float32"))


def test_a_cheap_chain_of_one_operand_is_not_stored():
    found = steps(compiled(of_one_operand, X, X))
    assert found == ["mul + relu + add + sum", "mul + relu + add + div"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, b: shares(vkconv.exp(x)),  # It is costly.
        lambda x, b: shares(x + b),  # Its operands are larger.
        lambda x, b: shares(vkconv.relu(vkconv.rms_norm(x))),  # It is free as an epilogue.
        lambda x, b: (d := x + 1, shares(d)),
        lambda x, b: shares(d := x + 1) * vkconv.max_pool2d(d, 3, 1, 1),
    ],
)
def test_any_other_is_computed_once(function):
    names = [name for node in compiled(function, X, X).nodes() for name in node.names]
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    "function", [of_one_operand, of_an_operand_that_the_readers_have, through_a_cast]
)
def test_it_changes_no_bit(guarded, function):
    arguments = [vkconv.asarray(normal(*X, seed=seed)) for seed in range(2)]
    found = vkconv.compile(function)(*arguments)
    np.testing.assert_array_equal(found.numpy(), function(*arguments).numpy())
