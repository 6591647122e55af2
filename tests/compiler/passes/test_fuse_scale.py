"""A squeeze-and-excite block's scale goes into the convolution after it."""

import numpy as np
import pytest

import vkconv
from tests.support.graphs import compiled, steps
from tests.support.values import assert_close, normal
from vkconv.compiler.passes import Rounding
from vkconv.reference import ops as reference_ops

X, S = (1, 12, 9, 10), (1, 12, 1, 1)


def excited(ops, x, s, w):
    return ops.relu(ops.conv2d(ops.sigmoid(s) * x, w))


@pytest.mark.parametrize(
    ("x", "s", "w", "fuses"),
    [
        (X, S, (20, 12, 1, 1), True),
        (X, S, (20, 12, 3, 3), False),
        (X, (1, 1, 9, 10), (20, 12, 1, 1), False),
        ((2, *X[1:]), (2, *S[1:]), (20, 12, 1, 1), False),  # Each image has its own.
        (X, S, (80, 12, 1, 1), False),  # The weights are no smaller than x.
    ],
)
def test_what_fuses(x, s, w, fuses):
    graph = compiled(lambda x, s: excited(vkconv, x, s, normal(*w)), x, s)
    assert steps(graph)[1:] == (["mul + conv2d + relu"] if fuses else ["mul", "conv2d + relu"])


def test_only_a_gate_in_float32_fuses():
    w = normal(20, 12, 1, 1)
    assert "mul" in steps(compiled(lambda x, s: vkconv.conv2d(s * x, w), X, S))
    for options in ({"dtype": "float16"}, {"half": Rounding((1, 1))}):
        assert "mul" in steps(compiled(lambda x, s: excited(vkconv, x, s, w), X, S, **options))


def test_a_large_scale_does_not_overflow_the_weights():
    x, s, w = np.full(X, 1e-20), np.full(S, 1e20), np.full((2, 12, 1, 1), 1e20)
    y = vkconv.compile(lambda x, s: vkconv.conv2d(x * s, w))(x, s)
    assert_close(y, np.full(y.shape, 12e20))


@pytest.mark.parametrize("architecture", [{}, {"architecture": "unknown"}], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_each_call_has_its_own_scale(open_device, architecture, dtype):
    open_device(guarded=True, **architecture)
    x, w = normal(*X, dtype=dtype), normal(20, 12, 1, 1, dtype=dtype)
    function = vkconv.compile(lambda x, s: excited(vkconv, x, s, w))
    for seed in (1, 2):
        s = normal(*S, seed=seed, dtype=dtype)
        assert_close(function(x, s), excited(reference_ops, x.astype(float), s, w))
