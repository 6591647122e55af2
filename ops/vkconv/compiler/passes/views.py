"""Turning reshapes, slices, transposes and concats into places in other values' memory."""

from dataclasses import replace

from vkconv.compiler.passes.layout import constant_view
from vkconv.core.dtypes import FLOAT16
from vkconv.core.view import View, inverse
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.movement import Concat, Movement, Reshape, Transpose
from vkconv.kernels.policy import Target


def make_views(graph: Graph, target: Target) -> None:
    """Sets each value's `base` and final `view`, and drops the nodes that are left with no work."""
    for node in graph.nodes():
        if _is_writable(node, target):
            _copy_a_shared_start_once(graph, node, target)
    nodes = graph.nodes()
    for node in reversed(nodes):
        if _is_writable(node, target):
            _write_through(graph, node)
    for node in nodes:
        if isinstance(node.op, Movement):
            _view(graph, node, node.op)
    _give_results_their_own_memory(graph)


def _is_writable(node: Node, target: Target) -> bool:
    """Whether it is a concat that can be written in parts. float16 needs 16-bit stores for that."""
    return isinstance(node.op, Concat) and (node.y.dtype != FLOAT16 or target.info.float16)


def _is_computed(value: Value) -> bool:
    return value.producer is not None and not isinstance(value.producer.op, Movement)


def _copy_a_shared_start_once(graph: Graph, node: Node, target: Target) -> None:
    """If a dense block starts with an argument, each of its concats would copy all of its parts."""
    role, start = next(iter(node.inputs.items()))
    if _is_computed(start) or start.constant is not None:
        return
    concats = [n for n in start.readers if _is_writable(n, target) and n.inputs.get(role) is start]
    if len(concats) > 1:
        copy = graph.emit(Concat(0), "copy", before=node, x0=start)
        copy.view = View.dense(copy.shape, copy.dtype, node.y.view.order)
        for each in concats:
            graph.rewire(each, **{role: copy})


def _write_through(graph: Graph, node: Node) -> None:
    """The producers of a concat's parts write straight into it."""
    op, y, parts = node.op, node.y, list(node.inputs.values())
    assert isinstance(op, Concat)
    shapes = [part.shape for part in parts]
    if y.base is None and not y.is_result and (base := parts[0].base) is not None:
        # In a dense block, a later concat already has these parts side by side.
        joined = parts[0].view._replace(shape=y.shape, strides=_strides(parts[0], y, op.axis))
        places = zip(parts, op.parts(joined, shapes), strict=True)
        if joined.dtype == y.dtype and all(p.base is base and p.view == own for p, own in places):
            y.base, y.view = base, joined
            graph.remove(node)
            return
    in_place = set()
    for (role, part), place in zip(node.inputs.items(), op.parts(y.view, shapes), strict=True):
        made, view = _before_moves(part, place)
        if (
            _is_computed(made)
            and made.base is None
            and not made.is_result
            and made.dtype == y.dtype
        ):
            made.base, made.view = y.base or y, view
            in_place.add(role)
    node.op = replace(op, in_place=frozenset(in_place))
    if len(in_place) == len(parts):
        graph.remove(node)


def _before_moves(part: Value, place: View) -> tuple[Value, View]:
    """The value that a part is a reshape or a transpose of, and that value's place.

    It is the part itself unless that value keeps the order which was chosen for it.
    """
    value, view = part, place
    while value.sole_reader and (move := value.producer):
        if isinstance(move.op, Transpose):
            view = view.transposed(inverse(move.op.axes))
        elif isinstance(move.op, Reshape) and (reshaped := view.reshaped(move.inputs["x"].shape)):
            view = reshaped
        else:
            break
        value = move.inputs["x"]
    is_free = value.sole_reader and value is not part and view.order == value.view.order
    return (value, view) if is_free else (part, place)


def _strides(part: Value, y: Value, axis: int) -> tuple[int, ...]:
    """A part's strides, but its base's along the joined axis, where the part may have size 1."""
    assert part.base is not None
    along = part.base.view.strides[axis] * (y.shape[axis] > 1)
    return (*part.view.strides[:axis], along, *part.view.strides[axis + 1 :])


def _view(graph: Graph, node: Node, op: Movement) -> None:
    x, y = node.inputs["x"], node.y
    if view := op.view(x.view):
        y.base, y.view = x.base or x, view
        graph.remove(node)
    else:
        y.view = View.dense(y.shape, y.dtype, y.view.order)


def _give_results_their_own_memory(graph: Graph) -> None:
    """A result is a whole buffer, which no argument, constant or other result shares. Unless it
    is kept for a later plan, it is in C order.
    """
    results, taken = [], set[Value]()
    for at, value in enumerate(graph.results):
        if value.constant is not None:
            value.view = constant_view(value)
        order = value.view.order if at in graph.kept else None
        base, dense = value.base or value, View.dense(value.shape, value.dtype, order)
        whole = value.view == dense and base.view.extent == dense.size
        if base.producer is None or base in taken or not whole:
            value = base = graph.emit(Reshape(value.shape), "copy", x=value)
            value.view = dense
        taken.add(base)
        results.append(value)
    graph.set_results(results)
