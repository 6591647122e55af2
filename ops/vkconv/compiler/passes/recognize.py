"""Recognizing activations, norms and softmax that were written out in pieces, as exporters do."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from vkconv.compiler.passes.forms import Form, Found, Matcher
from vkconv.ir.chain import Formula, call, steps_of
from vkconv.ir.elementwise import OPERANDS, TANH_GELU, Elementwise
from vkconv.ir.graph import Graph, Node
from vkconv.ir.op import Op
from vkconv.ir.reduce import Norm, Softmax

_TINY = 2.0**-126  # The least float32 that no device flushes to zero.
_LARGEST = 3.4028235e38


def _product(a: Form, b: Form, c: Form) -> Form:
    return [("mul", ("mul", p, q), r) for p, q, r in ((a, b, c), (a, c, b), (b, c, a))]


def _square(v: Form) -> Form:
    return [("pow", [v, ("abs", v)], 2.0), ("mul", v, v)]


def _root(v: Form) -> Form:
    return [("sqrt", v), ("pow", v, 0.5)]


def _inverse_root(v: Form) -> Form:
    return [("div", 1.0, _root(v)), ("pow", v, -0.5)]


def _over_root(v: Form, spread: Form) -> Form:
    return [("div", v, _root(spread)), ("mul", v, _inverse_root(spread))]


def _weighted(v: Form, spread: Form) -> Form:
    """With a weight that comes in before the norm is complete."""
    gain = _over_root("w", spread)
    return [("mul", v, gain), _over_root(("mul", v, "w"), spread)]


_RAMP = [("clip", ("add", "x", 3.0), 0.0, 6.0), ("relu6", ("add", "x", 3.0))]
_ERF = ("add", ("erf", [("div", "x", math.sqrt(2)), ("mul", "x", math.sqrt(0.5))]), 1.0)
_CUBIC = [
    ("add", "x", [("mul", [("pow", "x", 3.0), ("mul", _square("x"), "x")], 0.044715)]),
    ("add", "x", ("mul", _product("x", "x", 0.044715), "x")),
]
_QUADRATIC = ("add", [_product("x", "x", 0.044715), ("mul", _square("x"), 0.044715)], 1.0)
_SLOPE = math.sqrt(2 / math.pi)
_TANH = ("add", ("tanh", [("mul", _CUBIC, _SLOPE), _product("x", _SLOPE, _QUADRATIC)]), 1.0)

_SHIFTED = ("sub", "x", ("peak", "x", "axes"))
_TOTAL = ("sum", ("exp", _SHIFTED), "axes")

_MEAN, _MEAN_SQUARE = ("mean", "x", "axes"), ("mean", _square("x"), "axes")
_CENTRED = ("sub", "x", _MEAN)
_DIFFERENCE = ("sub", _MEAN_SQUARE, _square(_MEAN))  # It cancels, which the norm's own does not.
_VARIANCES = [
    ("mean", _square(_CENTRED), "axes"),
    ("variance", "x", "axes"),
    _DIFFERENCE,
    ("max", _DIFFERENCE, 0.0),
]
_VARIANCE, _POWER = ("add", _VARIANCES, "eps"), ("add", _MEAN_SQUARE, "eps")
_GAIN = _over_root("w", _VARIANCE)

_SQUARES = ("sum", _square("x"), "axes")
_LENGTH = _root(_SQUARES)
_FLOORED = [("max", _LENGTH, "eps"), ("clip", _LENGTH, "eps", [math.inf, _LARGEST])]


class _Replacement(NamedTuple):
    op: Op | None
    """An op on x."""
    formula: Formula | None = None
    """What follows. Its "a" is the op's result, or else x. Then come the `operands`."""
    operands: tuple[str, ...] = ()


_Maker: TypeAlias = Callable[[Found], _Replacement | None]


def _activation(formula: Formula) -> _Maker:
    return lambda found: _Replacement(None, formula)


def _softmax(logarithm: bool) -> _Maker:
    def make(found: Found) -> _Replacement | None:
        axes = found["axes"]
        return _Replacement(Softmax(axes[0], logarithm)) if len(axes) == 1 else None

    return make


def _norm_op(found: Found, centred: bool, eps: float) -> Norm | None:
    return Norm(found["axes"], centred, eps) if found["axes"] and 0 <= eps < math.inf else None


