"""Creation, shape and sorting ops against NumPy, eagerly and compiled."""

import numpy as np
import pytest

import vkconv
from vkconv.functional.index import put_along_axis

TYPES = ["float32", "float16", "int64", "int32", "int8", "uint8", "bool"]


def sample(dtype, *shape):
    """int64 and int32 get values that float32 cannot hold."""
    values = np.random.default_rng(shape).integers(0, 2 if dtype == "bool" else 9, shape)
    return (values * {"int64": 2**53 + 1, "int32": 2**24 + 1}.get(dtype, 1)).astype(dtype)


def assert_equal(ours, expected):
    if isinstance(expected, tuple | list):
        for pair in zip(ours, expected, strict=True):
            assert_equal(*pair)
    else:
        np.testing.assert_array_equal(ours.numpy(), expected, strict=True)


VIEWS = {
    "reshape": lambda xp, x: xp.reshape(x, (4, -1)),
    "permute_dims": lambda xp, x: xp.permute_dims(x, (2, 0, 1)),
    "matrix_transpose": lambda xp, x: xp.matrix_transpose(x),
    "moveaxis": lambda xp, x: xp.moveaxis(x, (0, -1), (1, 0)),
    "swapaxes": lambda xp, x: x.swapaxes(0, -1),
    "squeeze": lambda xp, x: x[:1, :, 2:3].squeeze(),
    "squeeze one": lambda xp, x: xp.squeeze(x[:1, :, 2:3], axis=-1),
    "expand_dims": lambda xp, x: xp.expand_dims(x, (0, -2)),
    "broadcast_to": lambda xp, x: xp.broadcast_to(x[:, :1], (2, 2, 5, 4)),
    "broadcast_arrays": lambda xp, x: xp.broadcast_arrays(x[:, :1], x[0])[0],
    "flip": lambda xp, x: xp.flip(x),
    "flip two": lambda xp, x: xp.flip(x, axis=(0, -1)),
    "unstack": lambda xp, x: xp.unstack(x, axis=1)[2],
    "diagonal": lambda xp, x: xp.diagonal(x, 1, 0, 2),
    "diagonal below": lambda xp, x: xp.diagonal(x[:, ::-1], -1, -2, -1),
}
COPIES = {
    "reshape copy": lambda xp, x: xp.reshape(x, -1, copy=True),
    "roll": lambda xp, x: xp.roll(x, (1, -6), axis=(1, 2)),
    "roll flat": lambda xp, x: xp.roll(x, 5),
    "roll nothing": lambda xp, x: xp.roll(x, 3, 1),
    "tile": lambda xp, x: xp.tile(x, (2, 1, 1, 3)),
    "tile one": lambda xp, x: xp.tile(x[0, 0, :1], 3),
    "repeat": lambda xp, x: x.repeat(2, axis=1),
    "repeat once": lambda xp, x: xp.repeat(x, 1),
    "repeat each": lambda xp, x: xp.repeat(x, [2, 0, 1], 1),
    "concat flat": lambda xp, x: xp.concat([x, x[0]], axis=None),
    "tril": lambda xp, x: xp.tril(x, -1),
    "triu": lambda xp, x: xp.triu(x, k=1),
    "diff": lambda xp, x: xp.diff(x, 2, prepend=x[..., :1], append=x[0, 0, 0]),
    "meshgrid": lambda xp, x: xp.meshgrid(x[0, 0], x[0, :, 1], x[:, 0, 0]),
    "meshgrid ij": lambda xp, x: xp.meshgrid(x[0, 0], x[0, :, 1], indexing="ij"),
    "take": lambda xp, x: x.take([[3, -1], [0, 0]], axis=2),
    "take a run": lambda xp, x: xp.take(x, [1, 2], axis=1),
    "take past the end": lambda xp, x: xp.take(x, [-1, 0], axis=1),
    "take flat": lambda xp, x: xp.take(x, -2),
    "take nothing": lambda xp, x: xp.take(x, np.zeros(0, int), axis=0),
    "take_along_axis": lambda xp, x: xp.take_along_axis(x, np.array([[[2], [0], [-1]]]), axis=2),
    "sort": lambda xp, x: xp.sort(x, axis=1),
    "sort flat": lambda xp, x: xp.sort(x, axis=None),
    "argsort": lambda xp, x: x.argsort(stable=True),
    "zeros_like": lambda xp, x: xp.zeros_like(x),
    "ones_like": lambda xp, x: xp.ones_like(x, dtype="int8"),
    "full_like": lambda xp, x: xp.full_like(x, x[0, 0]),
}


def before_and_after_a_write(xp, x, op):
    """A view shows the write, and a copy does not."""
    x = x.copy()
    y = op(xp, x)
    before = [each.copy() for each in y] if isinstance(y, tuple) else y.copy()
    x[...] = xp.flip(x).copy()
    return before, y


@pytest.mark.parametrize("name", VIEWS | COPIES)
def test_ops_give_numpys_values_and_views(name):
    op = (VIEWS | COPIES)[name]
    for dtype in TYPES:
        x = sample(dtype, 2, 3, 4)
        expected = before_and_after_a_write(np, x, op)
        assert_equal(before_and_after_a_write(vkconv, vkconv.asarray(x), op), expected)
    compiled = vkconv.compile(lambda x: before_and_after_a_write(vkconv, x, op))
    for x in sample("float32", 2, 3, 4), sample("int64", 2, 3, 4):
        assert_equal(compiled(x), before_and_after_a_write(np, x, op))


