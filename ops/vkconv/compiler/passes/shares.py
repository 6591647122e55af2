"""Reading a value as an attention's shares: the softmax of scores, perhaps behind a guard.

A softmax gives NaN for a row that is masked whole. A *guard* puts zeros there.
"""

import math
from typing import NamedTuple

from vkconv.compiler.passes.idle import uniform
from vkconv.compiler.passes.matching import Argument, call_of, has_chains
from vkconv.compiler.passes.scores import Scores, along_keys, passed_on, scores_of
from vkconv.core.dtypes import BOOL
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.movement import Expand
from vkconv.ir.reduce import Softmax

HIDING = -1e30
"""Beside a key that is seen, one with at most this score has a share of exactly 0."""


class Shares(NamedTuple):
    scores: Scores
    nodes: tuple[Node, ...]
    """The softmax, and all the steps after it."""
    is_guarded: bool = False
    hides_nan: bool = False
    """Whether the guard takes every row of NaN, whatever its cause."""


class _Test(NamedTuple):
    """Bools that say whether scores are −∞."""

    nodes: tuple[Node, ...]
    if_hidden: bool
    """Their value where the scores are."""
    is_of_rows: bool = False


def shares_of(graph: Graph, y: Argument) -> Shares | None:
    if not isinstance(y, Value) or (node := y.producer) is None:
        return None
    found = None
    if isinstance(op := node.op, Softmax):
        if op.axis == len(y.shape) - 1 and not op.logarithm and not has_chains(node):
            scores = scores_of(graph, node.inputs["x"])
            found = scores and Shares(scores, ())
    elif x := passed_on(node):
        found = shares_of(graph, x)
    else:
        match call_of(y):
            case "where", [Value() as condition, a, b]:
                found = _guarded(graph, condition, b, a, zeros_if=True)
                found = found or _guarded(graph, condition, a, b, zeros_if=False)
    fits = found and math.prod(y.shape) == math.prod(found.scores.nodes[0].y.shape)
    return found._replace(nodes=(*found.nodes, node)) if found and fits else None


def _guarded(
    graph: Graph, condition: Value, x: Argument, other: Argument, zeros_if: bool
) -> Shares | None:
    """The shares x, with zeros where the condition has this value."""
    if uniform(graph, other) != 0 or (shares := shares_of(graph, x)) is None:
        return None
    assert isinstance(x, Value)
    guarded, scores = shares._replace(is_guarded=True), shares.scores
    if zeros_if and condition.producer and call_of(condition) == ("not_equal", [x, x]):
        return guarded._replace(nodes=(*shares.nodes, condition.producer), hides_nan=True)
    if x.shape != scores.nodes[-1].y.shape:
        return None
    test = _test(graph, condition, scores.nodes[-1].y)
    if test and test.is_of_rows and test.if_hidden == zeros_if:
        return guarded._replace(nodes=(*shares.nodes, *test.nodes))
    # Speech models use one mask twice: for the scores, and then for the shares.
    match scores.masks:
        case [((mask, batch), float(fill), sign)] if mask is condition and batch == x.shape[:-2]:
            if fill <= HIDING and zeros_if == (sign < 0):
                masks = (scores.masks[0]._replace(fill=-math.inf),)
                return guarded._replace(scores=scores._replace(masks=masks))
    return None


def _test(graph: Graph, y: Value, scores: Value) -> _Test | None:
    if (node := y.producer) is None or y.dtype != BOOL:
        return None
    found = None
    match call_of(y):
        case ("equal" | "not_equal" as function, [Value() as x, other]) if x is scores:
            found = _Test((), function == "equal") if other == -math.inf else None
        case "equal", [Value() as x, other] if uniform(graph, other) == 0:
            found = _test(graph, x, scores)
            found = found and found._replace(if_hidden=not found.if_hidden)
        case None if isinstance(node.op, Expand):
            found = _test(graph, node.inputs["x"], scores)
        case None if "x" in node.inputs and (each := _test(graph, node.inputs["x"], scores)):
            all_hidden = ("prod", "min") if each.if_hidden else ("sum", "max")
            found = each._replace(is_of_rows=True) if along_keys(y, *all_hidden) else None
    return found and found._replace(nodes=(*found.nodes, node))
