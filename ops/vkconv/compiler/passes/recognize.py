"""Recognizing activations, norms and softmax that were written out in pieces, as exporters do."""

import math
from typing import Any, TypeAlias

from vkconv.compiler.passes.matching import Argument, single_call
from vkconv.core.dtypes import FLOAT32
from vkconv.ir.chain import ChainInstruction, steps_of
from vkconv.ir.elementwise import RSQRT, Elementwise
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.reduce import Norm, Reduce, Softmax

Form: TypeAlias = Any
"""A tuple (function, *forms), a list of alternatives, a number, "x", or "eps" for any number."""


def _product(a: Form, b: Form, c: Form) -> Form:
    return [("mul", ("mul", p, q), r) for p, q, r in ((a, b, c), (a, c, b), (b, c, a))]


def _normalized(v: Form) -> Form:
    variance = ("add", ("mean", [("pow", v, 2.0), ("mul", v, v)]), "eps")
    inverse = [("div", 1.0, ("sqrt", variance)), ("pow", variance, -0.5), ("rsqrt", variance)]
    return [("div", v, ("sqrt", variance)), ("mul", v, inverse)]


_RAMP = [("clip", ("add", "x", 3.0), 0.0, 6.0), ("relu6", ("add", "x", 3.0))]
_ERF = ("add", ("erf", [("div", "x", math.sqrt(2)), ("mul", "x", math.sqrt(0.5))]), 1.0)

_SHIFTED = ("sub", "x", ("row_max", "x"))
_TOTAL = ("row_sum", ("exp", _SHIFTED))

_RSQRT = steps_of(RSQRT)
_LAST_STEPS = ("mul", "div", "sub")

FORMS: dict[str, Form] = {
    "silu": ("mul", "x", ("sigmoid", "x")),
    "hardswish": [
        ("mul", "x", [("hardsigmoid", "x", 1 / 6, 0.5), ("div", _RAMP, 6.0)]),
        ("div", ("mul", "x", _RAMP), 6.0),
        _product("x", _RAMP, 1 / 6),
    ],
    "gelu": _product("x", _ERF, 0.5),
    "layer_norm": _normalized(("sub", "x", ("mean", "x"))),
    "rms_norm": _normalized("x"),
    "softmax": ("div", ("exp", _SHIFTED), _TOTAL),
    "log_softmax": ("sub", _SHIFTED, ("log", _TOTAL)),
}


def recognize(graph: Graph, node: Node) -> Node | None:
    """Only the last node is replaced. The others go if nothing else needs them."""
    if not isinstance(node.op, Elementwise) or node.op.steps[0].function not in _LAST_STEPS:
        return None
    for name, form in FORMS.items():
        if (found := _match(form, node.y, {"type": node.y.dtype})) is None:
            continue
        x, dtype = found["x"], node.y.dtype
        if x.shape != node.y.shape or not 0 <= found.get("eps", 0) < math.inf:
            continue
        node.names = (name,)
        if "axis" in found:
            softmax = Softmax(found["axis"], name == "log_softmax", dtype=dtype)
            fused = graph.fuse([node], softmax, {"x": x})
        elif "axes" not in found:
            fused = graph.fuse(
                [node], Elementwise((ChainInstruction(name, ("a",)),), dtype=dtype), {"a": x}
            )
        else:
            length = math.prod([x.shape[axis] for axis in found["axes"]])
            norm = Norm(length, name == "layer_norm", found["eps"], dtype=dtype)
            fused = graph.fuse([node], norm, {"x": x})
        graph.prune(node.inputs.values())
        return fused
    return None


def _match(form: Form, argument: Argument, found: dict[str, Any]) -> dict[str, Any] | None:
    """Returns `found` and the names that this part binds, or None if it does not match."""
    if isinstance(form, list):
        for each in form:
            if match := _match(each, argument, found):
                return match
        return None
    if isinstance(argument, float):
        if isinstance(form, float):
            return found if math.isclose(argument, form, rel_tol=1e-6) else None
        return _bound(found, "eps", argument) if form == "eps" else None
    if form == "x":
        return _bound(found, "x", argument)
    if not isinstance(form, tuple) or argument.dtype not in (found["type"], FLOAT32):
        return None  # With another type, the pieces round on the way.
    return _match_node(form, argument.producer, found)


def _match_node(form: Form, node: Node | None, found: dict[str, Any]) -> dict[str, Any] | None:
    function, *parts = form
    if node is not None and function == "mean":
        if not isinstance(op := node.op, Reduce) or op.kind != "mean" or not op.axes:
            return None
        source, rank = node.inputs["x"], len(node.y.shape)
        over_rows = op.axes == tuple(range(rank - len(op.axes), rank)) and source.dtype.kind == "f"
        bound = _bound(found, "axes", op.axes) if over_rows else None
        return bound and _match(parts[0], source, bound)
    if node is not None and function.startswith("row_"):
        if not isinstance(op := node.op, Reduce) or op.kind != function[4:] or len(op.axes) != 1:
            return None
        bound = _bound(found, "axis", op.axes[0])
        return bound and _match(parts[0], node.inputs["x"], bound)
    if node is None or not isinstance(node.op, Elementwise):
        return None
    if function == "rsqrt":  # It is one op of two steps.
        return _match(parts[0], node.inputs["a"], found) if node.op.steps == _RSQRT else None
    if node.op.steps[0].function != function or (made := single_call(node)) is None:
        return None
    commutes = function in ("add", "mul")
    for arguments in (made[1], made[1][::-1]) if commutes else (made[1],):
        bound = found
        for part, argument in zip(parts, arguments, strict=True):
            bound = bound and _match(part, argument, bound)
        if bound:
            return bound
    return None


def _bound(found: dict[str, Any], name: str, to: Value | object) -> dict[str, Any] | None:
    return found | {name: to} if found.get(name, to) == to else None
