"""A part of a convolution, by its region rule, against the whole in float64. It needs no device."""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support.values import normal, seeded
from vkconv import reference
from vkconv.ir.window import Window

SMALL, PADS = st.integers(1, 4), st.tuples(st.integers(0, 5), st.integers(0, 5))


def wanted_of(data, outputs):
    start = data.draw(st.integers(0, outputs - 1))
    return range(start, data.draw(st.integers(start + 1, outputs)))


def assert_part(whole, part, made, wanted):
    assert made.start <= wanted.start < wanted.stop <= made.stop
    np.testing.assert_allclose(part, whole[..., made.start : made.stop], atol=1e-12)


@seeded(300)
@given(
    st.integers(6, 30),
    SMALL,
    SMALL,
    SMALL,
    PADS,
    st.sampled_from(["zeros", "reflect", "symmetric", "replicate"]),
    st.data(),
)
def test_a_convolution(size, taps, stride, dilation, pads, mode, data):
    x, w, reach = normal(1, 1, size), normal(1, 1, taps), dilation * (taps - 1) + 1
    assume(size + sum(pads) >= reach)

    def convolved(x, pads):
        return reference.conv(
            x, w, stride=stride, padding=[pads], dilation=dilation, padding_mode=mode
        )

    whole = convolved(x, pads)
    reflects = mode in ("reflect", "symmetric")
    window = Window(size, whole.shape[-1], reach, stride, *pads, False, reflects)
    made, read = window.part(wanted := wanted_of(data, window.outputs))
    before, after = window.padding(made, read)
    assert_part(whole, convolved(x[..., read], (before, max(after, 0))), made, wanted)
    assert len(read) <= (len(made) - 1) * stride + reach or len(made) == window.outputs


@seeded(300)
@given(st.integers(6, 30), SMALL, SMALL, SMALL, PADS, st.data())
def test_a_transposed_convolution(size, taps, stride, dilation, pads, data):
    x, w, reach = normal(1, 1, size), normal(1, 1, taps), dilation * (taps - 1) + 1
    assume((size - 1) * stride + reach > sum(pads))

    def convolved(x, before, after):
        full = reference.conv(x, w, stride=stride, dilation=dilation, transposed=True)
        return np.pad(full, [(0, 0), (0, 0), (0, stride)])[..., before : full.shape[-1] - after]

    whole = convolved(x, *pads)
    window = Window(size, whole.shape[-1], reach, stride, *pads, True, False)
    made, read = window.part(wanted := wanted_of(data, window.outputs))
    assert_part(whole, convolved(x[..., read], *window.padding(made, read)), made, wanted)
