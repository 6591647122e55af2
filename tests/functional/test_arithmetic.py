"""The elementwise ops beside NumPy, in every type."""

import itertools
import math

import numpy as np
import pytest

import vkconv
from vkconv.core.operands import device_type

TYPES = ["float32", "float16", "int64", "int32", "int8", "uint8", "bool"]
MIXED = [("int8", "uint8"), ("bool", "int32"), ("int64", "uint8"), ("int32", "float32")]
FLOATS = [0, -0.0, 1, -1, 0.5, -2.5, 3, -7, 0.1, 129, 1e3, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, 7, -7, 10, 64, 127, -128, 2**24 + 1, -(2**31), 2**63 - 1, -(2**63)]

BINARY = """
    add subtract multiply floor_divide remainder fmod pow minimum maximum fmin fmax
    equal not_equal less greater_equal logical_and logical_or logical_xor
    bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
"""
UNARY = """
    abs negative positive sign square floor ceil trunc
    isnan isinf isfinite signbit logical_not bitwise_invert
"""


def edges(dtype):
    return np.array(FLOATS if "float" in dtype else INTEGERS).astype(dtype)


def assert_same(found, expected, name=""):
    with np.errstate(all="ignore"):
        expected = np.asarray(expected)
        expected = expected.astype(device_type(expected.dtype))
    found = found.numpy()
    assert found.dtype == expected.dtype, name
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected, name, strict=True)
        return
    tolerance = 2e-3 if expected.dtype == np.float16 else 2e-5
    np.testing.assert_allclose(found, expected, tolerance, 1e-37, err_msg=name, strict=True)
    if not name.endswith(("min", "max", "mum", "sign")):  # NumPy's own zeros vary there.
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]), name)


def assert_as_numpy(names, *arrays):
    """Eager and compiled. What NumPy refuses is refused with the same error."""
    tensors, expected = [*map(vkconv.asarray, arrays)], {}
    for name in names:
        try:
            with np.errstate(all="ignore"):
                expected[name] = getattr(np, name)(*arrays)
        except (TypeError, ValueError) as error:
            with pytest.raises(TypeError if isinstance(error, TypeError) else ValueError):
                getattr(vkconv, name)(*tensors)

    def results(*given):
        return [getattr(vkconv, name)(*given) for name in expected]

    for run in (results, vkconv.compile(results)):
        for (name, wanted), found in zip(expected.items(), run(*tensors), strict=True):
            assert_same(found, wanted, name)


@pytest.mark.parametrize("types", [*zip(TYPES, TYPES, strict=True), *MIXED], ids="-".join)
def test_binary_ops(device, types):
    a, b = map(edges, types)
    if types == ("int32", "float32"):  # The result is float32, where NumPy's is float64.
        a = a[:10]
    if types == ("int8", "uint8"):  # The result is int32, where NumPy's wraps around in int16.
        b = b[b < 3]
    assert_as_numpy(BINARY.split(), a[:, None], b)


@pytest.mark.parametrize("dtype", TYPES)
def test_unary_ops(device, dtype):
    assert_as_numpy(UNARY.split(), edges(dtype))


@pytest.mark.kernels
def test_functions_of_floats_at_their_edges(device):
    x = np.float32([*FLOATS, 1e-30, -3e-25, 2e30, -1e25, 5, 12])
    assert_as_numpy(["divide", "copysign", "hypot", "atan2", "logaddexp"], x[:, None], x)
    assert_as_numpy(["floor_divide", "pow"], x[:14, None], np.float32([*FLOATS, 2.5, -129]))
    assert_as_numpy(["reciprocal", "log2", "log10", "exp2", "trunc", "round", "signbit"], x)
    assert vkconv.hypot([3, 5], [4, 12]).tolist() == [5, 13]
    assert vkconv.log10([1e3, 1e5]).tolist() == [3, 5]


@pytest.mark.kernels
def test_floor_division_of_integers(device):
    assert_as_numpy(["floor_divide", "not_equal"], edges("int64")[:, None], edges("int64"))


@pytest.mark.parametrize("decimals", [0, 2, -1, -2])
def test_round(device, decimals):
    for x in np.float32([0.125, -2.5, 15, 25, 149.996, math.inf]), np.int32([15, 25, -15, 251]):
        assert_same(vkconv.asarray(x).round(decimals), x.round(decimals))
    assert vkconv.round(np.float32(3e38), 2).item() == np.float32(3e38)


