"""Reading a value as an attention's scores: a product that is scaled and masked."""

import math
from typing import NamedTuple

from vkconv.compiler.passes.idle import uniform
from vkconv.compiler.passes.matching import Argument, call_of, has_chains
from vkconv.core.dtypes import BOOL, Shape
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.matmul import Matmul
from vkconv.ir.movement import Reshape
from vkconv.ir.reduce import Reduce

_MOST_STEPS = 12
_MOST_FACTOR = 2.0**20  # A larger one could overflow if it came at another point.


class ScoreOperand(NamedTuple):
    value: Value
    batch: Shape
    """The batch of the scores where it meets them. It broadcasts to that."""


class ScoreMask(NamedTuple):
    operand: ScoreOperand
    fill: float | None = None
    """None for a term that is added. Bools keep the scores where they are true."""
    factor: float = 1.0
    """What a term is multiplied by. For bools, −1 says that they are negated."""

    def scaled(self, factor: float) -> "ScoreMask":
        if self.fill is None:
            return self._replace(factor=self.factor * factor)
        return self._replace(fill=self.fill * factor)


class Scores(NamedTuple):
    """scale · product · gains, and then the masks."""

    nodes: tuple[Node, ...]
    """The product, and all the steps after it."""
    scale: float = 1.0
    gains: tuple[ScoreOperand, ...] = ()
    """Each is the same for all keys, as a head's temperature is."""
    masks: tuple[ScoreMask, ...] = ()


def is_product(node: Node) -> bool:
    """Whether it multiplies matrices and does nothing else. A layer's weights are better packed."""
    if type(node.op) is not Matmul or has_chains(node) or node.inputs.keys() != {"x", "w"}:
        return False
    x, w = node.inputs["x"], node.inputs["w"]
    return not node.op.exact and len(x.shape) > 1 and (w.constant is None or len(w.shape) > 2)


def passed_on(node: Node) -> Value | None:
    """The operand of a cast between floats, or of a reshape of the batch alone."""
    if isinstance(node.op, Reshape):
        x = node.inputs["x"]
        return x if x.shape[-2:] == node.y.shape[-2:] else None
    match call_of(node.y):
        case "identity", [Value() as x] if x.dtype.kind == node.y.dtype.kind == "f":
            return x
    return None


def scaling(y: Value) -> tuple[Value, float] | None:
    """x and a positive number, if y is their product."""
    match call_of(y):
        case ("mul", [Value() as x, float(factor)]) | ("mul", [float(factor), Value() as x]):
            pass
        case "div", [Value() as x, float(divisor)] if divisor:
            factor = 1 / divisor
        case _:
            return None
    return (x, factor) if x.type == y.type and 1 / _MOST_FACTOR <= factor <= _MOST_FACTOR else None


def scores_of(graph: Graph, y: Argument, steps: int = _MOST_STEPS) -> Scores | None:
    if not isinstance(y, Value) or (node := y.producer) is None or y.dtype.kind != "f" or not steps:
        return None
    if is_product(node):
        return Scores((node,))
    if x := passed_on(node):
        found = scores_of(graph, x, steps - 1)
    elif scaled := scaling(y):
        x, factor = scaled
        if found := scores_of(graph, x, steps - 1):
            masks = tuple([mask.scaled(factor) for mask in found.masks])
            found = found._replace(scale=found.scale * factor, masks=masks)
    else:
        found = _with_operand(graph, y, steps - 1)
    return found and found._replace(nodes=(*found.nodes, node))


def _with_operand(graph: Graph, y: Value, steps: int) -> Scores | None:
    function, arguments = call_of(y) or ("", [])
    places = {"add": (0, 1), "mul": (0, 1), "sub": (0,), "where": (1, 2)}.get(function, ())
    for at in places:
        x, others = arguments[at], arguments[:at] + arguments[at + 1 :]
        if isinstance(x, Value) and x.shape == y.shape and (found := scores_of(graph, x, steps)):
            return _after(graph, found, x, function, others, is_first=at == places[0])
    return None


def _after(
    graph: Graph, scores: Scores, x: Value, function: str, others: list[Argument], is_first: bool
) -> Scores | None:
    """The scores x, after one more function."""
    other = others[0]
    if function in ("add", "sub") and uniform(graph, other) == 0:
        return scores
    if not isinstance(other, Value) or (other.dtype == BOOL) != (function == "where"):
        return None
    operand = ScoreOperand(other, x.shape[:-2])
    if function == "where":
        fill = uniform(graph, others[1])
        mask = ScoreMask(operand, fill, 1.0 if is_first else -1.0)
        is_shifted = any(isinstance(node.op, Reduce) for node in scores.nodes)  # The fill is not.
        return None if fill is None or is_shifted else scores._replace(masks=(*scores.masks, mask))
    if other.dtype.kind != "f":
        return None
    if function == "mul":
        fits = not scores.masks and math.prod(other.shape[-1:]) == 1
        return scores._replace(gains=(*scores.gains, operand)) if fits else None
    if function == "sub" and (peaks := along_keys(other, "max")) and peaks.inputs["x"] is x:
        return scores._replace(nodes=(*scores.nodes, peaks))  # The softmax does that anyway.
    mask = ScoreMask(operand, factor=1.0 if function == "add" else -1.0)
    return scores._replace(masks=(*scores.masks, mask))


def along_keys(y: Value, *kinds: str) -> Node | None:
    """The node that makes y, if it is such a reduction over the last axis."""
    node = y.producer
    if node is None or not isinstance(op := node.op, Reduce) or has_chains(node):
        return None
    return node if op.kind in kinds and op.axes == (len(y.shape) - 1,) else None
