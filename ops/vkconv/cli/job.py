"""What `vkconv run` does with its input files."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import vkconv
from vkconv.cli import common, drawing, files, planes
from vkconv.cli.clips.formats import ClipFormat, ClipOptions, is_clip
from vkconv.cli.converting import Converter, Values, on_host
from vkconv.cli.conveyor import Conveyor, Steps
from vkconv.cli.feeding import Feeder
from vkconv.cli.framing import Fit, Framing
from vkconv.cli.pictures import reading, writing
from vkconv.cli.pictures.picture import Page, are_levels
from vkconv.cli.pictures.sink import PictureSink
from vkconv.cli.results import Destination, Output
from vkconv.cli.scores import holds_scores, top_classes
from vkconv.cli.sinks import ArraySink, InputFrame, Sink
from vkconv.core.dtypes import Array

if TYPE_CHECKING:
    from vkconv.cli.clips.reading import Clip


@dataclass
class FileJob:
    feeder: Feeder
    framing: Framing
    converter: Converter
    output: Output
    top: int | None
    names: list[str] | None
    for_clips: ClipOptions
    only_arrays: bool
    writes_all: bool
    """Otherwise a result whose classes are printed is not written."""
    clips: bool
    skips: bool
    profiles: bool


def run_files(job: FileJob, paths: Sequence[Path]) -> int:
    """Returns the number of files that failed."""
    unfinished, failures = set[_FileRun](), list[Path]()

    def end(run: _FileRun) -> None:
        if not run.finish():
            failures.append(run.path)
        unfinished.remove(run)
        bars.end_file()

    try:
        with common.bars(len(paths)) as bars, Conveyor() as conveyor:
            for path in paths:
                unfinished.add(run := _FileRun(job, path, conveyor, bars))
                run.start()
                conveyor.then(functools.partial(end, run))
    finally:
        for run in [*unfinished]:
            run.close()
    return len(failures)


class _FileRun:
    """One file on the conveyor. Its first error ends its work, and is reported in its turn."""

    def __init__(self, job: FileJob, path: Path, conveyor: Conveyor, bars: common.Bars) -> None:
        self.path, self._job, self._conveyor, self._bars = path, job, conveyor, bars
        self._resources, self._error = contextlib.ExitStack(), ""
        self._clip: Clip | None = None
        self._sinks: list[Sink] = []
        self._count = 1
        self._shapes: list[tuple[int, ...]] = []
        self._has_classes = False

    def start(self) -> None:
        """Put all frames on the conveyor."""
        with self._blamed():
            if self.path.is_dir():
                raise files.FileError(f"{str(self.path)!r} has no image, clip or .npy file")
            if is_clip(self.path):
                self._start_clip()
            elif files.is_array(self.path):
                fit = self._job.framing.unchanged(files.read_array(self.path))
                if self._begins([fit]):
                    self._add([InputFrame(0, None, fit)])
            else:
                self._start_pages(reading.pages(self.path))

    def finish(self) -> bool:
        """Write the files. Returns whether all went well."""
        names = self._job.names
        with self._blamed(), self._resources:
            for sink in () if self._error else self._sinks:
                if written := sink.finish():
                    common.say(f"{self.path}: wrote {written}")
            if names and self._sinks and not self._has_classes:
                raise ValueError(
                    f"--labels has {len(names)} lines, and the results are {self._shapes}"
                )
        if self._error:
            common.complain(self._error)
        elif self._sinks:
            self._warn()
        self._sinks.clear()  # They hold the results, and may refer back to this object.
        return not self._error

    def close(self) -> None:
        self._resources.close()

    def _start_pages(self, pages: Sequence[Page]) -> None:
        fits, self._count = [self._job.framing.fit(page.size) for page in pages], len(pages)
        numbers: Sequence[int] = range(len(pages)) if self._begins(fits) else ()
        while numbers and not self._error:
            self._add(_loaded(number, pages[number], fits[number]) for number in numbers)
            if len(pages) == 1:
                break
            self._conveyor.finish_computing()
            stale = [sink.stale() for sink in self._sinks if isinstance(sink, PictureSink)]
            numbers = sorted(set[int]().union(*stale))

    def _start_clip(self) -> None:
        try:
            from vkconv.cli.clips.reading import Clip
        except ImportError:
            raise ValueError('clips need an extra. Run: pip install "av>=18.1"') from None
        self._conveyor.drain()
        clip = self._clip = Clip(self.path, self._job.for_clips.smooth_chroma, self._resources)
        fit = self._job.framing.fit
        if self._begins([fit(clip.size)]):
            self._conveyor.drain()
            self._count = clip.survey()
            self._warn()
            self._add(
                InputFrame(number, each.raster, fit(each.raster.size), of_clip=each)
                for number, each in enumerate(clip.frames())
            )

    def _begins(self, fits: Sequence[Fit]) -> bool:
        """Where it matters, the results' files are settled before the work is done."""
        job = self._job
        if job.skips or job.output.format or self._clip:
            destinations = self._destinations(preview := fits[0].preview)
            if job.skips and (
                result := job.output.finished(self.path, [*filter(None, destinations)])
            ):
                self._say(f"skipped, since {result} exists")
                return False
            pairs = zip(preview, destinations, strict=True)
            self._sinks = [self._sink(each, to, fits[0]) for each, to in pairs]
        for note in dict.fromkeys(fit.note for fit in fits if fit.note):
            self._say(f"runs {note}")
        return True

    def _add(self, frames: Iterable[InputFrame]) -> None:
        job = self._job
        self._conveyor.then(functools.partial(self._bars.start_file, self._count))
        for frame in frames:
            if self._error:
                return
            if job.profiles:
                self._conveyor.drain()
            groups = self._groups(frame)
            has_room = frame.raster and job.converter.has_room(frame.kind, frame.samples)
            is_alone = len(groups) > 1 or not has_room
            self._conveyor.add(self._guarded(self._steps(frame, groups, is_alone)), is_alone)

    def _groups(self, frame: InputFrame) -> Sequence[int | None]:
        """A model that keeps its channels can take any number of bands, a group at a time."""
        feeder, raster = self._job.feeder, frame.raster
        if not (raster and feeder.needs_groups(raster.coding)):
            return [None]
        keeps = all(feeder.channels_of(each) == feeder.channels for each in frame.fit.preview)
        return range(0, raster.coding.bands, feeder.channels) if keeps else [None]

    def _steps(self, frame: InputFrame, groups: Sequence[int | None], is_alone: bool) -> Steps:
        job, fit, raster = self._job, frame.fit, frame.raster
        convert, results, nbytes = job.converter, list[Sequence[Values]](), 0
        waits_on_host = len(groups) > 1 or (is_alone and convert.memory is not None)
        if raster and not is_alone:  # The conversions before and after the model share these.
            uploaded = [vkconv.asarray(each, device=convert.device) for each in raster.planes]
            frame = frame._replace(raster=(raster := raster._replace(planes=uploaded)))
        for first in groups:
            x: Values = np.empty(0)  # The fit of an array holds its input.
            if raster:
                arguments = raster.coding, raster.planes, fit.size, fit.padded, first
                x = convert(fit.session, Feeder.prepared, job.feeder, *arguments)
                x = on_host(x) if waits_on_host else x
            if job.profiles:
                job.profiles = False
                common.say_lines(fit.profile(x))
            run, nbytes = fit.start(x), x.nbytes + frame.samples * 4
            del x
            yield
            results.append([*map(on_host, run())] if waits_on_host else run())
            del run
        convert.note(frame.kind, nbytes + sum(each.nbytes for each in results[0]))
        if not self._sinks:
            pairs = zip(results[0], self._destinations(results[0]), strict=True)
            self._sinks = [self._sink(each, to, fit) for each, to in pairs]
        started = map(lambda sink, *parts: sink.start(frame, parts), self._sinks, *results)
        waits = started if waits_on_host else [*started]
        yield
        return functools.partial(self._deliver, frame, [wait() for wait in waits])

    def _deliver(self, frame: InputFrame, made: Sequence[Any]) -> None:
        with self._blamed():
            for sink, each in zip(self._sinks, made, strict=True) if not self._error else ():
                sink.add(frame, each)
            self._warn()
        self._bars.end_frame()

    def _destinations(self, results: Sequence[Values]) -> list[Destination]:
        """A result that is only printed gets an empty destination."""
        job, format = self._job, self._job.output.format_for(self.path)
        wants_pictures = format or not (job.only_arrays or files.is_array(self.path))
        sizes = [job.feeder.size_of(result) if wants_pictures else None for result in results]
        found = job.output.destinations(self.path, [size is not None for size in sizes])
        self._shapes = [result.shape for result in results]
        for index, (result, size) in enumerate(zip(results, sizes, strict=True)):
            if not job.writes_all and self._shows_classes(result.shape):
                found[index] = {}
                continue
            usual, *_ = found[index].values()
            job.output.protect(usual)
            if isinstance(format, writing.PictureFormat) and size:
                writing.check_size(usual, format, size, self._count)
        return found

    def _sink(self, result: Values, destination: Destination, fit: Fit) -> Sink:
        job, format = self._job, next(iter(destination), None)
        if format is None:
            return ArraySink(job.feeder, destination.get(None), self._print_classes)
        if not (isinstance(format, ClipFormat) and (clip := self._clip)):
            return PictureSink(job.feeder, job.converter, job.output, destination, job.clips)
        from vkconv.cli.clips.sink import ClipSink
        from vkconv.cli.clips.writing import ClipWriter

        canvas = drawing.canvas(
            job.feeder, [result], planes.Raster((), clip.coding, clip.size), fit.size
        )
        writer = ClipWriter(
            destination[format], format, clip, canvas, job.for_clips, self._resources
        )
        return ClipSink(job.feeder, job.converter, writer, job.clips)

    def _shows_classes(self, shape: tuple[int, ...]) -> bool:
        job = self._job
        asked = job.top or job.names or not (files.is_array(self.path) or job.writes_all)
        return bool(asked) and holds_scores(shape, job.names)

    def _print_classes(self, frame: InputFrame, result: Array) -> None:
        if self._shows_classes(result.shape):
            self._has_classes = True
            label = f"{self.path}, frame {frame.number + 1}" if self._count > 1 else self.path
            for line in top_classes(result, self._job.top or 5, self._job.names):
                common.say(f"{label}: {line}")

    def _say(self, message: str) -> None:
        self._conveyor.then(functools.partial(common.say, f"{self.path}: {message}"))

    def _warn(self) -> None:
        for note in self._clip.new_notes() if self._clip else ():
            common.complain(f"warning: {str(self.path)!r}: {note}")

    def _guarded(self, steps: Steps) -> Steps:
        with self._blamed():
            return (yield from steps)
        return lambda: None

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except vkconv.DeviceLostError:
            raise
        except (vkconv.Error, ValueError, TypeError, MemoryError) as error:
            is_named = isinstance(error, files.FileError)
            self._error = self._error or (
                str(error) if is_named else f"{str(self.path)!r}: {error}"
            )


def _loaded(number: int, page: Page, fit: Fit) -> InputFrame:
    samples = (picture := page.load()).samples
    is_like = not are_levels(samples) and samples.min() >= 0 and 1 / 255 <= samples.max() <= 1
    return InputFrame(number, planes.raster(picture), fit, picture.metadata, bool(is_like))
