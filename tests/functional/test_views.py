"""A tensor is storage and a view, and behaves as NumPy's arrays do."""

import copy
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, normal
from vkconv import reference


def test_views_take_no_memory_and_no_dispatch(device):
    x = vkconv.asarray(values := normal(4, 6, 8))
    before = device.stats()
    views = [x[1:, ::-2], x.T, x.reshape(-1, 8), x[None, 2], *vkconv.split(x, 2, 1)]
    assert device.stats() == before
    x += 1
    assert np.array_equal(views[0], values[1:, ::-2] + 1)
    assert np.array_equal(views[-1], values[:, 3:] + 1)


def test_equality_compares_elements():
    t = vkconv.asarray([0.0, 1, 2])
    assert vkconv.where(t == 0, 5, t).tolist() == [5, 1, 2]
    assert vkconv.compile(lambda x: x * (x == 1))(t).tolist() == [0, 1, 0]
    assert (np.arange(3) != t).tolist() == [False] * 3
    assert t not in (None, "text")
    with pytest.raises(ValueError, match="ambiguous"):
        bool(t == t)


def test_host_integers_keep_their_values():
    assert vkconv.asarray([20240131, 1700000001]).tolist() == [20240131, 1700000001]
    assert int(vkconv.argmax(np.arange(20240130, 20240134))) == 3
    for kind in ("u2", "i2", "u4", "u8"):
        most = min(np.iinfo(kind).max, 2**63 - 1)
        assert vkconv.asarray(np.array([most], kind)).item() == most
    with pytest.raises(ValueError, match="does not fit int64"):
        vkconv.asarray([2**63])


@pytest.mark.parametrize("other", [np.array([16777217]), np.array(16777217), np.uint8([3]), 0.5, 1])
@pytest.mark.parametrize("dtype", ["int64", "uint8", "float16"])
def test_eager_and_compiled_calls_have_one_rule_for_types(dtype, other):
    x = vkconv.asarray([16777217 if dtype == "int64" else 200], dtype)
    eager = x + other
    for compiled in (
        vkconv.compile(operator.add)(x, other),
        vkconv.compile(lambda x: x + other)(x),
    ):
        assert (compiled.dtype, compiled.tolist()) == (eager.dtype, eager.tolist())


def test_in_place_operators_write_through():
    a = b = vkconv.asarray([1, 2, 3])
    b += 1
    a[1:] *= a[:-1]
    assert (a is b, a.tolist()) == (True, [2, 6, 12])
    with pytest.raises(TypeError, match="cannot be written to a tensor of int64"):
        a /= 2
    with pytest.raises(ValueError, match=r"a result of \(2, 3\)"):
        a += np.ones((2, 3), int)
    with pytest.raises(OverflowError):
        a.astype("uint8")[0] = 300
    assert a.tolist() == [2, 6, 12]


def test_weights_never_change():
    w = scaled = vkconv.pack([1.0, 2.0])
    scaled *= 2
    assert (w.tolist(), scaled.tolist()) == ([1, 2], [2, 4])
    for target in (w, w[:1]):
        with pytest.raises(ValueError, match="read-only"):
            target[0] = 5
    assert copy.deepcopy(w).tolist() == pickle.loads(pickle.dumps(w)).tolist() == [1, 2]


def test_a_view_of_a_host_array_is_a_copy():
    values = np.ones((2, 3), np.float32)
    made = [vkconv.transpose(values), vkconv.split(values, 2)[0], vkconv.asarray(values)]
    values += 1
    made[0] += 5
    assert [each.numpy().max() for each in made] == [6, 1, 1]
    assert values.max() == 2


@pytest.mark.kernels
def test_a_convolution_reads_and_writes_views(guarded):
    x, w, y = normal(3, 6, 9, 11), normal(4, 4, 3, 3), normal(2, 9, 9, 11)
    given = vkconv.asarray(x)[1:, 1:5, ::-1], vkconv.asarray(w.T).T
    vkconv.conv2d(*given, padding=1, out=(out := vkconv.asarray(y))[:, 1::2])
    y[:, 1::2] = reference.conv(x[1:, 1:5, ::-1], w, padding=1)
    assert_close(out, y)


def test_bytes_cross_the_bus_as_bytes_and_convolve(device):
    picture, taps = (
        np.arange(192, dtype="u1").reshape(3, 8, 8),
        vkconv.pack(np.ones((1, 3, 1, 1), int)),
    )
    vkconv.conv2d(picture, taps)
    before = device.stats().bytes_uploaded
    y = vkconv.conv2d(picture, taps)
    assert device.stats().bytes_uploaded - before == picture.size
    assert (y.dtype, y.tolist()) == (np.float32, [picture.sum(0).tolist()])


def test_printing_shows_the_values(device):
    x = vkconv.asarray([[1.5, 2], [3, 4]])
    assert str(x) == str(x.numpy())
    assert repr(x).startswith(
        "Tensor([[1.5, 2. ],\n        [3. , 4. ]], shape=(2, 2), dtype=float32"
    )
    assert f"{x[0, 0]:.2f}" == "1.50"
    large = vkconv.asarray(values := np.arange(1 << 21, dtype="i4").reshape(2, 1024, 1024))
    before = device.stats().bytes_downloaded
    assert str(large) == str(values)
    assert device.stats().bytes_downloaded - before < 1000


def test_numpys_functions_give_numpys_results():
    t = vkconv.asarray(values := normal(2, 3))
    for function in (np.sum, np.mean, np.amax, np.argmax, np.transpose, np.round, np.flip):
        assert type(function(t)) is type(function(values))
        assert np.array_equal(function(t), function(values))
    assert np.array_equal(np.concatenate([t, t]), np.concatenate([values, values]))
    assert [10, 20, 30][vkconv.asarray(1)] == 20


def test_threads_write_to_their_own_rows():
    x = vkconv.compile(lambda: vkconv.zeros((4, 300)))()

    def count(row):
        for _ in range(20):
            row += 1

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, x))
    assert np.unique(x).tolist() == [20]


def test_an_array_on_the_left():
    x, whole = vkconv.asarray([1.0, 2.0]), np.ones(3)
    part = whole[1:]
    part += x
    assert whole.tolist() == [1, 2, 3]
    assert isinstance(part - x, vkconv.Tensor)
    assert (part - x).tolist() == (part > x).tolist() == [1, 1]
    assert np.add(x, x, where=x > 1, out=np.zeros(2)).tolist() == [0, 4]
    with pytest.raises(TypeError):
        np.add(part, part, out=x)
    summed = vkconv.compile(lambda y: operator.iadd(np.ones(2), y))
    assert summed(x).tolist() == [2, 3]


def test_a_result_with_no_axes_serves_as_a_number():
    x = vkconv.asarray([1.0, 1.52])
    assert (round(x.mean(), 1), round(x.mean()), str(x[0])) == (1.3, 1, "1.0")
    assert np.max(a=x) == np.float32(1.52)


def test_diagonal_and_nonzero_are_methods():
    assert vkconv.asarray([[0, 1], [1, 2]]).diagonal().nonzero()[0].tolist() == [1]
