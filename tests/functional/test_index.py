"""Gathers, scatters, sorting and running totals, held to their spans."""

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, normal
from vkconv.functional import index
from vkconv.kernels.index import scatter

pytestmark = pytest.mark.kernels
DTYPES = pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])


def values(dtype, *shape):
    return np.abs(20 * normal(*shape)).round().astype(dtype)


def tensor(array):
    return vkconv.asarray(array, array.dtype)


def places(size, *shape):
    return np.random.default_rng(shape).integers(-size, size, shape)


@DTYPES
@pytest.mark.parametrize("axis", [0, 2])
def test_gathers(guarded, dtype, axis):
    x = values(dtype, 5, 3, 8)
    listed, each = places(5, 2, 7), places(5, *np.where(np.arange(3) == axis, 4, x.shape))
    taken = index.taken(tensor(x), tensor(listed), axis)
    assert np.array_equal(taken, np.take(x, listed, axis))
    backward = vkconv.compile(lambda x, at: index.gathered(x[::-1, :, ::-1], at, axis))
    assert np.array_equal(
        backward(tensor(x), tensor(each)), np.take_along_axis(x[::-1, :, ::-1], each, axis)
    )


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=pytest.mark.slow)])
@pytest.mark.parametrize("axis", [1, 2])
def test_gathers_whose_rows_fill_no_whole_number_of_steps(guarded, dtype, axis):
    x, listed = values(dtype, 2, 45, 44), places(44, 37).astype("int32")
    assert np.array_equal(index.taken(tensor(x), tensor(listed), axis), np.take(x, listed, axis))


def test_an_index_outside_its_axis_reaches_no_other_memory(guarded):
    x, outside = normal(4, 4), tensor(np.int64([[4], [-5], [2**32 + 1], [-(2**63)]]))
    assert np.array_equal(index.gathered(tensor(x), outside, 0), x[[0] * 4])
    assert np.array_equal(index.scattered(tensor(x), outside, tensor(x), 0), x[[3, 1, 2, 3]])


@DTYPES
@pytest.mark.parametrize(("kind", "combine"), [("sum", np.add), ("max", np.maximum)])
def test_updates_that_meet_are_all_applied(guarded, dtype, kind, combine):
    x, at, updates = values(dtype, 90, 4), places(90, 1100, 3), values(dtype, 1100, 3)
    y = index.scattered(tensor(x), tensor(at), tensor(updates), 0, kind)
    combine.at(x, (at, np.arange(3)), updates)
    assert np.array_equal(y, x)


@pytest.fixture
def sorting(open_device, debug_log):
    """A device that sorts many updates, as GPUs do. Its small grid splits the dispatches."""
    changes = {"architecture": "unknown", "kind": "discrete", "max_workgroups": (16, 16, 16)}
    open_device(guarded=True, **changes)
    yield
    assert any("scatter_sorted" in each.message for each in debug_log.get_records("call"))


def skewed(size, *shape):
    """One place gets most updates, which then fill whole blocks."""
    return np.where(places(10, *shape) % 10 < 8, 7 - size, places(size, *shape, 1)[..., 0])


@pytest.mark.parametrize(
    ("dtype", "kind", "combine"),
    [
        ("float32", "sum", np.add),
        ("float16", "max", np.maximum),
        ("int64", "prod", np.multiply),
        ("uint8", "sum", np.add),
    ],
)
@pytest.mark.parametrize("lines", [1, 3], ids=["shared indices", "own indices"])
def test_sorted_updates_are_all_applied(sorting, dtype, kind, combine, lines):
    x, at, updates = values(dtype, 90, 4), skewed(90, 2100, lines), values(dtype, 2100, 3)
    updates += updates % 2 == 0  # A product of even numbers would wrap around to 0.
    y = index.scattered(tensor(x), tensor(at), tensor(updates), 0, kind)
    combine.at(x, (at, np.arange(3)), updates)
    assert np.array_equal(y, x)


def test_sorted_updates_are_added_in_their_order(sorting, monkeypatch):
    monkeypatch.setattr(scatter, "_MOST_SORTED", 1100)
    x, at, updates = normal(2, 50), places(50, 2, 2300), normal(2, 2300)
    given = at.copy()
    at[0, :9], given[0, :9] = 0, 50
    y = index.scattered(tensor(x), tensor(given), tensor(updates), 1, "sum")
    np.add.at(x, (np.arange(2)[:, None], at), updates)
    assert np.array_equal(y, x)


@pytest.mark.parametrize("count", [0, 5, 2000])
def test_updates_that_replace(guarded, count):
    x, updates = normal(2, 3000), normal(2, count)
    at = np.random.default_rng(0).permutation(3000)[None, :count]
    y = index.scattered(tensor(x), tensor(at), tensor(updates), 1)
    np.put_along_axis(x, at, updates, 1)
    assert np.array_equal(y, x)


@pytest.mark.parametrize("dtype", ["float16", "int64"])
@pytest.mark.parametrize(("length", "k"), [(1, 1), (2, 1), (37, 5), (37, 37), (1025, 300)])
def test_top_k_takes_the_first_of_equals(guarded, dtype, length, k):
    x = values(dtype, 2, length, 3) - 9
    for largest in (False, True):
        expected = np.argsort(-x if largest else x, 1, stable=True)[:, :k]
        assert np.array_equal(index.top_places(tensor(x), k, 1, largest), expected)


@pytest.mark.parametrize("length", [1, 300, 4097, 4352])
def test_running_totals(guarded, length):
    whole, factors = values("int64", 2, length, 3) << 33, 1 + normal(length, 2) / 100
    assert np.array_equal(tensor(whole).cumsum(1), whole.cumsum(1))
    assert_close(tensor(factors).cumprod(0), factors.cumprod(0, "f8"))


def test_work_that_is_split(open_device):
    open_device(guarded=True, max_workgroups=(2, 2, 2))
    x, at = normal(3, 400), places(400, 3, 400)
    assert np.array_equal(index.top_places(tensor(x), 9, 1, False), x.argsort()[:, :9])
    assert np.array_equal(index.gathered(tensor(x), tensor(at), 1), np.take_along_axis(x, at, 1))
    assert np.array_equal(tensor(x).cumsum(0), x.cumsum(0))
