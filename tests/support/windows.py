"""What a 3×3 layer of 64 channels must do if each output depends on its own window alone.

Each check takes `conv(x, w)`, which pads by 1 and returns an array.
"""

import numpy as np

from tests.support.values import normal
from vkconv import reference
from vkconv.kernels.conv import select, winograd

X, W = (1, 64, 24, 24), (64, 64, 3, 3)
_WINDOWS = np.s_[:, :, 7:10, 7:10]  # Those that hold the pixel (8, 8).


def favour_winograd(monkeypatch):
    """On any device, `auto` then takes Winograd wherever the precision allows it."""
    monkeypatch.setattr(winograd.Winograd, "cost", lambda *_: 0)
    monkeypatch.setattr(winograd.Winograd, "is_starved", lambda *_: False)
    monkeypatch.setattr(select, "_choice", select._choice.__wrapped__)


def _with_pixel(value):
    x = normal(*X)
    x[0, 5, 8, 8] = value
    return x


def a_nan_spoils_nine_pixels(conv):
    expected = np.zeros(X, bool)
    expected[_WINDOWS] = True
    assert np.array_equal(np.isnan(conv(_with_pixel(np.nan), normal(*W))), expected)


def a_no_data_value_changes_no_other_window(conv):
    marked, plain = (conv(_with_pixel(value), normal(*W)) for value in (1e37, 0))
    assert (abs(marked[_WINDOWS]) > 1e30).all()
    marked[_WINDOWS] = plain[_WINDOWS]
    assert np.array_equal(marked, plain)


def zeros_are_zero(conv):
    mask = np.zeros(X, np.float32)
    mask[:, :, 5:16, 6:17] = 1
    assert np.count_nonzero(conv(mask, np.ones(W, np.float32))) == 64 * 13 * 13


def whole_numbers_are_exact(conv):
    random = np.random.default_rng(0)
    x, w = random.integers(0, 256, X).astype("f4"), random.integers(-2, 3, W).astype("f4")
    assert np.array_equal(conv(x, w), reference.conv(x, w, padding=1))


def a_sum_of_positive_terms_is_not_negative(conv):
    x = abs(normal(*X)) * (normal(*X, seed=1) > 3)
    assert (conv(x, np.exp(4 * normal(*W))) >= 0).all()


ROWS = (
    a_nan_spoils_nine_pixels,
    a_no_data_value_changes_no_other_window,
    zeros_are_zero,
    whole_numbers_are_exact,
    a_sum_of_positive_terms_is_not_negative,
)
