"""Pads and upsamplings go into their readers, where that gives the same values."""

import numpy as np
import pytest

import vkconv
from tests.support.graphs import compiled, steps
from tests.support.values import assert_close, normal
from vkconv.reference import ops as reference_ops

X, W = (2, 4, 7, 6), normal(5, 4, 3, 3)
AROUND = ((0, 0), (0, 0), (1, 2), (2, 0))


def conv_of(mode, widths=AROUND, padding=0, **fill):
    return lambda ops, x: ops.conv2d(ops.pad(x, widths, mode, **fill), W, None, 1, padding)


def pool_of(kind, fill, first=lambda ops, x: x, **options):
    def definition(ops, x):
        padded = ops.pad(first(ops, x), AROUND, constant_values=fill)
        return getattr(ops, f"{kind}_pool2d")(padded, 3, 2, **options)

    return definition


def upsampled(factor, w=W, padding=1, mode="nearest", stride=1):
    def definition(ops, x):
        larger = ops.interpolate(x, scale_factor=factor, mode=mode)
        return ops.conv2d(larger, w, None, stride, padding)

    return definition


FOLDED = {
    **{mode: conv_of(mode) for mode in ("constant", "reflect", "symmetric", "edge", "wrap")},
    "zeros on zeros": conv_of("constant", padding=1),
    "mean": pool_of("avg", 0),
    "mean, sticking out": pool_of("avg", 0, ceil_mode=True, count_include_pad=False),
    "maximum": pool_of("max", -np.inf),
    "maximum after relu": pool_of("max", 0, lambda ops, x: ops.relu(x)),
    "doubling": upsampled(2),
    "doubling, unpadded": upsampled(2, padding=0),
    "doubling, 2×5": upsampled(2, normal(5, 4, 2, 5), ((1, 0), (4, 2))),
}
KEPT = {
    "ones": conv_of("constant", constant_values=1),
    "reflection on zeros": conv_of("reflect", padding=1),
    "reflection wider than x": conv_of("reflect", ((0, 0), (0, 0), (9, 0), (0, 0))),
    "the batch": conv_of("constant", ((1, 0), (0, 0), (1, 1), (1, 1))),
    "a maximum of zeros": pool_of("max", 0),
    "a mean of ones": pool_of("avg", 1),
    "a pool with padding": pool_of("avg", 0, padding=1, count_include_pad=False),
    "bilinear": upsampled(2, mode="bilinear"),
    "tripling": upsampled(3),
    "a stride": upsampled(2, stride=2),
    "padding past the filter": upsampled(2, padding=3),
}


@pytest.mark.parametrize("name", FOLDED | KEPT)
def test_what_folds(name):
    found = steps(compiled(lambda x: (FOLDED | KEPT)[name](vkconv, x), X))
    assert (" + " in found[-1]) == (name in FOLDED)
    assert ("pad" in found or "interpolate" in found) == (name in KEPT)


@pytest.mark.parametrize("name", FOLDED | KEPT)
def test_the_values_stay(guarded, name):
    definition, x = (FOLDED | KEPT)[name], normal(*X)
    assert_close(vkconv.compile(definition)(vkconv, x), definition(reference_ops, x.astype(float)))
