"""Reductions, products and attention beside NumPy."""

import numpy as np
import pytest

import vkconv
from tests.functional.test_arithmetic import TYPES, assert_same
from tests.support.values import assert_close, normal

REDUCTIONS = "sum prod min max argmin argmax all any count_nonzero cumsum cumprod"


def small(dtype, *shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("dtype", TYPES)
def test_reductions(device, dtype):
    x, cases = small(dtype, 2, 4), [(name, at) for name in REDUCTIONS.split() for at in (None, 1)]

    def results(x):
        return [getattr(vkconv, name)(x, at) for name, at in cases]

    for run in (results, vkconv.compile(results)):
        for (name, at), found in zip(cases, run(vkconv.asarray(x)), strict=True):
            expected = np.asarray(getattr(np, name)(x, at))
            assert_same(found, expected.astype("i8") if expected.dtype == "u8" else expected, name)


def test_integer_totals_are_exact(device):
    x = vkconv.asarray(np.int32([2**31 - 1, 2**31 - 1, 2]))
    assert x.prod().item() == 2 * (2**31 - 1) ** 2
    assert x.cumsum().tolist() == [2**31 - 1, 2**32 - 2, 2**32]
    assert x.sum(dtype="int32").item() == 0
    ones = vkconv.cumulative_sum(np.ones(5000, bool), include_initial=True)
    assert ones.tolist() == [*range(5001)]


def test_empty_axes(device):
    x = vkconv.asarray(np.zeros((2, 0), "f4"))
    assert (x.all(1).tolist(), x.any(1).tolist()) == ([True, True], [False, False])
    assert x.prod(dim=1, keepdim=True).tolist() == [[1], [1]]
    assert vkconv.logsumexp(x, 1).tolist() == [-np.inf] * 2
    assert vkconv.cumulative_prod(x, axis=1, include_initial=True).tolist() == [[1], [1]]
    for op in (vkconv.min, vkconv.argmin):
        with pytest.raises(ValueError, match="no smallest"):
            op(x, 1)


@pytest.mark.parametrize(("name", "dtype"), [("sum", "f2"), ("max", "f4"), ("mean", "i4")])
def test_every_other_one_of_many_axes(device, name, dtype):
    x, axes = small(dtype, *[2] * 10), (0, 2, 4, 6, 8)
    expected = getattr(np, name)(x, axes).astype(dtype.replace("i", "f"))
    np.testing.assert_array_equal(getattr(vkconv, name)(x, axes).numpy(), expected, strict=True)


def test_spreads(device):
    for x in normal(3, 5) + 100, (normal(3, 5) * 90).astype("f2"), small("i4", 3, 5) + 1700000000:
        expected = x.astype("f8").var(1, ddof=1).astype(x.dtype if x.dtype.kind == "f" else "f4")
        assert_same(vkconv.var(x, 1, correction=1), expected)
        assert_same(vkconv.asarray(x).std(1, ddof=1), np.sqrt(expected))


def test_logarithms_of_sums_do_not_overflow(device):
    x = np.float32([[1000, 1001], [-np.inf, -np.inf], [np.inf, 0], [3.4e38, 0], [np.nan, 0]])
    with np.errstate(all="ignore"):
        assert_same(vkconv.logsumexp(x, -1), np.logaddexp(*x.T))
    assert_close(vkconv.log_softmax(x[0], axis=0).numpy(), [0, 1] - np.logaddexp(0, 1), 1e-5)


def test_an_rms_norm_that_is_written_with_rsqrt_is_recognized(device):
    def written_out(x):
        return x * vkconv.rsqrt(vkconv.square(x).mean(-1, keepdims=True) + 1e-6)

    x, plan = vkconv.asarray(normal(4, 8)), vkconv.compile(written_out)
    assert "rms_norm" in str(plan.explain(x))
    assert_close(plan(x).numpy(), written_out(x).numpy(), 1e-5)


def test_instance_norm(device):
    x, weight = normal(2, 3, 7), normal(3)
    expected = (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1e-5)
    assert_close(vkconv.instance_norm(x, weight=weight).numpy(), expected * weight[:, None], 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_products(device, dtype):
    a, b = small(dtype, 2, 3, 3) * (2**24 + 1 if dtype == "int64" else 1), small(dtype, 3, 3, 2)
    for name, arguments in [
        ("einsum", ("bij,jkb->bik", a, b)),
        ("einsum", ("...ii", a)),
        ("tensordot", (a, b)),
        ("tensordot", (a, b, ([0, 2], [2, 0]))),
        ("tensordot", (a[0], b[0], 0)),
        ("vecdot", (a, b[..., 0])),
    ]:
        found, expected = (getattr(module, name)(*arguments) for module in (vkconv, np))
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)
    for subscripts in ("bij->k", "bij->ii", "iij", "ij", "bij,jk"):
        with pytest.raises(ValueError, match="einsum"):
            vkconv.einsum(subscripts, a)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("kind", [None, "bool", "float"])
def test_attention(device, kind, causal):
    q, k, v = normal(2, 4, 5, 8), normal(2, 2, 6, 8), normal(2, 2, 6, 3)
    seen = normal(2, 1, 5, 6) > -0.5 if kind else np.ones((5, 6), bool)
    seen[..., 2, :] = not kind
    added = normal(5, 6) * (kind == "float")
    mask = {None: None, "bool": seen, "float": np.where(seen, added, -np.inf).astype("f4")}[kind]
    scores = q.astype("f8") @ k.repeat(2, 1).mT / np.sqrt(8) + added
    shares = np.exp(scores) * seen * (np.tri(5, 6) if causal else 1)
    expected = shares / np.maximum(shares.sum(-1, keepdims=True), 1e-99) @ v.repeat(2, 1)
    for run in (vkconv.attention, vkconv.compile(vkconv.attention)):
        assert_close(run(q, k, v, mask, causal=causal).numpy(), expected, 1e-5)


def test_attention_refuses_what_does_not_fit(device):
    q, k = normal(4, 5, 8), normal(3, 6, 8)
    with pytest.raises(ValueError, match="G divides H"):
        vkconv.attention(q, k, k)
    with pytest.raises(ValueError, match="must broadcast"):
        vkconv.attention(q, q, q, normal(2, 4, 5, 5))
    with pytest.raises(TypeError, match="bools or floats"):
        vkconv.attention(q, q, q, np.ones((5, 5), int))
