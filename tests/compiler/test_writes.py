"""Compiled functions that write to their arguments."""

import numpy as np
import pytest

import vkconv


@vkconv.compile(writes="cache")
def append(cache, x, at):
    cache[:, at] = x
    return x + 1


def test_only_the_written_part_is_copied(device):
    cache = vkconv.asarray(np.zeros((2, 100_000), "f4"))
    device.reset_peak()
    for at in (0, 5):
        append(cache, np.float32([1, 2]), at)
    assert device.stats().peak_bytes < 1.1 * cache.nbytes
    assert cache.numpy()[:, :7].tolist() == [[n, 0, 0, 0, 0, n, 0] for n in (1, 2)]


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[::-1, 1:]])
@pytest.mark.parametrize("kind", [np.array, vkconv.asarray])
@pytest.mark.parametrize("precision", ["full", "half"])
def test_any_view_of_a_tensor_or_an_array_is_written(view, kind, precision):
    expected = np.arange(9, dtype="f4").reshape(3, 3) + 0.0001
    whole = kind(expected)
    vkconv.compile(append, precision=precision)(x=np.float32([7, 8, 9]), cache=view(whole), at=1)
    view(expected)[:, 1] = [7, 8, 9]
    assert np.array_equal(whole, expected)


def test_a_call_that_fails_writes_nothing():
    @vkconv.compile(writes=["x"])
    def function(x, ids):
        x += 1
        return vkconv.linear_experts(x, np.ones((2, 1, 3)), ids + 0)

    x = vkconv.asarray(np.zeros((1, 3)))
    with pytest.raises(ValueError, match="ids must be from 0 to 1, got 2"):
        function(x, np.array([2]))
    assert not x.numpy().any()


def test_what_is_refused():
    x, one = vkconv.asarray(np.zeros((2, 2))), np.ones(2, "f4")
    with pytest.raises(ValueError, match=r"would change an argument.*writes="):
        vkconv.compile(append.function)(x, one, 0)
    with pytest.raises(ValueError, match="has captured"):
        vkconv.compile(lambda y: append(x, y, 0))(one)
    with pytest.raises(ValueError, match="shares memory with another"):
        append(x, x[0], 0)
    with pytest.raises(TypeError, match="not float64"):
        append(np.zeros((2, 2)), one, 0)
    with pytest.raises(ValueError, match="read-only"):
        append(vkconv.pack(x)[:], one, 0)
    with pytest.raises(ValueError, match="must be one of cache, x, at"):
        vkconv.compile(append, writes="y")
    append(x[:, :1], x[:, 1], 0)


@pytest.mark.parametrize("kind", [np.float32, vkconv.asarray])
def test_an_argument_that_is_also_captured_is_refused(kind):
    captured = kind([1.0, 2.0])

    @vkconv.compile(writes="x")
    def function(x):
        x += 1
        return x + captured

    assert function(kind([0.0, 0.0])).tolist() == [2, 3]
    with pytest.raises(ValueError, match="has captured"):
        function(captured)


def test_an_array_that_is_read_by_a_copy_is_refused():
    class Elsewhere:
        def __array__(self, dtype=None, copy=None):
            return np.zeros((2, 2), "f4")

    with pytest.raises(TypeError, match="must be in host memory"):
        append(Elsewhere(), np.ones(2), 0)


def test_the_result_of_a_nested_function_is_its_own():
    tail = vkconv.compile(lambda x: x[1:])

    def function(x):
        tail(y := vkconv.copy(x)).fill(0)
        return y

    assert function(np.ones(2)).tolist() == vkconv.compile(function)(np.ones(2)).tolist() == [1, 1]
