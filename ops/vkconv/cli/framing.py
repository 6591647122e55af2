"""Bringing a picture of any size to a model: by stretching it, padding it, or in parts."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import vkconv
from vkconv.cli.converting import Values, on_host
from vkconv.cli.feeding import Feeder
from vkconv.cli.pictures.picture import Size
from vkconv.cli.sessions import ModelSession
from vkconv.compiler.tiling import tiled
from vkconv.core.dtypes import hollow

Arrays: TypeAlias = list[NDArray[Any]]
Awaited: TypeAlias = Callable[[], Sequence[Values]]
"""It waits for a run's checks, and gives the results where they lie."""

_MULTIPLES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 14, 16, 24, 28, 32, 48, 56, 64, 96, 128, 256, 512)
"""A network's strides and windows may need a size that is a multiple of one of these."""

_OVERLAP = 1 / 4  # The least share of a tile that its neighbour covers too.


class Unchanged:
    """One run, on an array."""

    note, size, padded = "", (0, 0), (0, 0)

    def __init__(self, session: ModelSession, feed: dict[str, Values]) -> None:
        self.session, self._feed = session, feed

    @property
    def preview(self) -> Arrays:
        return _preview(self.session, self._feed)

    def start(self, x: Values) -> Awaited:
        return _start(self.session, self._feed)

    def profile(self, x: Values) -> str:
        return self.session.explain(self._feed, timed=True)


