"""Several products of one input as one, whose result they are slices of, as for Q, K and V.

Only the weights and what reads the results decide which are joined. So plans for other sizes join
the same ones, and share the joined weights.

A gate is the reverse. Its halves are better two products, since an epilogue can then join them.
"""

import functools
import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from vkconv.compiler.checks import magnitude_of
from vkconv.compiler.passes.matching import call_of, has_chains
from vkconv.core import varying
from vkconv.core.view import View
from vkconv.core.weights import Weights, from_array, from_blocks
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Graph, Node, Value, bounds_of, values_of
from vkconv.ir.matmul import Matmul
from vkconv.ir.movement import Concat, Movement, Reshape, Slice, Transpose

_VECTOR = 8  # Elements. A slice stays as aligned to this as the result was.
_MOST_WIDENING = 8  # All the results are alive at once. A transformer's hidden layer is as wide.
_MOST_BYTES = 1 << 27


class _Sibling(NamedTuple):
    nodes: list[Node]
    """The product, and the add that is its bias, if one is."""
    w: Value
    bias: Value | None

    @property
    def y(self) -> Value:
        return self.nodes[-1].y

    @property
    def width(self) -> int:
        return self.y.shape[-1]


def join_products(graph: Graph, node: Node) -> None:
    if type(node.op) is not Matmul:
        return
    group = _group_of(graph, node)
    if len(group) < 2:
        return
    # Weights that are also used apart, or with others, would be on the device twice.
    weights = [product.w for product in group]
    users = {reader for w in weights for reader in w.readers}
    groups = [group]
    while users := users - {product.nodes[0] for product in groups[-1]}:
        groups.append(_group_of(graph, next(iter(users))))
        if [product.w for product in groups[-1]] != weights:
            return
    for each in groups:
        _join(graph, each)


def split_gate(graph: Graph, node: Node) -> None:
    """For a product whose halves only meet again in an elementwise op, as in GEGLU.

    It saves writing and reading one half, and reads x twice.
    """
    op, x = node.op, node.inputs.get("x")
    if not isinstance(op, Matmul) or op.quantization or not x or not (whole := _product(node, x)):
        return
    y, half = whole.y, whole.width // 2
    places = range(half), range(half, whole.width)
    halves = [Slice.along(y.shape, len(y.shape) - 1, each) for each in places]
    first, second = [next((each for each in y.readers if each.op == op), None) for op in halves]
    if not (first and second and len(y.readers) == 2 and half >= x.shape[-1]) or y.is_result:
        return
    meeting = _meeting(first.y)
    if not (meeting and meeting is _meeting(second.y) and whole.w.sole_reader):
        return
    for part, channels in zip((first, second), places, strict=True):
        inputs = {"x": x, "w": _channels(graph, whole.w, channels, 0 if op.linear else 1)}
        inputs |= {"bias": _channels(graph, whole.bias, channels, None)} if whole.bias else {}
        graph.fuse([part], op, inputs).names = node.names
    graph.prune([y])


def _meeting(y: Value) -> Node | None:
    """The elementwise op that joins y with another value, after any that take y alone."""
    while (reader := y.sole_reader) and isinstance(reader.op, Elementwise):
        if len(reader.inputs) > 1:
            return reader
        y = reader.y
    return None


def _channels(graph: Graph, constant: Value, channels: range, axis: int | None) -> Value:
    part = graph.derived(
        ("channels", channels, axis),
        [constant],
        lambda: from_array(values_of(constant).take(channels, axis)),
    )
    assert part is not None
    return part


def _group_of(graph: Graph, node: Node) -> list[_Sibling]:
    """The products that can be joined with this one, and itself. Empty if it cannot be."""
    x = node.inputs.get("x")
    readers = [each for each in x.readers if each.op == node.op] if x else []
    if x is None or len(readers) < 2:
        return []
    readers.sort(key=lambda each: each.position)
    kinds: dict[Hashable, list[_Sibling]] = {}
    for reader in readers:
        if (product := _product(reader, x)) and _may_be_a_slice(product.y):
            kinds.setdefault(_kind(graph, product), []).append(product)
    groups = [group for products in kinds.values() for group in _bounded(products, x.shape[-1])]
    return next((group for group in groups if any(each.nodes[0] is node for each in group)), [])


