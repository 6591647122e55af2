"""Indexing and item assignment against NumPy, eagerly and compiled."""

import os

import numpy as np
import pytest

import vkconv
from tests.functional.test_arrays import TYPES, assert_equal, sample

SHAPE = (3, 4, 2, 5)
SEEDS = range(12 * int(os.environ.get("TEST_EFFORT", "1")))


def random_key(random):
    """It may be one that NumPy refuses."""
    items, axis, count = [], 0, random.integers(1, 4)
    while axis < len(SHAPE) and random.random() < 0.85:
        size, kind = SHAPE[axis], random.integers(10)
        if kind < 2:
            bounds = random.integers(-size - 1, size + 1, 2).tolist() if kind else (None, None)
            items.append(slice(*bounds, int(random.choice([1, 1, 2, -1]))))
        elif kind == 2:
            items.append(int(random.integers(-size, size)))
        elif kind < 6:
            shape = [(), (count,), (2, 1), (2, count)][random.integers(4)]
            dtype = random.choice(["int64", "int32", "int8"])
            items.append(np.array(random.integers(-size, size, shape), dtype))
        elif kind == 6:
            items.append(np.array(random.random(SHAPE[axis : axis + random.integers(3)]) < 0.6))
            axis += items[-1].ndim - 1
        elif kind == 7:
            items.append(None)
            axis -= 1
        elif not any(item is ... for item in items):
            items.append(...)
            axis += random.integers(-1, 2)
        else:
            items.append(random.integers(0, size, count).tolist())
        axis += 1
    return tuple(items)


def on_device(key):
    return tuple(vkconv.asarray(i) if isinstance(i, np.ndarray) else i for i in key)


def assigned(x, key, value):
    y = x.copy()
    y[key] = value
    return y


@pytest.mark.parametrize("seed", SEEDS)
def test_random_keys(seed):
    random, dtype = np.random.default_rng(seed), TYPES[seed % len(TYPES)]
    x = sample(dtype, *SHAPE)
    t = vkconv.asarray(x)
    for turn in range(8):
        key = random_key(random)
        try:
            expected = x[key]
        except IndexError:
            with pytest.raises(IndexError):
                t[key]
            continue
        value = sample(dtype, *expected.shape[random.integers(3) :])
        results = expected, assigned(x, key, value)
        own = on_device(key) if turn % 2 else key
        assert_equal((t[own], assigned(t, own, value)), results)
        if turn < 3:
            # A mask cannot be traced, so it stays a constant.
            traced = {at: i for at, i in enumerate(key) if np.asarray(i).dtype.kind == "i"}

            def program(x, value, traced, key=key):
                own = tuple(traced.get(at, item) for at, item in enumerate(key))
                return x[own], assigned(x, own, value)

            assert_equal(vkconv.compile(program)(t, value, traced), results)


def masks(x, y):
    x[x > 5] = 0
    x[:, y[0] > 3] = y[:, :1]
    x[1, y[1] > 3] = 9
    every_other = y * 0 == 0
    every_other[:, ::2] = False
    x[every_other] = y[:, :2].ravel()


def overlaps(x, y):
    x[[2, 0, 1]] = x
    x[1:, [0, 1]] = x[:-1, 1:3]
    x[0, 0], x[0, 1] = x[0, 1], x[0, 0]


def repeats(x, y):
    x[[0, 0, 2]] += 1
    x[y[0].clip(1, 2), 1] = y[1]
    x.T[::-1][[1, 1], [2, 2]] = [7, 8]


@pytest.mark.parametrize("program", [masks, overlaps, repeats])
def test_programs_that_write(program):
    expected, y = sample("int64", 3, 4) % 11, sample("int8", 4, 4)[1:]
    eager, compiled = vkconv.asarray(expected), vkconv.asarray(expected)
    program(expected, y)
    program(eager, vkconv.asarray(y))
    vkconv.compile(program, writes="x")(compiled, vkconv.asarray(y))
    assert_equal((eager, compiled), (expected, expected))


@pytest.mark.parametrize("place", [np.asarray, vkconv.asarray])
def test_the_last_of_many_updates_wins(place):
    at = np.random.default_rng(0).integers(-40, 40, 5000)
    x, values = np.zeros((40, 2), "f"), np.arange(10000, dtype="f").reshape(-1, 2)
    assert_equal(assigned(vkconv.asarray(x), place(at), values), assigned(x, at, values))


def write_at(x, at):
    x[0] = 1
    x[at, 0] = 2


@pytest.mark.parametrize("place", [np.asarray, vkconv.asarray])
@pytest.mark.parametrize("bad", [3, -4, 2**32])
def test_an_index_out_of_range_writes_nothing(place, bad):
    x, at = vkconv.asarray(np.zeros((3, 2))), place([1, bad])
    with pytest.raises(IndexError, match=str(bad)):
        x[at] = 1
    with pytest.raises(IndexError, match=str(bad)):
        vkconv.compile(write_at, writes="x")(x, at)
    with pytest.raises(IndexError, match=str(bad)):
        x[at]
    assert not x.numpy().any()


@pytest.mark.parametrize(
    "key", [3, (0, 0, 0), (..., ...), 1.0, "a", [0.5], [True, False], ([0, 1], [0, 1, 0])], ids=str
)
def test_bad_keys(key):
    with pytest.raises(IndexError):
        vkconv.asarray(np.zeros((3, 2)))[key]


def test_a_mask_needs_as_many_values_as_it_has_true_elements():
    x = vkconv.asarray([1, 0, 1, 1])
    for run in assigned, vkconv.compile(assigned):
        with pytest.raises(ValueError, match=r"2 values need as many true elements .* got 3"):
            run(x, x > 0, vkconv.asarray([5, 6]))


def test_a_traced_mask_cannot_select():
    with pytest.raises(TypeError, match="shape depends on the values of the mask"):
        vkconv.compile(lambda x: x[x > 0])(np.ones(3))


def test_a_captured_mask_may_change():
    mask, x = np.array([True, False, False]), np.arange(3)
    compiled = vkconv.compile(lambda x: x[mask])
    assert compiled(x).tolist() == [0]
    mask[2] = True
    assert compiled(x).tolist() == [0, 2]
