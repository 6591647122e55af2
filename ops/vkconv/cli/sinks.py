"""Where one of a model's results goes, frame by frame."""

import math
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from vkconv.cli import files
from vkconv.cli.converting import Values, fetched
from vkconv.cli.feeding import Feeder
from vkconv.cli.framing import Fit
from vkconv.cli.pictures.picture import Metadata
from vkconv.cli.planes import Raster
from vkconv.core.dtypes import Array

if TYPE_CHECKING:
    from vkconv.cli.clips.reading import ClipFrame


class InputFrame(NamedTuple):
    number: int
    raster: Raster | None
    """None for an array, which its fit holds."""
    fit: Fit
    metadata: Metadata = Metadata()
    looks_like_levels: bool = False
    """Whether its samples are no levels, and yet span a good part of 0 to 1."""
    of_clip: "ClipFrame | None" = None

    @property
    def kind(self) -> Hashable:
        """Frames of one kind take the same plans."""
        return (self.fit, self.raster.coding) if self.raster else None

    @property
    def samples(self) -> int:
        return math.prod(self.raster.size) * self.raster.coding.bands if self.raster else 0


class Sink(Protocol):
    def start(self, frame: InputFrame, parts: Sequence[Values]) -> Callable[[], Any]:
        """Give the device its work. `parts` has a result for each group of the frame's bands.

        Returns a function that waits, and gives what `add` takes.
        """

    def add(self, frame: InputFrame, made: Any) -> None:
        """The writer's thread calls this and `finish`."""

    def finish(self) -> str | None:
        """Returns the file that was written, and what it holds."""


class ArraySink:
    """A .npy file with the frames' results along its first axis, and the lines of their classes."""

    def __init__(
        self, feeder: Feeder, path: Path | None, show: Callable[[InputFrame, Array], None]
    ) -> None:
        self._feeder, self._path, self._show = feeder, path, show
        self._frames: dict[int, Array] = {}

    def start(self, frame: InputFrame, parts: Sequence[Values]) -> Callable[[], Array]:
        arrays, axis = fetched(parts), self._feeder.channel_axis
        if frame.raster is None or not parts[1:]:
            return lambda: arrays()[0]
        bands = range(frame.raster.coding.bands)
        return lambda: np.concatenate(arrays(), axis).take(bands, axis)

    def add(self, frame: InputFrame, made: Array) -> None:
        if frame.number not in self._frames:  # A frame may run again, for another result's sake.
            self._show(frame, made)
        self._frames[frame.number] = made if self._path else _NOTHING

    def finish(self) -> str | None:
        if self._path is None:
            return None
        array = _batch([*self._frames.values()])
        files.make_folder(self._path.parent)
        files.write_array(self._path, array)
        return f"{self._path}, {array.shape}"


_NOTHING = np.empty(0)


def _batch(frames: list[Array]) -> Array:
    if len(frames) == 1:
        return frames[0]
    if len(shapes := {each.shape for each in frames}) > 1:
        raise ValueError(f"its frames give results of {sorted(shapes)}, which no one .npy holds")
    return np.concatenate(frames) if frames[0].shape[:1] == (1,) else np.stack(frames)
