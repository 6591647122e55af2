"""At "full" an output depends on its own window alone, and "fast" gives that up."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given

import vkconv
from tests.support.convolutions import convolutions
from tests.support.values import assert_close, normal, seeded
from tests.support.windows import ROWS, W, X, favour_winograd
from vkconv import grad, reference
from vkconv.kernels.conv import select, winograd
from vkconv.measure import checks, gradient_checks
from vkconv.reference import bounds


def forward(x, w, **options):
    return vkconv.conv2d(x, vkconv.pack(w), padding=1, **options).numpy()


def backward(x, w, **options):
    """The same convolution, as an input's gradient."""
    flipped = vkconv.pack(np.flip(w, (2, 3)).swapaxes(0, 1))
    return grad.conv2d_input(X, flipped, x, padding=1, **options).numpy()


def compiled(x, w, **options):
    return vkconv.compile(lambda x: vkconv.conv2d(x, w, padding=1), **options)(x).numpy()


@pytest.mark.parametrize("conv", [forward, backward, compiled])
def test_the_default(device, monkeypatch, conv):
    favour_winograd(monkeypatch)
    for row in ROWS:
        row(conv)


@pytest.mark.parametrize("row", ROWS)
def test_winograd_fails_each_row(device, monkeypatch, row):
    favour_winograd(monkeypatch)  # With equal costs it takes tiles of 4×4. Those of 2×2 fail fewer.
    with pytest.raises(AssertionError):
        row(lambda x, w: forward(x, w, algorithm="winograd"))


def test_a_nan_stays_in_its_windows_in_float16():
    ROWS[0](lambda x, w: forward(x.astype("f2"), w.astype("f2")))


@pytest.mark.parametrize("conv", [forward, backward, compiled])
def test_fast_allows_winograd(device, monkeypatch, debug_log, conv):
    favour_winograd(monkeypatch)
    x, w = normal(*X), normal(*W)
    assert_close(conv(x, w, precision="fast"), reference.conv(x, w, padding=1))
    assert "runs on winograd" in debug_log.text


@pytest.mark.kernels
@pytest.mark.parametrize("algorithm", ["auto", "gemm"])
@seeded(3)
@given(check=convolutions())
def test_a_nan_reaches_only_its_own_windows_and_group(device, algorithm, check):
    """A kernel that rounds its channels or taps up must not multiply a neighbour by zero."""
    check = dataclasses.replace(check, options=check.options | {"activation": None})
    arrays = check.operands()[0]
    for place in (0, arrays["x"].size // 2, -1):
        spoiled = arrays | {"x": arrays["x"].copy()}
        spoiled["x"].flat[place] = np.nan
        assert check.expected(spoiled).excess(check.run(spoiled, algorithm=algorithm)) <= 1


def test_the_checks_fail_if_auto_takes_winograd(device, monkeypatch):
    """Their distance from float64 as a whole cannot tell."""
    favour_winograd(monkeypatch)
    monkeypatch.setattr(select, "_composites", lambda problem: [winograd])
    for module in (checks, gradient_checks):
        monkeypatch.setattr(module, "ALGORITHMS", ["auto", "winograd"])
    check = checks.CHECKS[0]
    for found in (checks.verdicts(device, check), gradient_checks.verdicts(device, check, "input")):
        assert found["winograd"].passed
        assert str(found["auto"]) == "out of bounds FAILED"


@pytest.mark.parametrize("activation", [None, "relu", "silu"])
def test_a_bound_is_an_elements_own(activation):
    x, w = np.array([[[0, 0, 3, 2, 1e30]]]), np.ones((1, 1, 2))
    expected = bounds.conv(x, w, dtype="float32", activation=activation)
    rounded = expected.values.astype("f4")
    assert expected.excess(rounded) <= 1
    for errors in ([0, 1e-4, 0, 0], [2e-6, 0, 0, 0], [0, 0, 0, 1e25], [0, 0, np.nan, 0]):
        assert expected.excess(rounded + errors) > 1
