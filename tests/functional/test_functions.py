"""The elementwise functions that only the front ends use."""

import numpy as np
import pytest

import vkconv
from tests.support.values import normal
from vkconv.functional.elementwise import function

pytestmark = pytest.mark.kernels

EDGES = [0, -0.0, 1, -1, 0.5, 1.5, -2.5, 1e-20, 8192, 8193, 89, 3e38, np.inf, -np.inf, np.nan]
FLOATS = np.float32([*EDGES, *normal(500) * 10 ** np.linspace(-6, 30, 500), *normal(500)])
INTEGERS = np.int64([0, 1, -1, 7, -7, 63, 64, 2**31, -(2**40) - 3, 2**63 - 1, -(2**63) + 1])
NAMES = "sin cos tan asin acos atan sinh cosh asinh acosh atanh log1p expm1 round"


@pytest.mark.parametrize("name", NAMES.split())
def test_a_function_over_its_whole_domain(device, name):
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(FLOATS.astype("f8")).astype("f4")
    np.testing.assert_allclose(function(name, FLOATS).numpy(), expected, 1e-5)


@pytest.mark.parametrize("name", ["fmod", "mod"])
def test_the_rest_of_floats_is_exact(device, name):
    a, b = FLOATS[::7, None], FLOATS[:60]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(function(name, a, b).numpy(), getattr(np, name)(a, b))


@pytest.mark.parametrize(
    ("name", "definition"),
    [
        ("mul", np.multiply),
        ("quotient", lambda a, b: (a - np.fmod(a, b)) // b),
        ("fmod", np.fmod),
        ("mod", np.mod),
        ("bit_and", np.bitwise_and),
        ("bit_or", np.bitwise_or),
        ("bit_xor", np.bitwise_xor),
        ("shift_left", np.left_shift),
        ("shift_right", np.right_shift),
    ],
)
def test_integers(guarded, name, definition):
    a, b = INTEGERS[:, None], INTEGERS
    with np.errstate(all="ignore"):
        expected = definition(a, b)
    assert np.array_equal(function(name, vkconv.asarray(a, a.dtype), b).numpy(), expected)
