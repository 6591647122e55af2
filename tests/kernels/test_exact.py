"""Convolutions and products of bytes, whose int32 sums must equal NumPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.support.convolutions import convolutions
from tests.support.values import seeded
from vkconv import reference
from vkconv.kernels.matmul import divide

pytestmark = pytest.mark.kernels

thorough = pytest.mark.thorough


def integers(dtype, *shape, seed=0):
    limits, generator = np.iinfo(dtype), np.random.default_rng([seed, *shape])
    return generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def assert_sums(y, expected):
    np.testing.assert_array_equal(y.numpy(), np.asarray(expected).astype("i4"), strict=True)


def assert_exact(x, w, bias=None, algorithm="auto", transposed=False, **options):
    op = getattr(vkconv, f"conv{'_transpose' * transposed}{w.ndim - 2}d")
    y = op(x, vkconv.pack(w), bias, dtype="int32", algorithm=algorithm, **options)
    assert_sums(y, reference.exact_conv(x, w, bias, transposed=transposed, **options))


LAYERS = {
    "first": ((1, 3, 9, 9), (5, 3, 7, 7), {"stride": 2, "padding": 3}),
    "channels last": ((2, 5, 4, 35), (21, 35, 3, 3), {"padding": 1, "channels_last": True}),
    "depthwise": (
        (1, 5, 8, 20),
        (20, 1, 3, 3),
        {"padding": 1, "groups": 20, "channels_last": True},
    ),
    "transposed": ((1, 6, 5), (6, 3, 2), {"stride": 3, "groups": 2, "transposed": True}),
    "planar depthwise": ((1, 3, 19, 19), (6, 1, 17, 17), {"padding": 2, "groups": 3}),
    "small groups": (
        (1, 4, 4, 16),
        (16, 4, 3, 3),
        {"padding": 1, "groups": 4, "channels_last": True},
    ),
    "reflected": ((1, 4, 3, 3), (8, 4, 3, 3), {"padding": 4, "padding_mode": "reflect"}),
    "volume": ((1, 2, 3, 4, 5), (3, 2, 2, 3, 2), {"padding": 1, "dilation": 2}),
    "pointwise": ((1, 16, 4, 4), (8, 16, 1, 1), {}),
    "one pixel": ((1, 13, 3, 3), (43, 13, 3, 3), {}),
    "few pixels": ((1, 26, 3), (40, 13, 2), {"groups": 2}),
    "no inputs": ((1, 0, 2, 2), (3, 0, 1, 1), {}),
}
_QUICK = ("channels last", "depthwise", "one pixel")


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=thorough)])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[thorough] * (name not in _QUICK)) for name in LAYERS]
)
def test_layers_with_zero_points_and_a_bias(open_device, name, on_gpu):
    open_device(guarded=True, **({"architecture": "unknown", "kind": "discrete"} if on_gpu else {}))
    x_shape, w_shape, options = LAYERS[name]
    x_type, w_type = ("u1", "i1") if len(name) % 2 else ("i1", "u1")
    k = w_shape[1] * options["groups"] if options.get("transposed") else w_shape[0]
    x, w, zeros = integers(x_type, *x_shape), integers(w_type, *w_shape), (99, integers(w_type, k))
    assert_exact(x, w, integers("i4", k), zero_points=zeros, **options)


def assert_extremes(types, terms, algorithm):
    """Nearly all products are ±255², and the bias leaves no room for them."""
    x_limits, w_limits = map(np.iinfo, types.split())
    x = np.full((1, 5, terms), x_limits.max, x_limits.dtype)
    x[0, 1, ::7] -= 1
    w = np.empty((10, terms, 1), w_limits.dtype)
    w[::2], w[1::2] = w_limits.max, w_limits.min
    zeros = x_limits.min, np.resize([w_limits.min, w_limits.max], 10)
    bias = np.resize([2**31 - 1, -(2**31), 1], 10)
    assert_exact(x, w, bias, algorithm, zero_points=zeros, channels_last=True)


@pytest.mark.parametrize(
    ("types", "algorithm"),
    [
        ("u1 i1", "register"),
        pytest.param("i1 u1", "register", marks=thorough),
        pytest.param("u1 u1", "gemm", marks=thorough),
        pytest.param("i1 i1", "gemm", marks=thorough),
    ],
)
def test_a_cut_sum_of_the_extremes(guarded, monkeypatch, types, algorithm):
    """Each of its three parts is more than float32 could hold."""
    monkeypatch.setattr(divide, "MAX_REDUCTION", 300)
    assert_extremes(types, 897, algorithm)


@thorough
@pytest.mark.slow
def test_a_long_sum_wraps_around(guarded):
    assert_extremes("u1 i1", 33_100, "auto")


@thorough
@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["auto", "register", "gemm", "depthwise"])
@seeded(4)
@given(data=st.data())
def test_random_layers(guarded, algorithm, data):
    check = data.draw(convolutions(kind="depthwise" if algorithm == "depthwise" else "any"))
    x_type, w_type = data.draw(st.tuples(*[st.sampled_from(["i1", "u1"])] * 2))
    x, w = integers(x_type, *check.x), integers(w_type, *check.w)
    options = {key: value for key, value in check.options.items() if key != "activation"}
    x = np.moveaxis(x, 1, -1) if options.get("channels_last") else x
    zeros = integers(x_type), integers(w_type, seed=1)
    assert_exact(x, w, None, algorithm, check.transposed, zero_points=zeros, **options)


def test_splits_are_added_as_integers(open_device, debug_log):
    open_device(guarded=True, architecture="rdna", kind="discrete", cores=48)
    x, w = integers("u1", 1, 2048, 3, 4), integers("u1", 8, 2048, 1, 1)
    assert_exact(x, w, integers("i4", 8), zero_points=(3, integers("u1", 8)))
    assert " split " in debug_log.text


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 3, 5), (2, 5, 4)),
        pytest.param((3, 1, 2, 5), (2, 5, 4), marks=thorough),
        pytest.param((5,), (2, 5, 4), marks=thorough),
        pytest.param((1, 300), (300, 4), marks=thorough),
    ],
)
@pytest.mark.parametrize("place", [np.asarray, vkconv.asarray], ids=["host", "device"])
def test_products_with_zero_points(guarded, a, b, place):
    x, w, w_zero = integers("u1", *a), integers("i1", *b), integers("i1", 4)
    y = vkconv.matmul(x, w, dtype="int32", zero_points=(place(np.uint8(200)), place(w_zero)))
    assert_sums(y, (x.astype(int) - 200) @ (w.astype(int) - w_zero))


def assert_requantized(c, k, groups=1):
    x, w = integers("u1", 1, 9, c), integers("i1", k, c // groups, 3)
    bias, residual = integers("i4", k) >> 16, integers("i1", 1, 9, k)
    scale = np.resize([2**-8, 2**-9], k).astype("f4")
    options = {"padding": 1, "groups": groups, "channels_last": True}

    @vkconv.compile
    def layer(x, zero, residual):
        sums = vkconv.conv1d(x, w, bias, dtype="int32", zero_points=(zero, 5), **options)
        y = sums.astype("float32") * scale + residual.astype("float32")
        return vkconv.clip(vkconv.round(y), 0, 255).astype("uint8")

    arguments = x, np.array(128, "u1"), residual
    y = reference.exact_conv(x, w, bias, zero_points=(128, 5), **options) * scale + residual
    expected = y.round().clip(0, 255).astype("u1")
    np.testing.assert_array_equal(layer(*arguments), expected, strict=True)
    return layer, arguments


@pytest.mark.parametrize(
    ("k", "groups"),
    [(20, 1), *[pytest.param(*each, marks=thorough) for each in ((20, 20), (18, 1), (8, 2))]],
)
def test_requantizing_is_the_epilogue(guarded, k, groups):
    """Where four channels fill a word, lavapipe loads and stores them together."""
    layer, arguments = assert_requantized(20, k, groups)
    assert "Total: 1 dispatch" in layer.explain(*arguments)


def test_a_pad_of_zeros_is_not_the_zero_point(device):
    x, w = integers("u1", 1, 2, 5), integers("i1", 3, 2, 3)
    widths, exact = ((0, 0), (0, 0), (1, 1)), {"zero_points": (9, None)}
    layer = vkconv.compile(lambda x: vkconv.conv1d(vkconv.pad(x, widths), w, dtype="i4", **exact))
    assert_sums(layer(x), reference.exact_conv(np.pad(x, widths), w, **exact))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"dtype": None, "zero_points": (1, 1)}, TypeError, "zero_points need"),
        ({"dtype": "int8"}, TypeError, "int32 or None"),
        ({"x": np.ones((1, 2, 3))}, TypeError, "int8 or uint8"),
        ({"bias": np.ones(4)}, TypeError, "bias must be int32"),
        ({"bias": np.full(4, 1 << 31)}, ValueError, "does not fit int32"),
        ({"zero_points": 1}, TypeError, "must be a pair"),
        ({"zero_points": (-1, 0)}, ValueError, "holds -1, which does not fit uint8"),
        ({"zero_points": ([1, 2], 0)}, ValueError, "must be one value"),
        ({"zero_points": (0, [0, 0, 0])}, ValueError, "4 output channels"),
        ({"activation": "relu"}, TypeError, "no activation"),
        ({"algorithm": "im2col"}, vkconv.UnsupportedError, "only floats"),
    ],
)
def test_bad_arguments(changes, error, message):
    good = {"x": integers("u1", 1, 2, 3), "weight": integers("i1", 4, 2, 1), "dtype": "int32"}
    with pytest.raises(error, match=message):
        vkconv.conv1d(**good | changes)