@pytest.mark.parametrize("name", COPIES)
def test_copies_can_be_written(name):
    y = COPIES[name](vkconv, vkconv.asarray(sample("int32", 2, 3, 4)))
    for each in y if isinstance(y, tuple) else [y]:
        each[...] = 5
        assert (each.numpy() == 5).all()


@pytest.mark.parametrize("dtype", TYPES)
def test_new_tensors_can_be_written(dtype):
    def program(xp):
        made = xp.zeros((2, 3), dtype), xp.ones(4, dtype), xp.full((2, 2), 7, dtype)
        made += xp.eye(3, 4, 1, dtype), xp.linspace(0, 9, 5, dtype=dtype), xp.empty((1, 3), dtype)
        for each in made:
            each[0] = 1
        return made

    assert_equal(program(vkconv), program(np))
    assert_equal(vkconv.compile(lambda: program(vkconv))(), program(np))


def test_new_tensors_default_to_float32_and_int64():
    assert_equal(vkconv.zeros(()), np.float32(0))
    assert_equal(vkconv.full(2, 2**53 + 1), np.full(2, 2**53 + 1))
    assert_equal(vkconv.full(2, True), np.full(2, True))
    assert_equal(vkconv.eye(2), np.eye(2, dtype="f"))
    assert_equal(vkconv.arange(20240130, 20240134), np.arange(20240130, 20240134))
    assert_equal(vkconv.arange(1, 0, -0.1), np.arange(1, 0, -0.1).astype("f"))
    assert_equal(vkconv.arange(3, dtype="float16"), np.arange(3, dtype="float16"))
    assert_equal(vkconv.linspace(0, 1, 3, endpoint=False), np.float32([0, 1 / 3, 2 / 3]))
    assert_equal(vkconv.zeros((0, 3), "int8"), np.zeros((0, 3), "int8"))


def test_zeros_are_made_on_the_device(device, monkeypatch):
    sizes, upload = [], device.runtime.upload

    def counting(array, *rest):
        sizes.append(array.size)
        return upload(array, *rest)

    monkeypatch.setattr(device.runtime, "upload", counting)
    assert not vkconv.zeros((300, 300)).numpy().any()
    assert_equal(vkconv.eye(300), np.eye(300, dtype="f"))
    assert 0 < max(sizes) <= 300


def test_sorting_is_stable_and_a_nan_is_the_largest():
    x = np.float32([0.0, np.nan, -0.0, 2, -np.inf, 2, 0.0, np.inf])
    assert vkconv.argsort(x).tolist() == np.argsort(x, kind="stable").tolist()
    assert vkconv.argsort(x, descending=True).tolist() == [1, 7, 3, 5, 0, 2, 6, 4]
    values, indices = vkconv.topk(x, 2, dim=0, largest=False)
    assert (values.tolist(), indices.tolist()) == ([-np.inf, 0], [4, 0])
    assert vkconv.compile(lambda x: vkconv.topk(x, 3))(x).indices.tolist() == [1, 7, 3]


@pytest.mark.parametrize("dtype", TYPES)
def test_nonzero(dtype):
    for x in sample(dtype, 3, 5, 2), sample(dtype, 1500), np.zeros((2, 2), dtype):
        assert_equal(vkconv.nonzero(vkconv.asarray(x)), np.nonzero(x))
        assert_equal(vkconv.nonzero(x), np.nonzero(x))


def test_pixel_unshuffle_undoes_pixel_shuffle():
    x = sample("int32", 2, 8, 3, 5)
    assert_equal(vkconv.pixel_unshuffle(vkconv.pixel_shuffle(x, 2), 2), x)


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (IndexError, lambda x: vkconv.take(x, [6])),
        (IndexError, lambda x: vkconv.take(x, [5, 6])),
        (IndexError, lambda x: vkconv.take(x, -7)),
        (IndexError, lambda x: vkconv.take_along_axis(x, vkconv.asarray([[-4]]), 1)),
        (TypeError, lambda x: vkconv.take(x, [0.5])),
        (TypeError, vkconv.compile(vkconv.nonzero)),
        (TypeError, vkconv.compile(lambda x: vkconv.repeat(x, x[0].astype("int32"), 1))),
        (ValueError, lambda x: vkconv.squeeze(x, 0)),
        (ValueError, lambda x: vkconv.broadcast_to(x, (2, 4))),
        (ValueError, lambda x: vkconv.reshape(x.T, 6, copy=False)),
        (ValueError, lambda x: vkconv.diagonal(x).fill(1)),
        (ValueError, lambda x: vkconv.topk(x, 4)),
        (ValueError, lambda x: vkconv.repeat(x, -1)),
        (ValueError, lambda x: vkconv.zeros((2, -1))),
        (OverflowError, lambda x: vkconv.full(2, 300, "int8")),
    ],
)
def test_bad_arguments(error, call):
    with pytest.raises(error):
        call(vkconv.ones((2, 3)))


@pytest.mark.parametrize("count", [3, 1500])
def test_put_along_axis(count):
    x, values = sample("int64", 2, 5), sample("int64", 2, count)
    at, t = np.random.default_rng(0).integers(-5, 5, (2, count)), vkconv.asarray(x)
    np.put_along_axis(x, at, values, 1)
    put_along_axis(t, vkconv.asarray(at), values, dim=1)
    assert_equal(t, x)


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
@pytest.mark.parametrize("mode", ["reflect", "symmetric", "wrap", "edge", "constant"])
def test_padding_that_is_wider_than_the_picture(mode, dtype):
    x, widths = sample(dtype, 1, 2, 3), [(2, 1), (5, 0), (7, 11)]
    assert_equal(vkconv.pad(x, widths, mode), np.pad(x, widths, mode))
