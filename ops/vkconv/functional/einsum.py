"""Sums of products over named axes. Integers stay exact, and wrap around."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import ArrayLike

from vkconv.core import parsing
from vkconv.core.operands import operand
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import common_type, function
from vkconv.functional.matmul import exact_matmul
from vkconv.functional.operands import as_type, owned
from vkconv.functional.reduce import reduced, working_type
from vkconv.functional.shape import expand
from vkconv.ir.elementwise import broadcast


class _Term(NamedTuple):
    value: Tensor
    labels: list[str]
    """One for each axis."""

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def arranged(self, *groups: list[str]) -> Tensor:
        """With an axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        shape = [math.prod(self.sizes[label] for label in group) for group in groups]
        return self.value.transpose(order).reshape(shape)


def einsum(subscripts: str, *operands: ArrayLike) -> Tensor:
    """As `numpy.einsum`. The operands are multiplied from left to right."""
    if not isinstance(subscripts, str):
        raise TypeError(f"einsum: subscripts must be a string, got {subscripts!r:.60}")
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    if len(texts := left.split(",")) != len(operands):
        raise ValueError(f"einsum: {subscripts!r} has {len(texts)} operands, got {len(operands)}")
    if len(operands) == 1:  # The result may be a view.
        operands = (owned(operands[0], "einsum"),)
    values = _in_one_type("einsum", *operands)
    terms = [_Term(x, _labels(text, x.ndim)) for x, text in zip(values, texts, strict=True)]
    counts = Counter(label for term in terms for label in term.labels)
    dots = sorted((label for label in counts if not label.isalpha()), key=int)
    if arrow:
        named = len(right.replace("...", ""))
        wanted = _labels(right, named + len(dots) if "..." in right else named)
    else:
        wanted = dots + sorted(label for label in counts if label.isalpha() and counts[label] == 1)
    if len(counts.keys() & wanted) < len(wanted):
        raise ValueError(f"einsum: each label of {right!r} must come once, and from an operand")
    result, *others = map(_without_repeats, terms)
    while others:
        other = others.pop(0)
        needed = {*wanted, *(label for term in others for label in term.labels)}
        result = _product(result, other, needed)
    return _summed(result, set(wanted)).arranged(*([label] for label in wanted))


def tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[int | Sequence[int]] = 2) -> Tensor:
    """The sum of products over a's last and b's first `axes` axes, or over two lists of axes."""
    op = "tensordot"
    left, right = _in_one_type(op, a, b)
    if not isinstance(axes, Sequence):
        count = parsing.integer(op, "axes", axes, 0, min(left.ndim, right.ndim))
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ValueError(f"{op}: axes must be a number or a pair, got {axes!r}")
    of_left = parsing.axes(op, "axes", axes[0], left.ndim)
    of_right = parsing.axes(op, "axes", axes[1], right.ndim)
    if [left.shape[axis] for axis in of_left] != [right.shape[axis] for axis in of_right]:
        raise ValueError(f"{op}: the axes {axes!r} of {left.shape} and {right.shape} differ")
    partners = dict(zip(of_right, of_left, strict=True))
    first = [f"a{axis}" for axis in range(left.ndim)]
    second = [first[partners[at]] if at in partners else f"b{at}" for at in range(right.ndim)]
    return _product(_Term(left, first), _Term(right, second), {*first} ^ {*second}).value


def dot(a: ArrayLike, b: ArrayLike) -> Tensor:
    """As `numpy.dot`: the sum of products over a's last axis and the rows of b."""
    left, right = _in_one_type("dot", a, b)
    if not left.ndim or not right.ndim:
        return left * right
    return tensordot(left, right, (-1, -min(right.ndim, 2)))


def outer(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The matrix of each element of a times each element of b."""
    return operand(a, "outer", "a").ravel()[:, None] * operand(b, "outer", "b").ravel()


@parsing.axis_or_dim
def vecdot(a: ArrayLike, b: ArrayLike, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along an axis. The other axes broadcast."""
    rows = []
    for x in _in_one_type("vecdot", a, b):
        own = parsing.axis("vecdot", "axis", axis, x.ndim)
        rows.append(x.transpose([*range(own), *range(own + 1, x.ndim), own]))
    left, right = rows
    if left.shape[-1] != right.shape[-1]:
        raise ValueError(
            f"vecdot: the vectors have {left.shape[-1]} and {right.shape[-1]} elements"
        )
    # A product in the working type cannot overflow float16.
    wide = working_type(left) if left.dtype.kind == "f" else left.dtype
    terms = function("mul", left, right, dtype=wide)
    return reduced("vecdot", terms, "sum", (terms.ndim - 1,), False, left.dtype)


def _in_one_type(op: str, *values: ArrayLike) -> list[Tensor]:
    given = [operand(value, op, "an operand") for value in values]
    return [as_type(x, common_type(*given)) for x in given]


def _labels(text: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from the end, since they broadcast."""
    before, dots, after = text.partition("...")
    hidden = rank - len(before + after)
    if hidden < 0 or (hidden and not dots) or not all(map(str.isalpha, before + after)):
        raise ValueError(f"einsum: the term {text!r} does not suit {rank} axes")
    return [*before, *map(str, range(-hidden, 0)), *after]


def _without_repeats(term: _Term) -> _Term:
    """A label that comes twice means a diagonal."""
    for label, count in Counter(term.labels).items():
        if count > 1:
            own = [at for at, each in enumerate(term.labels) if each == label]
            others = [at for at, each in enumerate(term.labels) if each != label]
            x, size = term.value.transpose(others + own), term.sizes[label]
            if x.shape[len(others) :] != (size,) * count:
                raise ValueError(f"einsum: the axes {label!r} of {term.value.shape} differ")
            flat = x.reshape(*x.shape[: len(others)], size**count)
            diagonal = flat[..., :: sum(size**power for power in range(count))]
            term = _Term(diagonal, [*(term.labels[at] for at in others), label])
    return term


def _summed(term: _Term, kept: set[str]) -> _Term:
    if not (axes := tuple(at for at, label in enumerate(term.labels) if label not in kept)):
        return term
    total = reduced("sum", term.value, "sum", axes, False, term.value.dtype)
    return _Term(total, [label for label in term.labels if label in kept])


def _product(a: _Term, b: _Term, kept: set[str]) -> _Term:
    """The result's axes are the shared ones that are kept, then a's own, then b's own."""
    a, b = _summed(a, kept.union(b.labels)), _summed(b, kept.union(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    sizes = a.sizes | b.sizes | {n: broadcast([(a.sizes[n],), (b.sizes[n],)])[0] for n in shared}
    a, b = (
        _Term(expand(t.value, tuple(map(sizes.__getitem__, t.labels))), t.labels) for t in (a, b)
    )
    batch, inner = [n for n in shared if n in kept], [n for n in shared if n not in kept]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    x, w = a.arranged(batch, rows, inner), b.arranged(batch, inner, columns)
    y = exact_matmul(x, w if batch else w.reshape(w.shape[1:])) if inner else x * w
    labels = batch + rows + columns
    return _Term(y.reshape([sizes[label] for label in labels]), labels)