def _product(node: Node, x: Value) -> _Sibling | None:
    """None unless the host has its weights and its bias."""
    if type(node.op) is not Matmul or node.op.exact or node.inputs["x"] is not x:
        return None
    nodes, w, bias = [node], node.inputs["w"], node.inputs.get("bias")
    if bias is None and (after := node.y.sole_reader) and (bias := _row_added(node.y, after)):
        nodes.append(after)
    on_host = all(
        each.constant is not None and each.constant.snapshot.plain.array is not None
        for each in (w, bias or w)
    )
    plain = len(w.shape) == 2 and node.inputs.keys() <= {"x", "w", "bias"} and not has_chains(node)
    return _Sibling(nodes, w, bias) if on_host and plain else None


def _row_added(y: Value, after: Node) -> Value | None:
    match call_of(after.y):
        case "add", [Value() as a, Value() as b] if after.y.type == y.type:
            term = a if b is y else b
            return term if term.shape[-1:] == y.shape[-1:] == (math.prod(term.shape),) else None
    return None


def _may_be_a_slice(y: Value) -> bool:
    """Whether that loses no epilogue, and takes no copy that y does not take already."""
    last = y
    while (reader := last.sole_reader) and isinstance(reader.op, Reshape | Transpose):
        last = reader.y
    if reader and isinstance(reader.op, Elementwise) and reader.y.shape == last.shape:
        return False
    wider = View.dense((*y.shape[:-1], 2 * y.shape[-1]), y.dtype)
    waiting = [(y, View.dense(y.shape, y.dtype), wider.sliced([*map(varying.range, y.shape)]))]
    while waiting:
        value, whole, part = waiting.pop()
        if value.is_result and whole.size == math.prod(y.shape) and whole.is_dense():
            return False
        for reader in value.readers:
            if isinstance(op := reader.op, Concat) and value is y:
                return False
            if isinstance(op, Movement) and (moved := op.view(whole)):
                if (moved_part := op.view(part)) is None:
                    return False
                waiting.append((reader.y, moved, moved_part))
    return True


def _kind(graph: Graph, product: _Sibling) -> Hashable:
    """At "half", weights outside float16's range stay float32. Others must not hide them."""
    w, bias = product.w, product.bias
    sizes = [_magnitude(graph, each) if each else 1 for each in (w, bias)]
    return w.dtype, math.gcd(product.width, _VECTOR), sizes[0], max(sizes[1], 1)


def _magnitude(graph: Graph, constant: Value) -> float:
    assert constant.constant is not None
    key = "magnitude", constant.constant.snapshot
    return graph.memo.get(key, lambda: magnitude_of(bounds_of(constant)))


def _bounded(products: list[_Sibling], channels: int) -> Iterator[list[_Sibling]]:
    """In groups whose weights and results are not too large."""
    group, width, nbytes = list[_Sibling](), 0, 0
    for product in products:
        assert product.w.constant is not None
        own = product.w.constant.snapshot.nbytes
        widest = _MOST_WIDENING * max(channels, product.width)
        if width + product.width > widest or nbytes + own > _MOST_BYTES:
            yield group
            group, width, nbytes = [], 0, 0
        group.append(product)
        width, nbytes = width + product.width, nbytes + own
    yield group


def _join(graph: Graph, group: list[_Sibling]) -> None:
    first = group[0].nodes[0]
    op, x = first.op, first.inputs["x"]
    assert isinstance(op, Matmul)
    weights, biases = [each.w for each in group], [each.bias for each in group if each.bias]
    joined = functools.partial(_joined_weights, op, weights)
    constants = {"w": graph.derived(("joined", op.linear), weights, joined)}
    if biases:
        key = "biases", *[(each.width, each.bias is None) for each in group]
        constants["bias"] = graph.derived(key, biases, lambda: _joined_biases(group))
    y = graph.emit(
        op,
        f"{len(group)} × {first.names[0]}",
        first,
        x=x,
        **{role: v for role, v in constants.items() if v},
    )
    start = 0
    for each in group:
        part = Slice.along(y.shape, len(y.shape) - 1, range(start, start + each.width))
        graph.fuse(each.nodes, part, {"x": y})
        start += each.width


def _joined_weights(op: Matmul, weights: list[Value]) -> Weights:
    if op.quantization is None:
        return from_array(np.concatenate([*map(values_of, weights)], 0 if op.linear else 1))
    blocks: list[Any] = [w.constant.snapshot.plain.array for w in weights if w.constant is not None]
    shape = sum([w.shape[0] for w in weights]), weights[0].shape[1]
    return from_blocks(np.concatenate(blocks, axis=None), op.quantization, shape)


def _joined_biases(group: list[_Sibling]) -> Weights:
    """Adding −0 changes no number."""
    rows = [values_of(each.bias) if each.bias else np.full(each.width, -0.0) for each in group]
    return from_array(np.concatenate(rows, axis=None, dtype=np.float32))
