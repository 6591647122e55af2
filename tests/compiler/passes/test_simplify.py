"""Dead code, common subexpressions and the rewrites that change no value."""

import numpy as np
import pytest

import vkconv
from tests.support.graphs import node, steps, traced
from tests.support.values import normal
from vkconv.compiler.passes import simplify
from vkconv.ir.chain import numbers_of
from vkconv.ir.resample import Resample

X, W = (2, 8, 4, 6), normal(8, 8, 1, 1)


def after(each, function, *shapes):
    graph = traced(function, *(shapes or [X]))
    simplify.drop_dead_code(graph)
    each(graph)
    return graph


def test_what_no_result_needs_goes():
    def function(x):
        vkconv.softmax(vkconv.tanh(y := vkconv.relu(x)))
        return y

    assert steps(after(simplify.drop_dead_code, function)) == ["relu"]


def test_equal_ops_on_equal_operands_merge():
    def function(x):
        return tuple(vkconv.relu(vkconv.conv2d(x, w)) for w in (W, W.copy(), -W))

    graph = after(simplify.merge_common_subexpressions, function)
    assert steps(graph) == ["conv2d", "relu"] * 2
    assert graph.results[0] is graph.results[1] is not graph.results[2]


def test_operands_in_another_order_do_not_merge():
    graph = after(simplify.merge_common_subexpressions, lambda a, b: (a - b, b - a), X, X)
    assert steps(graph) == ["sub", "sub"]


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: x.reshape(-1).reshape(4, -1), ["reshape"]),
        (lambda x: x.reshape(-1).reshape(X), []),
        (lambda x: vkconv.transpose(vkconv.transpose(x, (0, 2, 3, 1)), (0, 3, 1, 2)), []),
        (lambda x: vkconv.transpose(vkconv.transpose(x, (0, 2, 3, 1))), ["transpose"]),
        (lambda x: x[:, 0:], []),
        (lambda x: x[:, ::-1], ["slice"]),
        (lambda x: vkconv.concat(vkconv.split(x, [1, 5], 1), 1), []),
        (lambda x: vkconv.concat([*vkconv.split(x, 2, 1), x], 1), ["concat"]),
        (lambda x: vkconv.concat(vkconv.split(x, 2, 1)[::-1], 1), ["slice", "slice", "concat"]),
        (lambda x: vkconv.concat(vkconv.split(x, 2, 1), 0), ["slice", "slice", "concat"]),
        (lambda x: vkconv.concat([-x, x], 1)[:, 8:], []),
        (lambda x: vkconv.concat([-x, x], 1)[:, :8:-2], ["slice"]),
        (lambda x: vkconv.concat([x, x], 1)[:, 7:], ["concat", "slice"]),
        (lambda x: vkconv.layer_norm(x.reshape(2, 4, 48), 48).reshape(X), ["layer_norm"]),
        (
            lambda x: vkconv.layer_norm(x.reshape(-1, 16), 16).reshape(X),
            ["reshape", "layer_norm", "reshape"],
        ),
    ],
)
def test_moves_that_cancel(function, left):
    assert steps(after(simplify.simplify, function)) == left


@pytest.mark.parametrize(
    ("constant", "numbers"), [(2, [2]), ([[2]], [2]), (np.nan, []), (np.ones([1] * 5), [])]
)
def test_a_single_constant_becomes_a_number_unless_that_loses_something(constant, numbers):
    product = node(after(simplify.simplify, lambda x: x * constant), "mul")
    assert numbers_of(product.op.steps) == numbers
    assert len(product.inputs) == 2 - len(numbers)


IDLE = {
    "x / 1": lambda x: x / 1,
    "1 · x": lambda x: np.ones((1, 1), x.dtype) * x,
    "x − 0": lambda x: x - 0,
    "x + −0": lambda x: -0.0 + x,
    "x¹": lambda x: x**1,
    "no bounds": lambda x: vkconv.maximum(vkconv.clip(x), -np.inf),
    "always": lambda x: vkconv.where(np.ones(X[1:], bool), x, x * 2),
    "never": lambda x: vkconv.where(np.zeros(X[1:], bool), 0, x),
    "either way": lambda x: vkconv.where(x > 0, x, x),
    "there and back": lambda x: x.astype("float32").astype(x.dtype),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", IDLE)
def test_arithmetic_that_does_nothing_goes(name, dtype):
    graph = traced(IDLE[name], X, dtype=dtype)
    simplify.simplify(graph)
    assert (steps(graph), graph.results) == ([], graph.arguments)


def test_integer_arithmetic_that_does_nothing_goes():
    graph = traced(lambda x: (((0 + x) * 1 // 1) | 0) << 0, X, dtype="int32")
    simplify.simplify(graph)
    assert steps(graph) == []


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: x + 0, "float32"),  # −0 becomes 0.
        (lambda x: x - -0.0, "float32"),
        (lambda x: 1 / x, "float32"),
        (lambda x: 0 - x, "float32"),
        (lambda x: x // 1, "float32"),
        (lambda x: x * np.ones([1] * 5, "f4"), "float32"),
        (lambda x: x * np.ones(1, "f4"), "float16"),
        (lambda x: x / 1, "int32"),
        (lambda x: (x * 1.0).astype("int32"), "int32"),
        (lambda x: x.astype("float16").astype("float32"), "float32"),
        (lambda x: x.astype("float32").astype("int32"), "int32"),
        (lambda x: vkconv.where(np.arange(6) < 5, x, 0), "float32"),
    ],
)
def test_arithmetic_stays_that_changes_a_bit_a_shape_or_a_type(function, dtype):
    graph = traced(function, X, dtype=dtype)
    before = steps(graph)
    simplify.simplify(graph)
    assert steps(graph) == before != []


def test_a_max_pool_and_its_places_take_one_pass_and_the_pool_alone_no_search():
    def pooled(x):
        return tuple(vkconv.max_pool2d_with_indices(x, 3, 2, 1))

    assert [*node(after(simplify.simplify, pooled), "max_pool").outputs] == ["y", "values"]
    (alone,) = after(simplify.simplify, lambda x: pooled(x)[0]).nodes()
    assert isinstance(alone.op, Resample)