class Padded:
    """One run, on a picture that is mirrored at its bottom and right as far as the model needs."""

    def __init__(
        self, session: ModelSession, feeder: Feeder, size: Size, padded: Size, note: str = ""
    ) -> None:
        self.session, self._feeder, self.padded = session, feeder, padded
        self.size = size
        """The size that the picture is stretched to, before it is padded."""
        self.note = note or (f"padded to {padded[1]}×{padded[0]}" if padded != size else "")

    @functools.cached_property
    def preview(self) -> Arrays:
        """Arrays with the shapes of the results."""
        return [*map(self._cropped, _preview(self.session, self._feeder.blank(self.padded)))]

    def start(self, x: Values) -> Awaited:
        results = _start(self.session, self._feeder.feed(x))
        return lambda: [*map(self._cropped, results())]

    def profile(self, x: Values) -> str:
        return self.session.explain(self._feeder.feed(x), timed=True)

    def _cropped(self, result: Any) -> Any:
        if self.padded == self.size or result.ndim < 3:
            return result
        axes = self._feeder.axes
        height, width = made = [result.shape[axis] for axis in axes]
        if height * self.padded[1] != width * self.padded[0]:
            return result  # It is no map of the picture.
        ends = [-(-n * own // p) for n, own, p in zip(made, self.size, self.padded, strict=True)]
        return result[_box(axes, (0, 0), ends)]


class Overlapping:
    """Runs of a model of fixed size on parts of a picture, which fade into each other."""

    def __init__(self, feeder: Feeder, size: Size, tile: Padded) -> None:
        self._feeder, self._tile, self.size = feeder, tile, size
        height, width = tile.size
        self.note = (
            f"on overlapping tiles of {width}×{height}, since the model's graph is tied to that "
            "size: faint seams are possible"
        )
        self.preview = [hollow(self._shape(each, size), each.dtype) for each in tile.preview]
        self.session, self._all_starts = tile.session, [self._starts(at) for at in (0, 1)]
        rows, columns = self._all_starts
        self.padded = rows[-1] + tile.padded[0], columns[-1] + tile.padded[1]

    def start(self, x: Values) -> Awaited:
        """The host cuts the tiles and blends them."""
        results = self._run(on_host(x))
        return lambda: results

    def profile(self, x: Values) -> str:
        return self._tile.profile(x[_box(self._feeder.axes, (0, 0), self._tile.padded)])

    def _run(self, x: NDArray[Any]) -> Arrays:
        axes, tile, report = self._feeder.axes, self._tile, tiled.progress.get()
        starts, padded = self._all_starts, self.padded
        corners = [*itertools.product(*starts)]
        totals = [np.zeros(self._shape(each, padded), np.float32) for each in tile.preview]
        for done, corner in enumerate(corners, 1):
            with tiled.reporting(None):
                parts = [*map(on_host, tile.start(x[_box(axes, corner, tile.padded)])())]
            for total, part in zip(totals, parts, strict=True):
                self._add(total, part, corner, starts)
            if report:
                report(done, len(corners))
        return [self._finished(*pair) for pair in zip(totals, self.preview, strict=True)]

    def _add(
        self,
        total: NDArray[Any],
        part: NDArray[Any],
        corner: Sequence[int],
        starts: list[list[int]],
    ) -> None:
        axes, places = self._feeder.axes, []
        for at, axis in enumerate(axes):
            length, own = part.shape[axis], self._tile.size[at]
            shares = _shares(length, tuple([start * length // own for start in starts[at]]))
            places.append(corner[at] * length // own)
            part = part * shares[places[at]].reshape(-1, *[1] * (-1 - axis))
        total[_box(axes, places, [part.shape[axis] for axis in axes])] += part

    def _starts(self, at: int) -> list[int]:
        """Where the tiles start along an axis. Each start is a whole pixel of the results too."""
        own, axis = self._tile.size[at], self._feeder.axes[at]
        unit = own // math.gcd(own, *(each.shape[axis] for each in self._tile.preview))
        last = math.ceil(max(self.size[at] - own, 0) / unit)
        count = math.ceil(last / max(1, int((1 - _OVERLAP) * own / unit)))
        return [unit * round(place) for place in np.linspace(0, last, count + 1)]

    def _shape(self, part: NDArray[Any], size: Size) -> tuple[int, ...]:
        shape = [*part.shape]
        for axis, n, own in zip(self._feeder.axes, size, self._tile.size, strict=True):
            shape[axis] = -(-shape[axis] * n // own)
        return tuple(shape)

    def _finished(self, total: NDArray[Any], like: NDArray[Any]) -> NDArray[Any]:
        total = total[tuple(map(slice, like.shape))]
        return (total if like.dtype.kind == "f" else total.round()).astype(like.dtype, copy=False)


Fit: TypeAlias = Unchanged | Padded | Overlapping


class Framing:
    def __init__(
        self,
        path: Path,
        session: ModelSession,
        feeder: Feeder,
        open_model: Callable[[Any], ModelSession],
    ) -> None:
        self._path, self._session, self._feeder = path, session, feeder
        self._open_model = open_model
        self.fit = functools.cache(self._fit)

    def unchanged(self, x: NDArray[Any]) -> Unchanged:
        return Unchanged(self._session, self._feeder.feed(x))

    def _fit(self, size: Size) -> Fit:
        feeder, session = self._feeder, self._session
        stretched = feeder.stretched(size)
        if stretched == size or feeder.is_resized or not self._keeps_detail:
            return self._padded(session, stretched, feeder.is_fixed)
        if (opened := self._opened) is not None:
            note = "exactly, on the whole picture: the model's graph is not tied to its fixed size"
            return self._padded(opened, size, (False, False), note, math.lcm(*stretched))
        return Overlapping(feeder, size, self._padded(session, stretched, feeder.is_fixed))

    @functools.cached_property
    def _keeps_detail(self) -> bool:
        """Whether the model makes pictures that are no smaller than its input, as a denoiser does.

        A model that makes a mask or a depth map has to see the whole scene at its own scale.
        """
        feeder, size = self._feeder, self._feeder.stretched((64, 64))
        for result in self._padded(self._session, size, feeder.is_fixed).preview:
            made, least = feeder.size_of(result), 2 if feeder.is_scene_map(result) else 1
            if not made or any(n < least * own for n, own in zip(made, size, strict=True)):
                return False
        return True

    @functools.cached_property
    def _opened(self) -> ModelSession | None:
        """The model with an open size, if nothing else in it is tied to the old one."""
        from vkconv.onnx.opening import SizeCheck, with_open_axes

        feeder = self._feeder
        height, width = feeder.stretched((64, 64))
        try:
            check = SizeCheck(model := with_open_axes(self._path, feeder.name, feeder.axes))
            probe = self._open_model(check.model)
            feeds = map(feeder.blank, [(height, width), (2 * height, 3 * width)])
            small, large = (_preview(probe, feed) for feed in feeds)
        except (ValueError, vkconv.UnsupportedError):
            return None
        # Twice the height and three times the width must show in each result.
        for at in range(len(model.graph.output)):
            first, second = feeder.size_of(small[at]), feeder.size_of(large[at])
            if not (first and second and second[0] >= 2 * first[0] and second[1] >= 3 * first[1]):
                return None
        passes = check.passes([each.shape for each in small], [each.shape for each in large])
        return self._open_model(model) if passes else None

    def _padded(
        self,
        session: ModelSession,
        size: Size,
        is_fixed: Sequence[bool],
        note: str = "",
        multiple: int = 1,
    ) -> Padded:
        """The least padding at which the results drop no row, or else at which the model runs."""
        runs = []
        for padded in _paddings(size, is_fixed, multiple):
            try:
                results = session.foresee(self._feeder.blank(padded))
            except ValueError:
                continue
            runs.append(padded)
            made = [own for own in map(self._feeder.size_of, results or ()) if own]
            if not any(n % own for each in made for n, own in zip(each, padded, strict=True)):
                return Padded(session, self._feeder, size, padded, note)
        # If no size will do, the run says why.
        return Padded(session, self._feeder, size, runs[0] if runs else size, note)


def _start(session: ModelSession, feed: dict[str, Values]) -> Awaited:
    run = session.start(feed)
    return lambda: [*map(_values, run.finish())]


def _values(result: object) -> Values:
    if not isinstance(result, vkconv.Tensor) or result.dtype.kind == "O":
        raise TypeError("a result is a sequence or text, which no file of the command holds")
    if (array := result.host) is None:
        return result
    # A .npy file cannot name bfloat16 and the other types that NumPy itself lacks.
    return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)


def _preview(session: ModelSession, feed: dict[str, Values]) -> Arrays:
    results = session.foresee(feed) or _start(session, feed)()
    return [hollow(np.shape(each), np.asarray(each).dtype) for each in results]


def _paddings(size: Size, is_fixed: Sequence[bool], multiple: int) -> Iterator[Size]:
    found = {
        tuple([n if fixed else -(-n // m) * m for n, fixed in zip(size, is_fixed, strict=True)])
        for m in (*_MULTIPLES, multiple)
    }
    return ((height, width) for height, width in sorted(found, key=lambda s: (math.prod(s), s)))


def _box(axes: Sequence[int], starts: Sequence[int], sizes: Sequence[int]) -> Any:
    parts = [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    return (..., *parts, *[slice(None)] * (-1 - axes[1]))


@functools.lru_cache(8)
def _shares(length: int, starts: tuple[int, ...]) -> dict[int, NDArray[np.float32]]:
    """Each tile's weights along one axis, which add up to 1. Near its edge a tile is most wrong."""
    from_edge = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    weights, total = (
        np.minimum(from_edge / (_OVERLAP * length), 1) ** 4,
        np.zeros(starts[-1] + length),
    )
    for start in starts:
        total[start : start + length] += weights
    return {s: (weights / total[s : s + length]).astype(np.float32) for s in starts}
