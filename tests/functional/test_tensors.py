"""A tensor behaves like NumPy's arrays, in every element type."""

import itertools
import operator
import pickle

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, normal

pytestmark = pytest.mark.kernels
INTEGERS = ["int64", "int32", "int8", "uint8"]
TYPES = ["float32", "float16", *INTEGERS, "bool"]


def integers(dtype, *shape, seed=0):
    """From all of the type's range."""
    if dtype == "bool":
        return np.random.default_rng(seed).integers(2, size=shape).astype(bool)
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, True)


def tensor(array):
    return vkconv.asarray(array, array.dtype)


def assert_same(result, expected):
    assert result.dtype == expected.dtype
    assert np.array_equal(result, expected, equal_nan=expected.dtype.kind == "f")


def test_the_basics():
    x = vkconv.asarray([[1, -2, 3]])
    assert (x.ndim, len(x), x.dtype, x[0, 1].item(), int(x[0, 2])) == (2, 1, np.int64, -2, 3)
    assert [row.shape for row in x] == [(3,)]
    assert type(vkconv.asarray(2**60 + 1, np.int64).item()) is int
    assert_same(abs(x) ** 2 + 2.0**x, np.float32([[3, 4.25, 17]]))
    assert (x != vkconv.asarray([[1, 2, 3]])).tolist() == [[False, True, False]]
    assert len({x, x, x + 0}) == 2
    with pytest.raises(TypeError, match="no axes"):
        len(x[0, 0])
    with pytest.raises(TypeError, match="dtype must be one of float32"):
        x.astype(np.complex64)


@pytest.mark.slow
@pytest.mark.parametrize("source", TYPES)
def test_casts(guarded, source):
    values = np.array([0, 1, 2.75, 100.5, 127]).astype(source)
    for target in TYPES:
        assert_same(tensor(values).astype(target), values.astype(target))
    if source in INTEGERS:
        assert_same(tensor(wide := integers("int64", 40)).astype(source), wide.astype(source))


def test_casts_of_large_and_negative_numbers(guarded):
    values = np.float32([-0.9, -2.5, -(2**31), 2**32, -3e12, 9e18])
    assert_same(tensor(values).astype("int64"), values.astype("int64"))
    assert_same(tensor(whole := values.astype("int64")).astype("float32"), whole.astype("float32"))
    assert tensor(np.float32([np.nan, -0.0])).astype(bool).numpy().tolist() == [True, False]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_cast_to_bytes_truncates_and_wraps_around(guarded, dtype):
    values = np.float32([-0.9, -2.5, 255.9, 256, -129.5, 2**23 + 5, -(2**24) - 6, 2**30 + 128])
    values = np.concatenate([values, np.float32([-(2**31), 2**32, -3e12, 9e18])])
    assert_same(tensor(values).astype(dtype), values.astype("int64").astype(dtype))
    assert not tensor(np.float32([np.nan, np.inf, -np.inf, 0])).astype(dtype).numpy().any()


@pytest.mark.parametrize("dtype", ["int64", "int32", "int8", "uint8", "bool"])
def test_integers_in_a_long_row_of_floats(guarded, dtype):
    """The row is long enough for lavapipe's lanes, and starts within a word."""
    whole, x = integers(dtype, 3, 80), normal(3, 37)
    for own in (np.s_[:, 1:38], np.s_[:, 3:77:2], np.s_[:, 5:6]):
        assert_same(tensor(whole)[own] * tensor(x), whole[own].astype("f4") * x)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_is_exact_and_wraps(guarded, dtype):
    a, b = integers(dtype, 3, 8), integers(dtype, 8, seed=1)
    a[0] = b
    for name in ("add", "sub", "mul", "lt", "le", "gt", "ge"):
        assert_same(getattr(operator, name)(tensor(a), tensor(b)), getattr(operator, name)(a, b))
    for name in ("minimum", "maximum", "equal"):
        assert_same(getattr(vkconv, name)(tensor(a), b), getattr(np, name)(a, b))
    for each in (abs, operator.neg, lambda x: x**3, lambda x: 7 - x):
        assert_same(each(tensor(a)), each(a))
    assert_same(vkconv.clip(tensor(a), 3, 100), np.clip(a, 3, 100))
    assert_same(vkconv.where(normal(8) > 0, tensor(a), 5), np.where(normal(8) > 0, a, 5))
    assert_close(tensor(a) / 2, a / 2)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("int8", "uint8", "int32"),
        ("int32", "int64", "int64"),
        ("bool", "uint8", "uint8"),
        ("int64", "float16", "float32"),
        ("uint8", "float16", "float16"),
        ("bool", "float32", "float32"),
    ],
)
def test_promotion(a, b, result):
    pair = [vkconv.asarray([1, 0], dtype) for dtype in (a, b)]
    assert_same(pair[0] + pair[1], np.array([2, 0], result))
    assert_same(vkconv.concat(pair), np.array([1, 0, 1, 0], result))
    assert (pair[0] * 0.5).dtype == np.float32


def test_host_integers_stay_integers():
    whole = np.arange(3)
    results = [vkconv.asarray(whole), vkconv.sum(whole), vkconv.concat([whole, whole > 0])]
    results += [vkconv.compile(lambda x: x)(whole), vkconv.transpose(whole), vkconv.pack(whole)]
    assert {each.dtype for each in results} == {np.dtype(np.int64)}


