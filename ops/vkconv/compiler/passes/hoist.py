"""Moving an elementwise op above the reshapes and transposes that lead to it, such as a pixel
shuffle's. It then follows an op that can absorb it.
"""

from dataclasses import replace

from vkconv.core.view import View, inverse
from vkconv.ir.chain import Fusible
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.movement import Reshape, Transpose

_MOST_MOVES = 4


def hoist(graph: Graph, last: Node, node: Node) -> Node | None:
    """`last` makes one of the node's operands. The others take the moves backward, if those are
    views of them.
    """
    value, moves = last.y, list[Node]()
    while value.sole_reader and (move := value.producer) and len(moves) < _MOST_MOVES:
        if not isinstance(move.op, Reshape | Transpose):
            break
        moves.append(move)
        value = move.inputs["x"]
    source = value.producer
    if not (moves and value.sole_reader and source and source.y is value):
        return None
    if not isinstance(source.op, Fusible | Elementwise) or len(node.outputs) > 1:
        return None
    ways = {other: _backward(other, moves) for other in node.inputs.values() if other is not last.y}
    if None in ways.values():
        return None

    moved = {last.y: value}
    for other, way in ways.items():
        moved[other] = other
        for op in way or ():
            moved[other] = _moved(graph, op, moved[other], node)
    inputs = {role: moved[each] for role, each in node.inputs.items()}
    result = graph.emit(replace(node.op, dtype=node.y.dtype), "", node, **inputs)
    early = result.producer
    assert early is not None
    early.names = node.names
    for move in reversed(moves):
        result = graph.emit(move.op, move.names[0], node, x=result)
    graph.replace(node.y, result)
    graph.prune([node.y])
    return early


def _backward(value: Value, moves: list[Node]) -> list[Reshape | Transpose] | None:
    """The ops that undo the moves, for a value that broadcasts to their result."""
    view = View.dense(value.shape, value.dtype).expanded(moves[0].y.shape)
    ops: list[Reshape | Transpose] = [_compact(view)]
    for move in moves:
        if isinstance(move.op, Transpose):
            ops.append(Transpose(inverse(move.op.axes)))
            view = view.transposed(inverse(move.op.axes))
        elif reshaped := view.reshaped(move.inputs["x"].shape):
            ops.append(_compact(view := reshaped))
        else:
            return None
    return ops


def _compact(view: View) -> Reshape:
    """To the view's shape, with size 1 where it is broadcast."""
    axes = zip(view.shape, view.strides, strict=True)
    return Reshape(tuple([size if stride else min(size, 1) for size, stride in axes]))


def _moved(graph: Graph, op: Reshape | Transpose, value: Value, reader: Node) -> Value:
    if isinstance(op, Transpose):
        return graph.emit(op, "transpose", reader, x=value)
    if op.shape == value.shape:
        return value
    if value.constant is not None:
        return graph.constant(value.constant.reshape(op.shape))
    return graph.emit(op, "reshape", reader, x=value)