def _count(found: Found) -> int:
    return math.prod([found["x"].shape[axis] for axis in found["axes"]])


def _norm(centred: bool) -> _Maker:
    def make(found: Found) -> _Replacement | None:
        operands = tuple([name for name in ("w", "b") if name in found])
        formulas = None, (weighted := call("mul", "a", "b")), call("add", weighted, "c")
        norm = _norm_op(found, centred, found["eps"])
        return _Replacement(norm, formulas[len(operands)], operands) if norm else None

    return make


def _unit_length(found: Found) -> _Replacement | None:
    count, eps = _count(found), found.get("eps", 0.0)
    norm = None if 0 < eps < count * _TINY else _norm_op(found, False, eps / count)
    return _Replacement(norm, call("mul", "a", count**-0.5)) if norm else None


def _floored_length(found: Found) -> _Replacement | None:
    """x / max(‖x‖, eps) is x / ‖x‖, kept within ±|x| / eps. A tiny term spares zeros a NaN."""
    count, eps = _count(found), found["eps"]
    is_negligible = eps > math.sqrt(count * _TINY * 2**24)
    norm = _norm_op(found, False, _TINY) if is_negligible and eps < 1 else None
    if norm is None:
        return None
    bound = call("mul", call("abs", "b"), 1 / eps)
    clipped = call("clip", call("mul", "a", count**-0.5), call("mul", bound, -1.0), bound)
    return _Replacement(norm, clipped, ("x",))


_HARDSWISH = [
    ("mul", "x", [("hardsigmoid", "x", 1 / 6, 0.5), ("div", _RAMP, 6.0)]),
    ("div", ("mul", "x", _RAMP), 6.0),
    _product("x", _RAMP, 1 / 6),
]
_LAYER_NORM = [
    _over_root(_CENTRED, _VARIANCE),
    _weighted(_CENTRED, _VARIANCE),
    ("add", ("mul", "x", _GAIN), ("sub", "b", ("mul", _MEAN, _GAIN))),  # As TensorFlow has it.
]

FORMS: tuple[tuple[str, Form, _Maker], ...] = (
    ("silu", ("mul", "x", ("sigmoid", "x")), _activation(call("silu", "a"))),
    ("hardswish", _HARDSWISH, _activation(call("hardswish", "a"))),
    ("gelu", _product("x", _ERF, 0.5), _activation(call("gelu", "a"))),
    ("gelu", _product("x", _TANH, 0.5), _activation(TANH_GELU)),
    ("layer_norm", _LAYER_NORM, _norm(centred=True)),
    ("rms_norm", [_over_root("x", _POWER), _weighted("x", _POWER)], _norm(centred=False)),
    ("normalize", _over_root("x", [_SQUARES, ("add", _SQUARES, "eps")]), _unit_length),
    ("normalize", ("div", "x", _FLOORED), _floored_length),
    ("softmax", ("div", ("exp", _SHIFTED), _TOTAL), _softmax(logarithm=False)),
    ("log_softmax", ("sub", _SHIFTED, ("log", _TOTAL)), _softmax(logarithm=True)),
)


def recognize(graph: Graph, node: Node) -> None:
    """Only the last node is replaced. The others go if nothing else needs them."""
    if not isinstance(node.op, Elementwise) or node.y.dtype.kind != "f" or len(node.outputs) > 1:
        return
    if node.op.steps[-1].function not in ("mul", "div", "sub", "add"):
        return
    matcher = Matcher(node.y)
    for name, form, make in FORMS:
        found = matcher.match(form)
        if found and found["x"].shape == node.y.shape and (replacement := make(found)):
            _replace(graph, node, name, replacement, found)
            return


def _replace(graph: Graph, node: Node, name: str, replacement: _Replacement, found: Found) -> None:
    (op, formula, operands), x, dtype = replacement, found["x"], node.y.dtype
    node.names = (name,)
    if formula is None:
        assert op is not None
        graph.fuse([node], replace(op, dtype=dtype), {"x": x})
    else:
        if op is not None:
            x, node.names = graph.emit(replace(op, dtype=dtype), name, node, x=x), ("mul",)
        inputs = dict(zip(OPERANDS, [x, *(found[each] for each in operands)], strict=False))
        graph.fuse([node], Elementwise(steps_of(formula), dtype=dtype), inputs)
    graph.prune(node.inputs.values())