def test_float_functions(guarded):
    x, y = np.float32([np.nan, -np.inf, -1, 0, 0.25, 4, np.inf]), np.float32(0.25)
    with np.errstate(all="ignore"):
        for name in ("exp", "log", "sqrt"):
            assert np.allclose(getattr(vkconv, name)(x), getattr(np, name)(x), equal_nan=True)
    for name in ("minimum", "maximum", "equal"):
        assert_same(getattr(vkconv, name)(x, y), getattr(np, name)(x, y))
    for compare in (operator.lt, operator.le, operator.gt, operator.ge):
        assert_same(compare(tensor(x), y), compare(x, y))
        assert_same(compare(x[::-1], tensor(x)), compare(x[::-1], x))
    chosen = vkconv.compile(lambda x: vkconv.where(x > 0, x, -1))
    assert_same(chosen(x), np.where(x > 0, x, -1))


def test_a_whole_power_is_exact(guarded):
    for base, exponent in itertools.product((10, -3, 0.5, 7), (0, 1, 4, 7, 8)):
        assert float(vkconv.asarray(base, np.float32) ** exponent) == base**exponent
    assert float(vkconv.asarray(2.0) ** -3) == 0.125
    assert_close(vkconv.asarray([2, 9]) ** 0.5, np.sqrt([2, 9]))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8", "bool"])
@pytest.mark.parametrize(("shape", "axis"), [((3, 17000), 1), ((2, 300, 5), 1), ((4, 6), None)])
def test_argmax_takes_the_first_largest(guarded, dtype, shape, axis):
    x = normal(*shape).round(1).astype(dtype) if "float" in dtype else integers(dtype, *shape)
    for keepdims in (False, True):
        expected = np.argmax(x, axis, keepdims=keepdims)
        assert_same(vkconv.argmax(tensor(x), axis, keepdims=keepdims), np.asarray(expected))


def test_argmax_of_nans_and_zeros():
    rows = [[1, np.nan, np.inf, np.nan], [-1, -0.0, 0.0, -2], [-np.inf] * 4]
    assert vkconv.argmax(rows, 1).numpy().tolist() == [1, 1, 0]


@pytest.mark.parametrize("dtype", ["int64", "int8", "bool"])
def test_integer_reductions(guarded, dtype):
    x = integers(dtype, 5, 3, 200)
    for axis in (None, (0, 2), 1):
        assert_same(vkconv.sum(tensor(x), axis), np.asarray(x.sum(axis, np.int64)))
        assert_same(vkconv.max(tensor(x), axis), np.asarray(x.max(axis)))
    assert_close(vkconv.mean(tensor(x), 2), x.mean(2))
    assert vkconv.sum(tensor(x[:0])).item() == 0


@pytest.mark.parametrize("dtype", ["int64", "bool"])
def test_moves_keep_integers(guarded, dtype):
    def moved(ops, x):
        parts = ops.split(ops.transpose(x)[::-1], [1, 3], 1)
        padded = [ops.pad(x, ((2, 1), (0, 7)), mode) for mode in ("constant", "reflect", "wrap")]
        return *parts, ops.stack([x, x[::-1]], -1), *padded

    x = integers(dtype, 4, 6)
    for results in (moved(vkconv, tensor(x)), vkconv.compile(moved)(vkconv, tensor(x))):
        for pair in zip(results, moved(np, x), strict=True):
            assert_same(*pair)
    assert_same(pickle.loads(pickle.dumps(vkconv.pack(tensor(x)))).astype(dtype), x)


def test_other_ops_take_integers_as_float32():
    x = integers("uint8", 1, 2, 4, 4)
    for op in (vkconv.softmax, vkconv.relu, lambda x: vkconv.conv2d(x, normal(3, 2, 3, 3))):
        assert_same(op(tensor(x)), op(x).numpy())


def test_accuracy_as_people_compute_it():
    logits, labels = normal(50, 10), np.arange(50) % 10
    hits = vkconv.equal(vkconv.argmax(logits, 1), labels)
    assert float(vkconv.mean(hits)) == pytest.approx(np.mean(logits.argmax(1) == labels))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vkconv.split(np.ones(5), 2), "no 2 equal parts"),
        (lambda: vkconv.split(np.ones(5), [1.5]), "made of integers"),
        (lambda: vkconv.stack([np.ones(2), np.ones(3)]), "shapes must be equal"),
        (lambda: vkconv.argmax(np.ones((2, 0)), 1), "empty axis"),
        (lambda: vkconv.where([1, 0], np.ones(3), 0), "cannot be broadcast"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    ("given", "kept"), [("f2", "f2"), ("f8", "f4"), ("i8", "i8"), ("i2", "i8"), ("?", "?")]
)
def test_dlpack_goes_both_ways(given, kept):
    array = np.arange(6).reshape(2, 3).astype(given)[:, ::2]
    back = np.from_dlpack(vkconv.from_dlpack(array))
    assert (back.dtype, back.tolist()) == (kept, array.tolist())


def test_dlpack_refuses_what_it_cannot_do():
    with pytest.raises(BufferError, match="without a copy"):
        vkconv.asarray([1]).__dlpack__(copy=False)
    with pytest.raises(TypeError, match="must have __dlpack__"):
        vkconv.from_dlpack([1])
    with pytest.raises(ValueError, match="does not fit int64"):
        vkconv.from_dlpack(np.array([2**63], np.uint64))
