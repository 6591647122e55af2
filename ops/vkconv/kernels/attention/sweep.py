"""A sweep and its dispatches: the host's side of sweep.glsl, which explains the names."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from vkconv.core import varying
from vkconv.core.dtypes import BOOL
from vkconv.core.view import View
from vkconv.ir.attention import MASKS
from vkconv.kernels import enums, split
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.schedule import SPAN_LIMIT, ceil_div
from vkconv.kernels.strided import ELEMENTS, Walk
from vkrt import Dispatch, Span, Words

SLOTS = {
    "own": ("own", None),
    "other": ("other", None),
    "own2": ("own", None),
    "other2": ("other", None),
    "values": ("other", None),
    **dict.fromkeys((*MASKS, "totals", "along"), ("own", "other")),
    "y": ("own", None),
    "y_totals": ("own", None),
}
"""The operands in the shader's order, each with the rows that its last two axes count."""

FEW_ROWS = 8
"""So few own rows are taken for a step of decoding, whose pipelines must suit any cache length."""

_RESULTS = ("y", "y_totals")


@dataclass(frozen=True, kw_only=True)
class AttentionSweep:
    kind: str
    """One of `enums.SWEEP`."""
    views: Mapping[str, View]
    """By slot. Each is (splits, ..., rows, columns), with the same batch."""
    scale: float = 1.0
    fill: float = -math.inf
    diagonal: int | None = None
    zeros_if_masked: bool = False
    zeros_if_nan: bool = False
    takes_halves: bool = False
    """Whether the products may have float16 operands."""
    split_length: int = 0
    """The other rows in a split, or 0 if they are not split."""

    @property
    def owns(self) -> int:
        return self.views["y"].shape[-2]

    @property
    def others(self) -> int:
        return self.views["values"].shape[-2]

    @property
    def columns(self) -> int:
        return self.views["y"].shape[-1]

    @property
    def items(self) -> int:
        return math.prod(self.views["y"].shape[1:-2])

    @property
    def depths(self) -> list[int]:
        """The widths that the scores' one or two products sum over."""
        return [self.views[slot].shape[-1] for slot in ("own", "own2") if slot in self.views]


@dataclass(frozen=True, kw_only=True)
class SweepConfig(ABC):
    """How a shader divides a sweep."""

    block_own: int
    block_other: int
    slice: int
    """The columns of y in a workgroup. Each slice works the scores out anew."""
    invocations: int
    subgroup_size: int = 0

    @abstractmethod
    def shader(self, halves: bool) -> Path:
        """`halves` says whether it may use 16-bit loads and stores."""

    @abstractmethod
    def constants(self, sweep: AttentionSweep) -> dict[str, float]: ...

    @abstractmethod
    def loop_steps(self, sweep: AttentionSweep) -> int:
        """The steps of all loops for one block of other rows."""

    def slices(self, sweep: AttentionSweep) -> int:
        return ceil_div(sweep.columns, self.slice)

    def workgroups(self, sweep: AttentionSweep) -> int:
        """For each split."""
        return sweep.items * ceil_div(sweep.owns, self.block_own) * self.slices(sweep)

    def work(self, sweep: AttentionSweep) -> int:
        """A workgroup's work for each other row."""
        return 2 * max(self.block_own, 16) * (sum(sweep.depths) + self.slice + 16)


def launch(builder: ScheduleBuilder, sweep: AttentionSweep, config: SweepConfig) -> None:
    builder.launch(_Launcher(builder, sweep, config).dispatches())


def _accesses(view: View) -> list[str]:
    """How the rows and the columns are read. At most one of the two counts as dense."""
    names = ["dense" if n == 1 else "strided" if n else "broadcast" for n in view.strides[-2:]]
    return ["strided", "dense"] if names == ["dense", "dense"] else names


