"""Matching the ops that make a value against a formula, however they are divided into nodes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from vkconv.compiler.passes.matching import call_of, has_chains
from vkconv.core.dtypes import FLOAT32, Type
from vkconv.ir.chain import RESULTS
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Value
from vkconv.ir.movement import Expand
from vkconv.ir.reduce import Moments, Reduce

Form: TypeAlias = Any
"""A tuple (function, *forms), a list of alternatives, a number, or a name.

A name stands for the same thing wherever it is: "eps" for a number, "axes" for those of a
reduction, which are its last argument, and any other for a value.
"""

Found: TypeAlias = dict[str, Any]
_Term: TypeAlias = Any
"""A value, a number, a reduction's axes, or a tuple (function, *terms)."""


class Matcher:
    def __init__(self, y: Value) -> None:
        self._whole_type, self._terms = y.type, dict[Value, _Term]()
        self._whole = self._opened(y)

    def match(self, form: Form) -> Found | None:
        """What the form's names stand for, if y has that form."""
        return next(self._matches(form, self._whole, {}), None)

    def _matches(self, form: Form, term: _Term, found: Found) -> Iterator[Found]:
        if isinstance(form, list):
            for each in form:
                yield from self._matches(each, term, found)
        elif isinstance(form, float):
            if isinstance(term, float) and math.isclose(term, form, rel_tol=1e-6):
                yield found
        elif isinstance(form, str):
            kind = {"eps": float, "axes": tuple}.get(form, Value)
            term = _unwidened(term) if isinstance(term, Value) else term
            if isinstance(term, kind) and found.get(form, term) == term:
                yield found | {form: term}
        else:
            term = self._opened(term) if isinstance(term, Value) else term
            if isinstance(term, tuple) and term[0] == form[0]:
                yield from self._all(form[1:], term[1:], found)
                if form[0] in ("add", "mul", "max"):
                    yield from self._all(form[1:], term[:0:-1], found)

    def _all(self, forms: Sequence[Form], terms: Sequence[_Term], found: Found) -> Iterator[Found]:
        if not forms:
            yield found
            return
        for more in self._matches(forms[0], terms[0], found):
            yield from self._all(forms[1:], terms[1:], more)

    def _opened(self, value: Value) -> _Term:
        if value not in self._terms:
            self._terms[value] = _made_by(value, self._whole_type)
        return self._terms[value]


def _unwidened(value: Value) -> Value:
    match call_of(value):
        case "identity", [Value() as source] if source.dtype.kind == "f":
            return source if value.dtype == FLOAT32 else value
    return value


def _made_by(value: Value, whole: Type) -> _Term:
    """One node as a term, or None. With a third type, the pieces would round on the way."""
    value = _unwidened(value)
    if (node := value.producer) is None or value.dtype not in (whole.dtype, FLOAT32):
        return None
    if any(each.dtype.kind != "f" for each in node.inputs.values()):
        return None
    match node.op:
        case Moments(axes=axes, prologue=(), epilogue=Moments.epilogue, groups=1):
            return "mean" if value is node.y else "variance", node.inputs["x"], axes
        case _ if has_chains(node):
            return None
        case Expand():
            return _made_by(node.inputs["x"], whole)
        case Reduce() if node.inputs["x"].shape != whole.shape:  # It may count repeats.
            return None
        case Reduce(kind=kind, axes=axes) if value is node.y:
            return "peak" if kind == "max" else kind, node.inputs["x"], axes
        case Elementwise(steps=steps) if value is node.y:
            terms: dict[str, _Term] = dict(node.inputs)
            for name, step in zip(RESULTS, steps, strict=False):
                arguments = [terms[a] if isinstance(a, str) else a for a in step.arguments]
                terms[name] = (step.function, *arguments)
            return terms[name]
    return None
