"""The rules of pooling, resizing and padding. Each says for one axis what each output reads."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vkconv.core.dtypes import Array

ENTRY = np.dtype([("start", "u4"), ("taps", "u4"), ("first_weight", "f4"), ("other_weight", "f4")])

COORDINATES = (
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_TIE = 1e-6  # A coordinate this close to a half is one that rounding has moved.
ROUNDINGS = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.floor(at) + (at % 1 > 0.5 + _TIE),
    "round_prefer_ceil": lambda at: np.floor(at) + (at % 1 >= 0.5 - _TIE),
}


@dataclass(frozen=True)
class Rule(ABC):
    size: int
    outputs: int

    @property
    def step(self) -> int:
        """The distance from one tap to the next."""
        return 1

    @property
    def most_taps(self) -> int:
        """Roughly the most taps that a window has. Rules with short windows say 1."""
        return 1

    @abstractmethod
    def table(self) -> Array:
        """An `ENTRY` for each output."""

    def weights(self) -> NDArray[np.float32] | None:
        """(outputs, taps), if the taps after the first do not all have one weight."""
        return None

    def _entries(
        self, start: ArrayLike, taps: ArrayLike = 1, first: ArrayLike = 1, other: ArrayLike = 1
    ) -> Array:
        table = np.empty(self.outputs, ENTRY)
        table["start"], table["taps"] = np.clip(start, 0, max(self.size - 1, 0)), taps
        table["first_weight"], table["other_weight"] = first, other
        return table


Rules: TypeAlias = Mapping[int, Rule]
"""The rules of some axes, by axis."""


@dataclass(frozen=True)
class Pooling(Rule):
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    counts_padding: bool = True
    """Whether padding counts in a mean. What lies beyond the padding never does."""
    divisor: float | None = None

    @classmethod
    def fitted(cls, size: int, ceil_mode: bool, **window: Any) -> "Pooling":
        """With `ceil_mode` the last window may stick out, if it starts before the end of x."""
        rule = cls(size, 0, **window)
        return replace(rule, outputs=rule.count(ceil_mode))

    @property
    def room(self) -> int:
        """How far the window can slide. It is negative if x with its padding is too short."""
        return self.size + self.before + self.after - (self.taps - 1) * self.dilation - 1

    def count(self, ceil_mode: bool) -> int:
        if not ceil_mode:
            return self.room // self.stride + 1
        last = -(-self.room // self.stride)
        return last if last * self.stride >= self.size + self.before else last + 1

    @property
    def step(self) -> int:
        return self.dilation

    @property
    def most_taps(self) -> int:
        return self.taps

    def table(self) -> Array:
        corner = np.arange(self.outputs) * self.stride - self.before

        def taps_below(bound: int) -> Array:
            return np.clip(-((corner - bound) // self.dilation), 0, self.taps)

        skipped = taps_below(0)
        taps = taps_below(self.size) - skipped
        counted = taps_below(self.size + self.after) if self.counts_padding else taps
        weight = 1 / (self.divisor or np.maximum(counted, 1))
        return self._entries(corner + skipped * self.dilation, taps, weight, weight)


@dataclass(frozen=True)
class Adaptive(Rule):
    @property
    def most_taps(self) -> int:
        return self.size // self.outputs + 1

    def table(self) -> Array:
        edges = np.arange(self.outputs + 1) * self.size
        start = edges[:-1] // self.outputs
        taps = -(-edges[1:] // self.outputs) - start
        return self._entries(start, taps, 1 / taps, 1 / taps)


@dataclass(frozen=True)
class Resizing(Rule):
    scale: float
    coordinates: str
    """One of `COORDINATES`, by ONNX's names, or "pytorch_" and one of its nearest modes."""
    rounding: str | None = None
    """One of `ROUNDINGS`, which picks the nearest input. None interpolates."""
    crop: tuple[float, float] = (0, 1)
    """The part of the axis that "tf_crop_and_resize" takes. Its windows outside are empty."""

    def filtered(self, cubic: float | None, antialias: bool, excludes_outside: bool) -> "Filtering":
        """The same coordinates, with a wider filter."""
        return Filtering(
            **vars(self), cubic=cubic, antialias=antialias, excludes_outside=excludes_outside
        )

    def table(self) -> Array:
        if self.rounding:
            # In float32, ties fall as they do in PyTorch and onnxruntime.
            real = np.float32 if max(self.size, self.outputs) < 1 << 22 else np.float64
            return self._entries(ROUNDINGS[self.rounding](self._sources(real)), self._inside())  # type: ignore[operator]
        share, start = np.modf(np.clip(self._sources(np.float64), 0, self.size - 1))
        return self._entries(start, (1 + (share > 0)) * self._inside(), 1 - share, share)

    def _inside(self) -> Any:
        if self.coordinates != "tf_crop_and_resize":
            return 1
        return abs(2 * self._sources(np.float32) - (self.size - 1)) <= self.size - 1

    def _sources(self, real: Any) -> Any:
        at, scale = np.arange(self.outputs, dtype=real), real(self.scale)
        match self.coordinates:
            case "asymmetric":
                return at / scale
            case "tf_half_pixel_for_nn":
                return (at + 0.5) / scale
            case "pytorch_nearest":
                return at * real(1 / self.scale)
            case "pytorch_nearest-exact":
                return (at + 0.5) * real(1 / self.scale)
            case "align_corners":
                return at * (self.size - 1) / max(self.outputs - 1, 1)
            case "tf_crop_and_resize":
                start, end = map(real, self.crop)
                if self.outputs == 1:
                    return at + (start + end) * (self.size - 1) / 2
                return start * (self.size - 1) + at * (end - start) * (self.size - 1) / (
                    self.outputs - 1
                )
            case "pytorch_half_pixel" if self.outputs == 1:
                return at
            case "half_pixel_symmetric":
                return (self.size - self.outputs / scale) / 2 + (at + 0.5) / scale - 0.5
        return (at + 0.5) / scale - 0.5


