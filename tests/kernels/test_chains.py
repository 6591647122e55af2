"""The chain's own kernel, with as many operands, strides and results as a chain can have."""

import functools
import itertools

import numpy as np
import pytest

import vkconv
from tests.support.values import normal
from vkconv.compiler.apply import apply_all
from vkconv.core.dtypes import BOOL, FLOAT16
from vkconv.ir.chain import MAX_OPERANDS, Kept, call, steps_of
from vkconv.ir.elementwise import OPERANDS, Elementwise

pytestmark = pytest.mark.kernels


def alternating_sum(*arrays):
    orders = itertools.permutations(range(4))
    turned = [x.transpose(order) for x, order in zip(arrays, orders, strict=False)]
    return functools.reduce(lambda total, x: x - total, turned) * 0.5 + 3


@pytest.mark.parametrize("staging", [False, True])
def test_arguments_past_the_push_constants_reach_the_shader(open_device, hazards, staging):
    device = open_device(staging=staging)
    arrays = [normal(3, 3, 3, 3) + i for i in range(MAX_OPERANDS)]
    expected, tensors = alternating_sum(*arrays), [*map(vkconv.asarray, arrays)]
    launched = vkconv.compile(alternating_sum)
    # Between two scans the chain touches no argument, and so is recorded.
    recorded = vkconv.compile(
        lambda *xs: vkconv.cumsum(alternating_sum(*[vkconv.cumsum(x[None], 0)[0] for x in xs]), 0)
    )
    for _ in range(2):
        before = device.stats().dispatches
        np.testing.assert_array_equal(launched(*tensors), expected)
        assert device.stats().dispatches == before + 1
        np.testing.assert_allclose(recorded(*tensors), expected.cumsum(0), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("width", [7, 32])
def test_a_step_can_be_kept_in_any_type(guarded, width):
    a, b = normal(5, width), normal(width)
    total = call("add", "a", "b", kept=Kept("total", FLOAT16))
    mask = call("less", 0.0, total, kept=Kept("mask", BOOL))
    op = Elementwise(steps_of(call("where", mask, total, 0.0)))
    given = dict(zip(OPERANDS, map(vkconv.asarray, (a, b)), strict=False))
    results = apply_all("test", op, given)
    expected = np.maximum(a + b, 0), (a + b).astype(np.float16), a + b > 0
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result.numpy(), wanted, strict=True)
