"""Finding the arithmetic that gives its operand back, bit for bit."""

import math

import numpy as np

from vkconv.compiler.passes.matching import Argument, call_of, on_integers
from vkconv.ir.graph import Graph, Node, Value, values_of
from vkconv.ir.movement import Expand

_ON_FLOATS: dict[str, tuple[float, ...]] = {
    "identity": (),
    "add": (-0.0,),  # Adding +0 turns −0 into +0.
    "sub": (0.0,),
    **dict.fromkeys(("mul", "div", "pow"), (1.0,)),
    "max": (-math.inf,),
    "min": (math.inf,),
    "clip": (-math.inf, math.inf),
}
"""The further arguments with which each function does nothing."""

_ON_INTEGERS: dict[str, tuple[float, ...]] = {
    "identity": (),
    **dict.fromkeys(("add", "sub", "bit_or", "bit_xor", "shift_left", "shift_right"), (0.0,)),
    **dict.fromkeys(("mul", "pow", "quotient", "floor_divide"), (1.0,)),
}
_COMMUTING = ("add", "mul", "max", "min", "bit_or", "bit_xor")


def equal_of(graph: Graph, node: Node) -> Value | None:
    """An earlier value that an elementwise node only repeats, if there is one."""
    exact = on_integers(node)
    if not (exact or node.y.dtype.kind == "f") or (made := call_of(node.y)) is None:
        return None
    function, arguments = made
    found: list[Argument | None] = []
    if function == "where":
        found.append(_chosen(graph, *arguments))
    elif (neutral := (_ON_INTEGERS if exact else _ON_FLOATS).get(function)) is not None:
        for x, *others in (arguments, arguments[::-1])[: 1 + (function in _COMMUTING)]:
            if all(_is(graph, each, number) for each, number in zip(others, neutral, strict=True)):
                found.append(x)
        if function == "identity" and isinstance(arguments[0], Value):
            found.append(_before_widening(arguments[0]))
    return next((x for x in found if isinstance(x, Value) and x.type == node.y.type), None)


def uniform(graph: Graph, argument: Argument) -> float | None:
    """The value of a number, or of a constant whose elements all have the same bits."""
    if not isinstance(argument, Value):
        return argument
    if (maker := argument.producer) and isinstance(maker.op, Expand):
        return uniform(graph, maker.inputs["x"])
    if argument.constant is None or 0 in argument.shape:
        return None

    def only_value() -> float | None:
        values = values_of(argument)
        first = values.flat[0]
        are_same = (values == first).all() and (np.signbit(values) == np.signbit(first)).all()
        return float(first) if are_same else None

    return graph.memo.get(("uniform", argument.constant.snapshot), only_value)


def _is(graph: Graph, argument: Argument, number: float) -> bool:
    """Weights that happen to be all ones are left alone, so a new model runs as a trained one."""
    if isinstance(argument, Value) and math.prod(argument.shape) > 1:
        return False
    return repr(uniform(graph, argument)) == repr(number)


def _chosen(graph: Graph, condition: Argument, a: Argument, b: Argument) -> Argument | None:
    if a is b:
        return a
    known = uniform(graph, condition)
    return None if known is None else a if known else b


def _before_widening(x: Value) -> Value | None:
    """The operand of the cast that makes x, if that loses nothing."""
    match call_of(x):
        case "identity", [Value() as source]:
            return source if np.can_cast(source.dtype, x.dtype) else None
    return None
