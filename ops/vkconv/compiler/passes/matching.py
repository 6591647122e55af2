"""Reading an elementwise node as a function and its arguments, for the rewrites."""

from typing import TypeAlias

from vkconv.ir.chain import Fusible
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Node, Value
from vkconv.ir.reduce import Norm

Argument: TypeAlias = Value | float


def on_integers(node: Node) -> bool:
    """Whether it computes in integers. Its result wraps around when stored, so it never fuses."""
    assert isinstance(node.op, Elementwise)
    dtypes = [value.dtype for value in (node.y, *node.inputs.values())]
    return node.y.dtype.kind != "f" and node.op.on_integers(dtypes)


def call_of(value: Value) -> tuple[str, list[Argument]] | None:
    """The function and the arguments, of any types, of the one elementwise step that makes it."""
    node = value.producer
    if node is None or not isinstance(node.op, Elementwise) or len(node.op.steps) > 1:
        return None
    step = node.op.steps[0]
    return step.function, [node.inputs[a] if isinstance(a, str) else a for a in step.arguments]


def takes_levels(value: Value) -> bool:
    """Whether all that reads a dequantized value could take in its dequantization."""
    readers = [
        isinstance(r.op, Elementwise | Norm) and r.y.shape == value.shape for r in value.readers
    ]
    return all(readers) and not value.is_result


def has_chains(node: Node) -> bool:
    return isinstance(node.op, Fusible) and bool(node.op.prologue or node.op.epilogue)


def single_call(node: Node | None) -> tuple[str, list[Argument]] | None:
    """A node's function and arguments. None unless it is one step, on floats alone."""
    if node is None or not isinstance(node.op, Elementwise) or len(node.op.steps) > 1:
        return None
    inputs = node.inputs
    for value in (node.y, *inputs.values()):
        if value.dtype.kind != "f":
            return None
    ((function, arguments, _),) = node.op.steps
    return function, [inputs[each] if isinstance(each, str) else each for each in arguments]
