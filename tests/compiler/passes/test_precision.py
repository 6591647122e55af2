"""Which values half precision makes float16. tests/onnx/test_half.py has the values."""

import numpy as np
import pytest

import vkconv
from tests.support.graphs import compiled, node
from tests.support.values import normal
from vkconv.compiler.checks import Rounding, magnitude_of

X, W = (600, 16), normal(16, 16) / 4  # With few rows, two layers would be one node.


def types(function, peak=1.0):
    """For each linear layer: whether it rounds, and its result's bytes per element."""
    graph = compiled(function, X, half=Rounding((magnitude_of(peak),)))
    layers = [each for each in graph.nodes() if "linear" in each.names]
    return [(each.op.precision == "half", each.y.dtype.itemsize) for each in layers]


def layers(x, count=3, w=W):
    for _ in range(count):
        x = vkconv.linear(x, w)
    return x


def test_all_between_the_input_and_the_result_is_float16():
    assert types(layers) == [(True, 2), (True, 2), (True, 4)]
    graph = compiled(layers, X, half=Rounding((1,)))
    assert node(graph, "linear").inputs["w"].dtype == np.float16


@pytest.mark.parametrize("peak", [101325, 1e-7, np.inf])
def test_an_input_out_of_range_stays_float32_until_a_norm(peak):
    found = types(lambda x: layers(vkconv.rms_norm(layers(x, 1)), 2), peak)
    assert found == [(False, 4), (True, 2), (True, 4)]


def test_a_scale_brings_an_input_back_into_range():
    assert types(lambda x: layers((x - 101325) / 1000, 2), 101325) == [(True, 2), (True, 4)]


def test_tiny_weights_stay_float32_and_so_does_their_product():
    assert types(lambda x: layers(layers(x, 1, W * 1e-8), 2)) == [(False, 4)] * 3


def test_scores_stay_float32_and_a_mask_ends_at_the_softmax():
    mask = np.triu(np.full(X, -1e9), 1)
    found = types(lambda x: layers(vkconv.softmax(vkconv.tanh(layers(x, 2)) + mask), 2))
    assert found == [(True, 2), (True, 4), (True, 2), (True, 4)]


def test_probing_rounds_nothing_and_reports_each_value_that_would_be():
    graph = compiled(layers, X, half=Rounding((1,), probing=True))
    assert (len(graph.probes), len(graph.results)) == (2, 3)
    assert all(each.y.dtype == np.float32 for each in graph.nodes())


def test_nothing_is_rounded_before_a_prologue_has_brought_it_into_range():
    def layer(x):
        return vkconv.conv2d(x * 1e-5, normal(32, 32, 3, 3), padding=1)

    conv = node(compiled(layer, (1, 32, 8, 8), half=Rounding((magnitude_of(101325),))), "conv2d")
    assert (conv.op.precision, len(conv.op.prologue)) == ("half", 1)
    assert conv.inputs["x"].dtype == np.float32


def test_a_term_of_the_scores_stays_float32_in_the_epilogue_of_a_norm():
    def scores(x):
        term = layers(x, 1)
        return layers(term, 1), vkconv.softmax(vkconv.rms_norm(x) + term)

    assert types(scores) == [(True, 4), (True, 4)]