class _Launcher:
    """Its boxes count blocks of own rows, splits, and the batch's merged axes."""

    def __init__(
        self, builder: ScheduleBuilder, sweep: AttentionSweep, config: SweepConfig
    ) -> None:
        self._builder, self._sweep, self._config = builder, sweep, config
        rank = len(sweep.views["y"].shape)
        self._batch = Walk.over(sweep.views, range(rank - 3, 0, -1))
        self._length = sweep.split_length or sweep.others

    def dispatches(self) -> Iterator[Dispatch]:
        sweep, config, info = self._sweep, self._config, self._builder.info
        blocks, slices = ceil_div(sweep.owns, config.block_own), config.slices(sweep)
        sizes = blocks, ceil_div(sweep.others, self._length), *self._batch.sizes
        work = config.work(sweep) * slices * self._length
        halves = info.float16 and any(view.itemsize == 2 for view in sweep.views.values())
        constants = self._constants()
        for box in split.boxes(
            sizes, max(1, math.trunc(info.work_budget / work)), 1, self._too_wide
        ):
            rows = self._rows(box)
            spans = {slot: self._span(slot, box) for slot in sweep.views}
            shift = rows["own"].start - rows["other"].start
            yield Dispatch(
                shader=config.shader(halves),
                constants=constants,
                invocations=config.invocations,
                subgroup_size=config.subgroup_size,
                arguments={
                    "diagonal": (sweep.diagonal or 0) + shift,
                    "scale": sweep.scale,
                    "fill": sweep.fill,
                    "words": self._words(box),
                },
                writes={slot: spans.pop(slot) for slot in _RESULTS if slot in spans},
                reads=spans,
                grid=self._grid(box),
                work=work * split.count(box),
            )

    def _constants(self) -> dict[str, float]:
        sweep, views = self._sweep, self._sweep.views
        depth, depth2 = (*sweep.depths, 0, 0)[:2]
        is_plain = sweep.kind == "attend" and "mask0" not in views
        return self._config.constants(sweep) | {
            "PASS": enums.SWEEP[sweep.kind],
            "AXES": len(self._batch.sizes),
            "DEPTH": depth,
            "DEPTH2": depth2,
            "COLUMNS": sweep.columns,
            "BLOCK_OWN": self._config.block_own,
            "SLICE": self._config.slice,
            "CAUSAL": sweep.diagonal is not None,
            "ZEROS_IF_MASKED": sweep.zeros_if_masked,
            "ZEROS_IF_NAN": sweep.zeros_if_nan,
            "PARTIAL": bool(sweep.split_length),
            "LATE_SCALE": is_plain and 2**-64 < sweep.scale < 2**64,
            **{f"FORM_{slot.upper()}": self._form(slot) if slot in views else 0 for slot in SLOTS},
        }

    def _form(self, slot: str) -> int:
        view = self._sweep.views[slot]
        rows, columns = (enums.ACCESS[access] for access in _accesses(view))
        return ELEMENTS[view.dtype] | rows << 4 | columns << 8 | self._vector_width(slot) << 12

    def _vector_width(self, slot: str) -> int:
        """Pairs are only for loads of odd head sizes. For lengths they would add pipelines."""
        view = self._sweep.views[slot]
        if "dense" not in (accesses := _accesses(view)) or view.dtype == BOOL:
            return 1
        axis = accesses.index("dense") - 2
        if (counted := SLOTS[slot][axis]) == "other" and self._sweep.owns <= FEW_ROWS:
            return 1
        across = (*view.strides[:-2], view.strides[-3 - axis])
        width = varying.gcd(4, view.offset, view.shape[axis], *across)
        return 1 if width == 2 and (counted or slot in _RESULTS) else width

    def _rows(self, box: split.Box) -> dict[str | None, range]:
        sweep = self._sweep
        sizes = {"own": (self._config.block_own, sweep.owns), "other": (self._length, sweep.others)}
        return {
            name: varying.range(places.start * size, min(places.stop * size, count))
            for places, (name, (size, count)) in zip(box, sizes.items(), strict=False)
        }

    def _strides(self, slot: str) -> list[int]:
        strides = self._sweep.views[slot].strides
        return [*strides[-2:], strides[0], *self._batch.strides[slot]]

    def _span(self, slot: str, box: split.Box) -> Span:
        view, rows = self._sweep.views[slot], self._rows(box)
        axes = zip(SLOTS[slot], view.shape[-2:], strict=True)
        places = [rows.get(name, varying.range(size)) for name, size in axes]
        whole = (*places, *box[1:])
        return split.span(view.operand, whole, self._strides(slot), view.itemsize, view.offset)

    def _words(self, box: split.Box) -> Words:
        counts = [
            *map(varying.len, self._rows(box).values()),
            self._length,
            *map(varying.len, box[2:]),
        ]
        words: list[int | str] = [*counts]
        for slot in filter(self._sweep.views.__contains__, SLOTS):
            view = self._sweep.views[slot]
            pairs = zip(view.strides[-2:], _accesses(view), strict=True)
            words += slot, *(stride for stride, access in pairs if access == "strided")
            words += self._strides(slot)[2 if self._sweep.split_length else 3 :]
        return words

    def _grid(self, box: split.Box) -> tuple[int, int, int]:
        return (
            varying.len(box[0]) * self._config.slices(self._sweep),
            split.count(box[2:]),
            len(box[1]),
        )

    def _too_wide(self, box: split.Box) -> int | None:
        axes = 0, split.outermost(box), 1
        limits = zip(axes, self._grid(box), self._builder.info.max_workgroups, strict=True)
        for axis, count, most in limits:
            if count > most:
                return axis
        spans = (self._span(slot, box) for slot in self._sweep.views)
        return split.outermost(box) if any(span.size > SPAN_LIMIT for span in spans) else None