@dataclass(frozen=True, kw_only=True)
class Filtering(Resizing):
    """Resizing with a cubic filter, or with one that is stretched to prevent aliasing."""

    cubic: float | None
    """Keys's coefficient. None is a triangle."""
    antialias: bool
    excludes_outside: bool
    """Whether taps outside the axis count for nothing. Otherwise they read its edge."""

    @property
    def most_taps(self) -> int:
        return 2 * math.ceil((1 if self.cubic is None else 2) / self._narrowing)

    def table(self) -> Array:
        start, taps, weights = self._windows()
        return self._entries(start, taps * self._inside(), weights[:, 0])

    def weights(self) -> NDArray[np.float32]:
        return self._windows()[2].astype(np.float32)

    @property
    def _narrowing(self) -> float:
        return min(self.scale, 1) if self.antialias else 1

    def _windows(self) -> tuple[Array, Array, Array]:
        sources, taps = self._sources(np.float64)[:, None], self.most_taps
        places = np.floor(sources).astype(np.int64) + np.arange(1 - taps // 2, 1 + taps // 2)
        d, held = abs(places - sources) * self._narrowing, np.clip(places, 0, self.size - 1)
        if (a := self.cubic) is None:
            weights = np.maximum(1 - d, 0)
        else:
            near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
            weights = np.where(d <= 1, near, far * (d < 2))
        weights *= (places == held) | (not self.excludes_outside)
        merged, totals = np.zeros_like(weights), weights.sum(1, keepdims=True)
        slots = np.arange(self.outputs)[:, None], held - held[:, :1]
        np.add.at(merged, slots, weights / np.where(totals, totals, 1))
        return held[:, 0], held[:, -1] - held[:, 0] + 1, merged


@dataclass(frozen=True)
class Padding(Rule):
    before: int
    mode: Any
    """One of the modes of `numpy.pad`."""

    def table(self) -> Array:
        places = np.pad(
            np.arange(1, self.size + 1),
            (self.before, self.outputs - self.size - self.before),
            self.mode,
        )
        return self._entries(places - 1, places > 0)


@dataclass(frozen=True)
class Overlap(Rule):
    """Overlap-add. The inputs are rows of `columns`, and each is added to the output at
    `row * row_step + column * column_step - before`.
    """

    columns: int
    row_step: int
    column_step: int
    before: int = 0

    @property
    def _apart(self) -> tuple[int, int]:
        """From one term of a sum to the next, so many rows on and so many columns back."""
        common = math.gcd(self.row_step, self.column_step)
        return self.column_step // common, self.row_step // common

    @property
    def step(self) -> int:
        rows, columns = self._apart
        return max(rows * self.columns - columns, 1)

    @property
    def most_taps(self) -> int:
        rows, columns = self._apart
        return min(self.size // self.columns // rows, self.columns // columns) + 1

    def table(self) -> Array:
        (rows, columns), places = self._apart, np.arange(self.outputs) + self.before
        least = np.maximum(-(((self.columns - 1) * self.column_step - places) // self.row_step), 0)
        most = np.minimum(places // self.row_step, self.size // self.columns - 1)
        # A row has a term only if the rest of the way is a whole number of columns.
        units, between = np.divmod(places, self.column_step // rows)
        first = least + (units * pow(columns, -1, rows) - least) % rows
        taps = np.where(between, 0, np.maximum((most - first) // rows + 1, 0))
        column = (places - first * self.row_step) // self.column_step
        return self._entries(first * self.columns + column, taps)


@dataclass(frozen=True)
class Adjoint(Rule):
    """The gradient of another rule: each of its inputs gathers the outputs that read it."""

    rule: Rule

    @classmethod
    def of(cls, rule: Rule) -> "Adjoint":
        return cls(rule.outputs, rule.size, rule)

    @property
    def most_taps(self) -> int:
        return int(_readers(self.rule)[2].shape[1])

    def table(self) -> Array:
        first, count, weights = _readers(self.rule)
        return self._entries(first, count, weights[:, 0])

    def weights(self) -> NDArray[np.float32]:
        return _readers(self.rule)[2]


@functools.lru_cache(32)
def _readers(rule: Rule) -> tuple[Array, Array, NDArray[np.float32]]:
    """For each input, the outputs from its first reader to its last, and its weights there."""
    table, each = tables_of(rule)
    outputs, taps = np.nonzero(np.arange(table["taps"].max()) < table["taps"][:, None])
    inputs = table["start"][outputs] + taps * rule.step
    others = table["other_weight"][outputs] if each is None else each[outputs, taps]
    first, last = np.full(rule.size, rule.outputs), np.full(rule.size, -1)
    np.minimum.at(first, inputs, outputs)
    np.maximum.at(last, inputs, outputs)
    count = np.maximum(last + 1 - first, 0)
    weights = np.zeros((rule.size, count.max(initial=1)), np.float32)
    weights[inputs, outputs - first[inputs]] = np.where(
        taps, others, table["first_weight"][outputs]
    )
    return first, count, weights


@dataclass(frozen=True)
class Excerpt(Rule):
    """Some outputs of another rule, on just the inputs that they read. Excerpts from different
    places are equal if their windows are.
    """

    entries: bytes = field(repr=False)
    weight_rows: bytes | None = field(repr=False)
    dilation: int
    taps: int

    @classmethod
    def of(cls, rule: Rule, made: range, read: range) -> "Excerpt":
        table, weights = tables_of(rule)
        entries = table[made.start : made.stop].copy()
        entries["start"] = np.where(entries["taps"], entries["start"].astype(int) - read.start, 0)
        rows = None if weights is None else weights[made.start : made.stop].tobytes()
        return cls(len(read), len(made), entries.tobytes(), rows, rule.step, rule.most_taps)

    @property
    def step(self) -> int:
        return self.dilation

    @property
    def most_taps(self) -> int:
        return self.taps

    def table(self) -> Array:
        return np.frombuffer(self.entries, ENTRY).copy()

    def weights(self) -> NDArray[np.float32] | None:
        if self.weight_rows is None:
            return None
        return np.frombuffer(self.weight_rows, np.float32).reshape(self.outputs, -1)


@functools.lru_cache(32)
def tables_of(rule: Rule) -> tuple[Array, NDArray[np.float32] | None]:
    return rule.table(), rule.weights()
