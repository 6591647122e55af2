"""The statistics of rows: the host's side of reduce.comp."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from vkconv.core import varying
from vkconv.core.dtypes import Shape
from vkconv.core.view import View
from vkconv.ir.chain import Chain, kept_types, operands_of
from vkconv.kernels import enums
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.reduce.rows import PARTIAL_BYTES, RowAxes, RowPass
from vkconv.kernels.strided import Walk
from vkrt import Span

_FIELDS = {"moments": 4, "two_sums": 2, "extremes": 2, "softmax": 2, "log_softmax": 3}
"""How many of a partial's four floats a merge reads, if not one."""


class Partials(NamedTuple):
    """A workspace with some partial statistics for each row or group."""

    operand: str
    rows: int
    each: int

    @classmethod
    def reserved(cls, builder: ScheduleBuilder, rows: int, count: int) -> "Partials":
        return cls(builder.reserve(rows * count * PARTIAL_BYTES), rows, count)

    def span(self, rows: range, first: int = 0, count: int | None = None) -> Span:
        """`count` partials of each of these rows, from its `first` on. The default is all."""
        count = count or self.each
        start, size = rows.start * self.each + first, (varying.len(rows) - 1) * self.each + count
        span = Span(self.operand, start * PARTIAL_BYTES, size * PARTIAL_BYTES)
        return span.touching(varying.len(rows) * count * PARTIAL_BYTES)


class RowStatistic(NamedTuple):
    """What is to be found of each row, or of each group of rows."""

    kind: str
    """One of `enums.REDUCTION`, or "mean"."""
    length: int
    """The elements that make up one result."""
    prologue: Chain = ()
    epilogue: Chain = ()
    eps: float = 0

    def constants(self, rows: RowPass, is_alone: bool) -> dict[str, float]:
        """The constants of statistic.glsl. A pass that is alone needs no partials."""
        slots = {role: slot for slot, role in enumerate(operands_of(self.prologue))}
        return {
            "KIND": enums.reduction(self.kind),
            "OTHER_SLOT": slots.get("other", 0),
            "CENTRE_SLOT": slots.get("centre", 0),
            "ONE_BATCH": is_alone and rows.is_one_batch,
        }

    def loaded(self, views: Mapping[str, View]) -> dict[str, View]:
        """The operands and the kept results of a pass that only gathers."""
        roles = "x", *operands_of(self.prologue), *kept_types(self.prologue, ())
        return {role: views[role] for role in roles}

    def reduce(self, builder: ScheduleBuilder, views: Mapping[str, View], axes: RowAxes) -> None:
        """The views all have the shape of x, so the results are broadcast along a row."""
        if not axes.shared:
            rows = RowPass.over_elements(builder.target, views, axes, in_any_order=self._is_exact)
            if rows.segments == 1:
                self._launch(builder, rows)
                return
        partials, loaded = self.gather(builder, views, axes), self.loaded(views)
        results = {role: view for role, view in views.items() if role not in loaded}
        walk = Walk.over(results, axes.among[axes.shared :])
        rows = RowPass.over_partials(builder.target, walk, partials.each)
        self._launch(builder, rows, source=partials)

    def gather(
        self, builder: ScheduleBuilder, views: Mapping[str, View], axes: RowAxes
    ) -> Partials:
        """One pass over x, which gives each group's partials."""
        shape = views["x"].shape
        rows = RowPass.over_elements(
            builder.target, self.loaded(views), axes, in_segments=True, in_any_order=self._is_exact
        )
        count = math.prod([shape[axis] for axis in axes.among])
        partials = Partials.reserved(builder, count, rows.segments)
        self._launch(builder, rows, target=partials)
        group = axes.group_rows(shape)
        return partials._replace(rows=partials.rows // group, each=partials.each * group)

    def scalings(self, builder: ScheduleBuilder, partials: Partials) -> Partials:
        """Merges each group's partials into the scaling that norm.comp applies."""
        whole = Partials.reserved(builder, partials.rows, 1)
        rows = RowPass.over_partials(builder.target, Walk({}, [partials.rows], {}), partials.each)
        self._launch(builder, rows, partials, whole)
        return whole

    @property
    def _is_exact(self) -> bool:
        return self.kind in ("max", "min", "extremes")

    def _launch(
        self,
        builder: ScheduleBuilder,
        rows: RowPass,
        source: Partials | None = None,
        target: Partials | None = None,
    ) -> None:
        """Without a source it reads x, and without a target it writes the results."""
        prologue, epilogue = () if source else self.prologue, () if target else self.epilogue
        constants = self.constants(rows, not source and not target)
        constants["DIVIDES"] = self.kind == "mean" and not target
        arguments = {
            "row_length": self.length,
            "eps": self.eps,
            "source_count": source.each if source else 0,
            "target_count": target.each if target else 0,
        }
        for part in rows.boxes():
            read = source and source.span(part.rows).share(_FIELDS.get(self.kind, 1), 4)
            spans = {"x": read} if read else {}
            if target:
                first = part.earlier_segments + part.segments.start
                spans["y"] = target.span(part.rows, first, varying.len(part.segments))
            program = prologue, epilogue
            builder.launch([rows.dispatch("reduce", part, program, constants, arguments, **spans)])


def in_groups(views: Mapping[str, View], axes: Shape, groups: int) -> tuple[dict[str, View], Shape]:
    """The views in the shape of x, with the first of the axes split into the groups and the places
    in one, and the axes of a row there. A view with a place for each group is broadcast in it.
    """
    shape = views["x"].shape
    if groups == 1:
        return {role: view.expanded(shape) for role, view in views.items()}, axes
    at, found = axes[0], {}
    whole = (*shape[:at], groups, shape[at] // groups, *shape[at + 1 :])
    for role, view in views.items():
        own = (1,) * (len(shape) - len(view.shape)) + view.shape
        parts = (groups, own[at] // groups) if own[at] > 1 else (1, 1)
        apart = view.reshaped((*own[:at], *parts, *own[at + 1 :]))
        assert apart is not None, "splitting an axis always gives a view"
        found[role] = apart.expanded(whole)
    return found, tuple([axis + 1 for axis in axes])