def test_a_negative_exponent_of_an_integer_is_refused(device):
    two, power = vkconv.asarray(2), vkconv.compile(lambda a, b: a ** (b - 1))
    assert power(two, vkconv.asarray(63)).item() == 2**62
    for attempt in (lambda: two**-3, lambda: two**-two, lambda: power(two, two * 0)):
        with pytest.raises(ValueError, match="negative integer powers"):
            attempt()
    assert (two**-1.0).item() == 0.5


def test_a_python_integer_has_to_fit_but_compares_by_value(device):
    x = vkconv.asarray(np.uint8([0, 44, 255]))
    for attempt in (
        lambda: x + 300,
        lambda: -1 * x,
        lambda: x // 256,
        lambda: x & -1,
        lambda: vkconv.maximum(x, 300),
        lambda: vkconv.where(x > 0, x, -1),
        lambda: x.astype("int64") + 2**63,
    ):
        with pytest.raises(OverflowError, match="does not fit"):
            attempt()
    assert (x == 300).tolist() == (x < -1).tolist() == (x > 2**70).tolist() == [False] * 3
    assert (x / 440).tolist()[1] == np.float32(0.1)
    assert x.clip(-1, 300).tolist() == x.tolist()


RELATIONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
WHOLE = np.int64([1700000020, 1700000010, 1700000000, -(2**24) - 1, 0, -1, 2**52 + 1])
NEAR = [1700000010.0, 1700000010.5, -(2.0**24), -0.5, 1e-60, 2.0**52, 1e30, -math.inf, math.nan]


def test_integers_compare_exactly_with_floats(device):
    x, doubles = vkconv.asarray(WHOLE[:, None]), np.array(NEAR)
    singles = doubles.astype("f4")
    pairs = [(doubles, doubles), (vkconv.asarray(singles), singles), *zip(NEAR, NEAR, strict=True)]
    for name, (ours, theirs) in itertools.product(RELATIONS, pairs):
        op, definition = getattr(vkconv, name), getattr(np, name)
        assert_same(op(x, ours), definition(WHOLE[:, None], theirs), f"{name} {theirs}")
        assert_same(op(ours, x), definition(theirs, WHOLE[:, None]), f"{theirs} {name}")
    assert_as_numpy(RELATIONS, WHOLE[:, None], singles)
    captured = vkconv.compile(lambda x: x > doubles)
    for _ in range(2):
        assert_same(captured(x), WHOLE[:, None] > doubles)
        doubles += 10


def test_a_number_beside_float16_is_rounded_where_a_function_jumps(device):
    x = np.float16([0.1, 0.7, 3])
    assert_same(vkconv.asarray(x) == 0.1, x == 0.1)
    assert_same(vkconv.asarray(x) % 0.1, x % 0.1)


@pytest.mark.kernels
def test_a_cast_to_float16_rounds_within_a_chain(device):
    x = np.float32([2049, 2051, 0.1, -1e-7, 3e-8, 2e-8, 65519, 65520, -1e9, math.nan])
    difference = vkconv.compile(lambda x, y: (x.astype("f2") - y) * 1024)
    with np.errstate(all="ignore"):
        rounded = x.astype("f2")
        assert_same(difference(x, rounded), (rounded - rounded) * np.float16(1024))


def test_gelu_is_as_exact_as_float32_allows(device):
    """Each further error makes more of a quantized transformer's values round the other way."""
    x = np.linspace(-7, 1, 4001, dtype="f4")
    exact = [each * math.erfc(-each / 2**0.5) / 2 for each in x.tolist()]
    np.testing.assert_allclose(vkconv.gelu(x), exact, rtol=0, atol=1.2e-7)


def test_activations(device):
    x = np.linspace(-30, 30, 41, dtype="f4")
    wide = x.astype("f8")
    softplus = np.logaddexp(wide, 0)
    for found, expected in [
        (vkconv.elu(x, 0.5), np.where(x > 0, x, 0.5 * np.expm1(wide))),
        (vkconv.selu(x), 1.050701 * np.where(x > 0, x, 1.6732632 * np.expm1(wide))),
        (vkconv.celu(x, 2), np.where(x > 0, x, 2 * np.expm1(wide / 2))),
        (vkconv.softplus(x), softplus),
        (vkconv.softplus(x, 2, 5), np.where(x > 2.5, x, np.logaddexp(2 * wide, 0) / 2)),
        (vkconv.softsign(x), wide / (1 + abs(wide))),
        (vkconv.mish(x), wide * np.tanh(softplus)),
        (vkconv.erf(x / 10), [*map(math.erf, wide / 10)]),
        (vkconv.rsqrt(x + 31), (wide + 31) ** -0.5),
    ]:
        assert_same(found, expected)
