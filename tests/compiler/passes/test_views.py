"""Slices, transposes and concats become places in other values' memory."""

import dataclasses

import pytest

import vkconv
from tests.support.graphs import GPU, compiled, node, steps
from tests.support.values import assert_close, normal
from vkconv.reference import ops as reference_ops

X = (2, 8, 4, 6)


def test_a_chain_of_moves_is_one_view():
    graph = compiled(lambda x: vkconv.tanh(vkconv.transpose(x[1, 2:, ::-2]).reshape(2, 3, 2, 6)), X)
    (only,) = graph.nodes()
    operand = only.inputs["a"]
    assert operand.base is graph.arguments[0]
    assert (operand.view.strides, operand.view.offset) == ((3, 1, -12, 24), 192 + 48 + 18)


def test_a_reshape_that_no_strides_can_say_is_a_copy():
    graph = compiled(lambda x: vkconv.softmax(vkconv.transpose(x).reshape(-1)), X)
    assert steps(graph) == ["reshape", "softmax"]


@pytest.mark.parametrize("nested", [False, True])
def test_the_parts_of_a_dense_block_share_one_buffer(nested):
    def block(x):
        parts = [vkconv.tanh(x)]
        for _ in range(3):
            joined = vkconv.concat(parts, 1)
            parts = [*([joined] if nested else parts), vkconv.softmax(joined, 1)[:, :8] * 2]
        return vkconv.sum(vkconv.concat(parts, 1))

    graph = compiled(block, X)
    assert "concat" not in steps(graph)
    parts = [each.y for each in graph.nodes() if each.names in (("tanh",), ("mul",))]
    assert len({part.base for part in parts}) == 1
    assert [part.view.offset for part in parts] == [0, 192, 384, 576]


def test_a_dense_block_that_starts_with_an_argument_copies_it_once():
    def block(x):
        parts = [x]
        for _ in range(3):
            parts.append(vkconv.softmax(vkconv.concat(parts, 1), 1)[:, :8] * 2)
        return vkconv.sum(vkconv.concat(parts, 1))

    names = steps(compiled(block, X))
    assert (names.count("copy"), names.count("concat")) == (1, 0)


def test_only_the_parts_that_lie_elsewhere_are_copied():
    graph = compiled(lambda x: vkconv.concat([x, y := vkconv.tanh(x), y]), X)
    assert node(graph, "concat").op.in_place == {"x1"}


@pytest.mark.parametrize(
    "flat",
    [lambda y: y.reshape(2, 8, -1), lambda y: y.transpose(0, 2, 3, 1).reshape(2, -1, 8)],
    ids=["channels first", "channels last"],
)
def test_a_detectors_heads_are_written_into_their_concat(device, flat):
    def heads(ops, x):
        parts = [flat(ops.conv2d(each, normal(8, 8, 1, 1))) for each in (x, x[..., ::2, ::2])]
        return ops.concat(parts, 1 + (parts[0].shape[1] == 8))

    x = normal(*X)
    assert steps(compiled(lambda x: heads(vkconv, x), X)) == ["conv2d"] * 2
    assert_close(vkconv.compile(heads)(vkconv, x), heads(reference_ops, x.astype(float)))


def test_float16_is_written_whole_without_16_bit_stores():
    def joined(x):
        return vkconv.concat([vkconv.tanh(x), vkconv.relu(x)])

    for float16, left in ((True, []), (False, ["concat"])):
        info = dataclasses.replace(GPU, float16=float16)
        assert steps(compiled(joined, X, dtype="float16", info=info)) == ["tanh + relu", *left]


@pytest.mark.parametrize(
    ("function", "copies"),
    [
        (lambda x: x, 1),
        (lambda x: x.reshape(-1), 1),
        (lambda x: vkconv.tanh(x).reshape(-1), 0),
        (lambda x: vkconv.tanh(x)[:1], 1),
        (lambda x: (y := vkconv.tanh(x), y.reshape(-1)), 1),
    ],
)
def test_a_result_has_a_whole_buffer_to_itself(function, copies):
    graph = compiled(function, X)
    assert steps(graph).count("copy") == copies
    bases = [value.base or value for value in graph.results]
    assert len({*bases, *graph.arguments}) == len(bases) + 1
