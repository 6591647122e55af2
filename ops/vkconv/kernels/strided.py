"""Operands with strides of their own over one box: the host's side of strided.glsl."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from vkconv.core import varying
from vkconv.core.dtypes import DEVICE_TYPES
from vkconv.core.view import View
from vkconv.kernels import enums, split
from vkconv.kernels.schedule import SPAN_LIMIT, ceil_div
from vkrt import Span, UnsupportedError, Words

MAX_AXES = 8
UNUSED = 0xFFFFFFFF
"""The form of an operand that is not there."""

ELEMENTS = {dtype: enums.ELEMENT[dtype.name] for dtype in DEVICE_TYPES}
_DENSE, _STRIDED, _REVERSED = (enums.ACCESS[name] for name in ("dense", "strided", "reversed"))


class Encoding(NamedTuple):
    words: Words
    forms: dict[str, int]

    def constants(self, roles: Iterable[str]) -> dict[str, float]:
        return {f"FORM_{role.upper()}": self.forms.get(role, UNUSED) for role in roles}


class WalkStep(NamedTuple):
    """How the invocations cover axis 0 of a box."""

    vector_width: int
    lanes: int
    invocations: int
    """For the whole box."""

    @property
    def subgroup_size(self) -> int:
        return self.lanes if self.lanes > 1 else 0


class Walk(NamedTuple):
    """The axes that a kernel steps along, the innermost first, and each operand's strides."""

    views: Mapping[str, View]
    sizes: list[int]
    strides: dict[str, list[int]]

    @classmethod
    def over(cls, views: Mapping[str, View], *groups: Iterable[int]) -> "Walk":
        """A walk along these groups of axes, over views that all have one shape. Within a group,
        neighbouring axes merge where every operand's strides allow it.
        """
        shape = next(iter(views.values())).shape
        columns = list(zip(*[view.strides for view in views.values()], strict=True))
        sizes, kept = list[int](), list[tuple[int, ...]]()
        for group in groups:
            following = None
            for axis in group:
                if shape[axis] == 1:
                    continue
                if columns[axis] == following:
                    sizes[-1] *= shape[axis]
                else:
                    sizes.append(shape[axis])
                    kept.append(columns[axis])
                following = tuple([stride * shape[axis] for stride in columns[axis]])
        if len(sizes) > MAX_AXES:
            raise UnsupportedError(f"it can take {MAX_AXES} separate axes, not {len(sizes)}")
        strides = {role: [column[i] for column in kept] or [0] for i, role in enumerate(views)}
        return cls(views, sizes or [1], strides)

    @property
    def whole(self) -> split.Box:
        return tuple(map(varying.range, self.sizes))

    @property
    def vector_width(self) -> int:
        """4 if every operand can take aligned vectors along axis 0, or is broadcast there."""
        for role, (first, *others) in self.strides.items():
            if first and (first != 1 or any(n % 4 for n in (self.views[role].offset, *others))):
                return 1
        return 1 if self.sizes[0] % 4 else 4

    def with_first_axis_of(self, least: int) -> "Walk":
        """The same walk, with the innermost axis of at least this size moved to the front, if there
        is one.
        """
        if not (first := next((axis for axis, n in enumerate(self.sizes) if n >= least), 0)):
            return self
        order = [first, *(axis for axis in range(len(self.sizes)) if axis != first)]
        strides = {role: [own[axis] for axis in order] for role, own in self.strides.items()}
        return Walk(self.views, [self.sizes[axis] for axis in order], strides)

    def step(self, box: split.Box, vector_width: int, lanes: int) -> WalkStep:
        """On so many lanes (lanes.glsl) if axis 0 suits them, and otherwise in these vectors."""
        width = varying.len(box[0])
        if 1 < lanes <= width and min(own[0] for own in self.strides.values()) >= 0:
            # A step's overhead is that of about two vectors.
            counts, vectors = range(min(width // lanes, 4), 0, -1), ceil_div(width, lanes)
            vector_width = min(counts, key=lambda n: ceil_div(vectors, n) * (n + 2))
        else:
            lanes = 1
        steps = split.count(box) // width * ceil_div(width, vector_width * lanes)
        return WalkStep(vector_width, lanes, steps * lanes)

    def step_in_words(self, box: split.Box, lanes: int) -> WalkStep:
        """On lanes that each store a word of bytes: see lane_words.glsl."""
        width = varying.len(box[0])
        return WalkStep(4, lanes, split.count(box) // width * ceil_div(width, 4 * lanes) * lanes)

    def encode(self, box: split.Box) -> Encoding:
        """The words and the forms for a box. Operands with the same strides share their
        words.
        """
        words, forms = [*map(varying.len, box)], {}
        sizes, listed, starts = words.copy(), list[tuple[int, ...]](), list[int]()
        for role, strides in self.strides.items():
            form, dense, own = 0, 1, []
            for axis, stride in enumerate(strides):
                if stride and sizes[axis] > 1:
                    access = _DENSE if stride == dense else _STRIDED if stride > 0 else _REVERSED
                    if access != _DENSE:
                        own.append(abs(stride))
                    form, dense = form | access << 2 * axis, abs(stride) * sizes[axis]
            if own and (key := (form, *own)) not in listed:
                listed.append(key)
                starts.append(len(words))
                words += own
            first_word = starts[listed.index(key)] if own else 0
            forms[role] = form | first_word << 16 | ELEMENTS[self.views[role].dtype] << 24
        return Encoding(words, forms)

    def spans(self, box: split.Box) -> dict[str, Span]:
        return {
            role: split.span(view.operand, box, self.strides[role], view.itemsize, view.offset)
            for role, view in self.views.items()
        }

    def too_wide(self, box: split.Box) -> int | None:
        """The axis to cut, if the box reaches across too much of an operand."""
        for role, strides in self.strides.items():
            reach = [
                (varying.len(at) - 1) * abs(stride) for at, stride in zip(box, strides, strict=True)
            ]
            if (sum(reach) + 1) * self.views[role].itemsize > SPAN_LIMIT:
                return reach.index(max(reach))
        return None
