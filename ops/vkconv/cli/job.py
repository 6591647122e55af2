"""What `vkconv run` does with one input file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkconv.cli import common, drawing, files
from vkconv.cli.drawing import Drawing
from vkconv.cli.feeding import Feeder
from vkconv.cli.framing import Arrays, Fit, Framing
from vkconv.cli.pictures import reading, writing
from vkconv.cli.pictures.picture import Page, Picture, Size
from vkconv.cli.results import Destination, Output
from vkconv.cli.scores import top_classes


@dataclass
class FileJob:
    feeder: Feeder
    framing: Framing
    output: Output
    top: int | None
    names: list[str] | None
    only_arrays: bool
    writes_all: bool
    """Otherwise a result whose classes are printed is not written."""
    clips: bool
    skips: bool
    profiles: bool

    def run(self, path: Path, done: int, count: int) -> None:
        if path.is_dir():
            raise files.FileError(f"{str(path)!r} has no image and no .npy file")
        pages: Sequence[Page | None]
        fits: list[Fit]
        if files.is_array(path):
            pages, fits = [None], [self.framing.unchanged(files.read_array(path))]
        else:
            pages = opened = reading.pages(path)
            fits = [self.framing.fit(page.size) for page in opened]
        # Where it matters, the results' files are settled before the work is done.
        destinations = []
        if self.skips or self.output.format:
            destinations = self._destinations(path, fits[0].preview, len(pages))
        if self.skips and (result := self.output.finished(path, [*filter(None, destinations)])):
            common.say(f"{path}: skipped, since {result} exists")
            return
        for note in dict.fromkeys(fit.note for fit in fits if fit.note):
            common.say(f"{path}: runs {note}")

        frames = []
        for number, (page, fit) in enumerate(zip(pages, fits, strict=True)):
            with common.tile_progress(done + number / len(pages), count):
                source = page.load() if page else None
                groups = [self._run(fit, x) for x in self._inputs(fit, source)]
            label = f"{path}, frame {number + 1}" if len(pages) > 1 else str(path)
            self._print_classes(path, label, groups[0])
            destinations = destinations or self._destinations(path, groups[0], len(pages))
            pairs = zip(zip(*groups, strict=True), destinations, strict=True)
            frames.append([self._kept(parts, to, fit, source) for parts, to in pairs])
        for destination, kept in zip(destinations, zip(*frames, strict=True), strict=True):
            if destination:
                self._write(path, destination, kept)
        if self.names and not any(self._classes(path, result) for result in groups[0]):
            shapes = [result.shape for result in groups[0]]
            raise ValueError(f"--labels has {len(self.names)} lines, and the results are {shapes}")

    def _inputs(self, fit: Fit, source: Picture | None) -> Iterable[NDArray[Any]]:
        if source is None:
            return [np.empty(0)]  # The fit of an array holds its input.
        if self._runs_in_groups(fit, source):
            return self.feeder.groups(source, fit.size)
        return [self.feeder.pixels(source, fit.size)]

    def _runs_in_groups(self, fit: Fit, source: Picture) -> bool:
        """A model that keeps its channels can take any number of bands, a group at a time."""
        feeder = self.feeder
        return feeder.needs_groups(source) and all(
            feeder.channels_of(each) == feeder.channels for each in fit.preview
        )

    def _run(self, fit: Fit, x: NDArray[Any]) -> Arrays:
        results = fit.run(x)
        if any(
            each is None or isinstance(each, list) or each.dtype.kind == "O" for each in results
        ):
            raise TypeError("a result is a sequence or text, which no file of the command holds")
        if self.profiles:
            self.profiles = False
            common.say_lines(fit.profile(x))
        # A .npy file cannot name bfloat16 and the other types that NumPy itself lacks.
        return [each if each.dtype.isbuiltin == 1 else each.astype(np.float32) for each in results]

    def _classes(self, path: Path, result: NDArray[Any]) -> list[str]:
        asked = self.top or self.names or not (files.is_array(path) or self.writes_all)
        return [*top_classes(result, self.top or 5, self.names)] if asked else []

    def _print_classes(self, path: Path, label: str, results: Arrays) -> None:
        for result in results:
            for line in self._classes(path, result):
                common.say(f"{label}: {line}")

    def _destinations(self, path: Path, results: Arrays, pages: int) -> list[Destination]:
        """A result that is only printed gets an empty destination."""
        format = self.output.format
        wants_pictures = format or not (self.only_arrays or files.is_array(path))
        sizes = [self.feeder.size_of(result) if wants_pictures else None for result in results]
        found = self.output.destinations(path, [size is not None for size in sizes])
        for index, (result, size) in enumerate(zip(results, sizes, strict=True)):
            if not self.writes_all and self._classes(path, result):
                found[index] = {}
                continue
            usual, *_ = found[index].values()
            self.output.protect(usual)
            if format and size:
                writing.check_size(usual, format, size, pages)
        return found

    def _kept(
        self,
        parts: Sequence[NDArray[Any]],
        destination: Destination,
        fit: Fit,
        source: Picture | None,
    ) -> NDArray[Any] | Drawing:
        """One result of one frame, from the parts that its groups of bands gave."""
        result, axis = parts[0], self.feeder.channel_axis
        if source is not None and self._runs_in_groups(fit, source):
            result = np.concatenate(parts, axis).take(range(source.bands), axis)
        if not destination or None in destination:
            return result
        height, width = (result.shape[axis] for axis in self.feeder.axes)
        size = height, width
        if source is not None and not self.feeder.is_resized:
            size = _unstretched(size, fit.size, source.size)
        return drawing.draw(self.feeder, result, source, size)

    def _write(
        self, path: Path, destination: Destination, frames: Sequence[NDArray[Any] | Drawing]
    ) -> None:
        if drawings := [each for each in frames if isinstance(each, Drawing)]:
            asked = self.output.format
            pictures = drawing.finish(drawings, asked not in (None, writing.TIFF), self.clips)
            format = asked or writing.default_format(pictures)
            self.output.protect(target := destination[format])
            files.make_folder(target.parent)
            writing.write(target, format, pictures)
            height, width = pictures[0].size
            count = f"{len(pictures)} frames of " if pictures[1:] else ""
            common.say(
                f"{path}: wrote {target}, {count}{width}×{height} {pictures[0].samples.dtype}"
            )
        else:
            array = _batch([np.asarray(each) for each in frames])
            files.make_folder(destination[None].parent)
            files.write_array(destination[None], array)
            common.say(f"{path}: wrote {destination[None]}, {array.shape}")


def _unstretched(result: Size, fed: Size, own: Size) -> Size:
    """The size of a result, had the picture not been stretched from its `own` size to `fed`."""
    height, width = (max(1, round(r * o / f)) for r, f, o in zip(result, fed, own, strict=True))
    return height, width


def _batch(frames: Arrays) -> NDArray[Any]:
    """The frames' results along the first axis."""
    if len(frames) == 1:
        return frames[0]
    if len(shapes := {each.shape for each in frames}) > 1:
        raise ValueError(f"its frames give results of {sorted(shapes)}, which no one .npy holds")
    return np.concatenate(frames) if frames[0].shape[:1] == (1,) else np.stack(frames)
