"""NumPy's everyday functions that are built from other ops, and its rule for types."""

import itertools

import numpy as np
import pytest

import vkconv
from tests.support.values import normal

EDGES = np.float32([0, -0.0, 1, 1 + 2**-20, 1.01, np.inf, -np.inf, np.nan, 3e38, -3e38])
LARGE = np.int64([0, 1, 2**40, 2**40 + 1, 2**40 + 4096, 2**63 - 1, -(2**63)])


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        ("ravel", (normal(2, 3).T,), {}),
        ("hstack", ([normal(2, 3), normal(2, 1)],), {}),
        ("hstack", ([np.int32([1, 2]), np.int32(3)],), {}),
        ("vstack", ([normal(3), normal(2, 3)],), {}),
        ("dot", (normal(2, 3), normal(4, 3, 5)), {}),
        ("dot", (LARGE, LARGE), {}),
        ("dot", (normal(3), np.float32(2)), {}),
        ("outer", (np.int8([[100], [-3]]), np.int8([2, 5, 7])), {}),
        ("nan_to_num", (EDGES,), {}),
        ("nan_to_num", (np.float16([1, np.inf, -np.inf, np.nan]),), {"nan": 2, "neginf": -5}),
        ("isclose", (EDGES[:, None], EDGES), {}),
        ("isclose", (EDGES[:, None], EDGES), {"rtol": 0.1, "equal_nan": True}),
        ("isclose", (LARGE[:, None], LARGE), {"rtol": 0, "atol": 2}),
        ("isclose", (np.uint8([0, 200, 255]), 199), {"atol": 1}),
    ],
)
def test_they_give_numpys_values(name, args, options):
    op = getattr(vkconv, name)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*args, **options)
    for ours in op(*args, **options), vkconv.compile(op)(*args, **options):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(ours.numpy(), expected, 1e-5, 1e-5, strict=True)
        else:
            np.testing.assert_array_equal(ours.numpy(), expected, strict=True)


def test_allclose_gives_a_bool():
    assert vkconv.allclose(EDGES, EDGES, equal_nan=True) is True
    assert vkconv.allclose(EDGES, EDGES) is False


def test_result_type_is_the_type_of_a_sum():
    arrays = [np.ones(2, code) for code in ("f2", "i1", "u1", "i8", "?")]
    for a, b in itertools.product(arrays, [*arrays, 1, 1.5]):
        assert vkconv.result_type(a, b) == vkconv.result_type(a.dtype, b) == vkconv.add(a, b).dtype


def test_an_int64_rounds_once_on_its_way_to_float32():
    ties = [2**n + 2 ** (n - 24) * odd for n in (31, 32, 40, 56, 62) for odd in (1, 3)]
    x = np.int64([sign * (tie + off) for tie in ties for off in (-1, 0, 1) for sign in (1, -1)])
    x = np.concatenate([x, LARGE])
    np.testing.assert_array_equal(vkconv.asarray(x).astype("f4").numpy(), x.astype("f4"))
