"""A maximum and a minimum in one reduction."""

import numpy as np
import pytest

import vkconv
from tests.support.graphs import compiled, steps
from tests.support.values import normal
from vkconv.functional.quantized import dynamically_quantized

thorough = pytest.mark.thorough


def both(x, axis):
    return x.max(axis, keepdims=True), x.min(axis, keepdims=True)


def spanning(x, axis):
    low = x.min(axis, keepdims=True)
    return (x - low) * (x.max(axis, keepdims=True) - low), low


def from_the_top(x, axis):
    high = x.max(axis, keepdims=True)
    return x.min(axis, keepdims=True) - high * 2, high * 3


def of_a_chain(x, axis):
    return both(abs(x) - 1, axis)


def through_another_op(x, axis):
    other = (x * x.min(axis, keepdims=True)).max(axis, keepdims=True)
    return (x.max(axis, keepdims=True) + other,)


@pytest.mark.parametrize(
    ("function", "reductions"),
    [(both, 1), (spanning, 1), (from_the_top, 1), (of_a_chain, 1), (through_another_op, 3)],
)
def test_they_join_unless_one_waits_for_the_other(function, reductions):
    found = steps(compiled(lambda x: function(x, 1), (6, 40)))
    assert sum("min" in step or "max" in step for step in found) == reductions


def test_dynamic_quantization_is_a_reduction_and_a_chain():
    found = steps(compiled(dynamically_quantized, (6, 40)))
    assert found == ["min + max + scale + zero_point", "quantize"]


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("function", "shape", "axis", "dtype"),
    [
        (spanning, (5, 37), 1, "f4"),
        (both, (3, 70_001), 1, "f4"),
        pytest.param(both, (700, 36), 0, "f2", marks=thorough),
        pytest.param(from_the_top, (9, 5, 3), (0, 2), "f4", marks=thorough),
        pytest.param(of_a_chain, (4, 20), 1, "f4", marks=thorough),
    ],
)
def test_the_values(device, function, shape, axis, dtype):
    x = normal(*shape).astype(dtype)
    x[1], x[2] = abs(x[1]) + 1, -abs(x[2]) - 1  # Neither extreme may start from 0.
    x[0, 3] = np.nan
    found = vkconv.compile(lambda x: function(x, axis))(x)
    for ours, expected in zip(found, function(x, axis), strict=True):
        np.testing.assert_array_equal(ours, expected, strict=True)
