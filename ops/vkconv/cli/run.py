"""`vkconv run`."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from numpy.typing import NDArray

import vkconv
from vkconv.cli import common, files, pictures
from vkconv.cli.feeding import Feeder, open_model
from vkconv.cli.framing import Frame, Framing
from vkconv.cli.results import Output, Target, top_classes


def run(
    model: Annotated[Path, typer.Argument(help="An .onnx file.")],
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Images, .npy files or folders.")
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A folder for all results, or a file for one. Else top classes are printed, and "
            "the rest go to out/.",
        ),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(help="HEIGHT,WIDTH to resize images to, unless the model fixes them."),
    ] = None,
    mean: Annotated[
        str, typer.Option(help="Taken from pixels of 0 to 1: one number, or one for each channel.")
    ] = "0",
    std: Annotated[str, typer.Option(help="What they are then divided by.")] = "1",
    top: Annotated[
        int | None, typer.Option(min=1, help="Print so many classes. The default is 5.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="A text file with a class name on each line.")
    ] = None,
    arrays: Annotated[
        bool, typer.Option("--npy", help="Write .npy even where a result is an image.")
    ] = False,
    format: Annotated[
        str | None, typer.Option(help="Of pictures: png, jpeg, webp or tiff. The default is png.")
    ] = None,
    skip_existing: Annotated[
        bool, typer.Option("--skip-existing", help="Leave out inputs whose results are there.")
    ] = False,
    memory: Annotated[
        str | None, typer.Option(help="The most device memory to use, such as 2G or 512M.")
    ] = None,
    feed: common.FeedOption = None,
    fast: common.FastOption = False,
    half: common.HalfOption = False,
    profile: Annotated[
        bool, typer.Option("--profile", help="Time each layer on the first input.")
    ] = False,
    device: common.DeviceOption = None,
) -> None:
    """Run an ONNX model on images or arrays."""
    budget = None if memory is None else common.size_in_bytes("--memory", memory)
    precision = common.precision(fast, half)
    opening = functools.partial(open_model, device=device, precision=precision, memory=budget)
    session = opening(model)
    feeder = Feeder(session, feed or [], size, mean, std)
    names = files.read_lines(labels) if labels else None
    if names == []:
        raise files.FileError(f"{str(labels)!r} has no class names")
    paths = list(dict.fromkeys(path for given in inputs for path in _listed(given)))
    is_single = len(paths) == 1 and not inputs[0].is_dir()
    place = Output(output, paths, is_single, format, skip_existing)
    for given in inputs:
        place.refuse_as_input(given)
    if arrays and place.format:
        raise ValueError(f"--npy writes arrays, and {place.format.name} was asked for too")
    arrays |= place.is_file and not place.format
    framing = Framing(model, session, feeder, opening)
    writes_all = bool(output or arrays)
    job = _Job(feeder, framing, place, top, names, arrays, writes_all, skip_existing, profile)
    failures = 0
    for done, path in enumerate(paths):
        try:
            job.run(path, done, len(paths))
        except vkconv.DeviceLostError:
            raise
        except (vkconv.Error, ValueError, TypeError, MemoryError) as error:
            named = isinstance(error, files.FileError)
            common.complain(str(error) if named else f"{str(path)!r}: {error}")
            failures += 1
    raise typer.Exit(1 if failures else 0)


@dataclass
class _Job:
    feeder: Feeder
    framing: Framing
    output: Output
    top: int | None
    names: list[str] | None
    only_arrays: bool
    writes_all: bool
    """Otherwise a result whose classes are printed is not written."""
    skips: bool
    profiles: bool

    def run(self, path: Path, done: int, count: int) -> None:
        if path.is_dir():
            raise files.FileError(f"{str(path)!r} has no image and no .npy file")
        frame: Frame
        if files.is_array(path):
            x, traits, picture = files.read_array(path), pictures.PLAIN, None
            frame = self.framing.unchanged(x)
        else:
            frame = self.framing.frame((picture := pictures.Picture(path)).size)
        # Where it matters, the results' files are settled before the work is done.
        targets = self._targets(path, frame.preview) if self.skips or self.output.format else None
        written = [target.path for target in targets or () if target]
        if self.skips and self.output.is_done(path, written):
            common.say(f"{path}: skipped, since {written[0]} exists")
            return
        if frame.note:
            common.say(f"{path}: runs {frame.note}")
        with common.tile_progress(done, count):
            if picture:
                x, traits = self.feeder.read(picture, frame.size)
            results = frame.run(x)
        self._deliver(path, results, targets or self._targets(path, results), traits)
        if self.profiles:
            self.profiles = False
            typer.echo(frame.profile(x))
        if self.names and not any(self._classes(path, result) for result in results):
            shapes = [result.shape for result in results]
            raise ValueError(f"--labels has {len(self.names)} lines, and the results are {shapes}")

    def _classes(self, path: Path, result: NDArray[Any]) -> list[str]:
        asked = self.top or self.names or not (files.is_array(path) or self.writes_all)
        return [*top_classes(result, self.top or 5, self.names)] if asked else []

    def _targets(self, path: Path, results: list[NDArray[Any]]) -> list[Target | None]:
        """None for a result that is only printed."""
        wants_pictures = self.output.format or not (self.only_arrays or files.is_array(path))
        sizes = [self.feeder.size_of(result) if wants_pictures else None for result in results]
        targets = self.output.targets(path, [size is not None for size in sizes])
        for target, size in zip(targets, sizes, strict=True):
            if target.format and size:
                pictures.check_size(target.path, target.format, size)
        printed = [not self.writes_all and self._classes(path, result) for result in results]
        return [None if only else target for target, only in zip(targets, printed, strict=True)]

    def _deliver(
        self,
        path: Path,
        results: list[NDArray[Any]],
        targets: list[Target | None],
        traits: pictures.Traits,
    ) -> None:
        for result, target in zip(results, targets, strict=True):
            for line in self._classes(path, result):
                common.say(f"{path}: {line}")
            if target is None:
                continue
            files.make_folder(target.path.parent)
            if target.format:
                pixels, own = self.feeder.picture(result, traits)
                pictures.write(target.path, pixels, target.format, own)
            else:
                files.write_array(target.path, result)
            common.say(f"{path}: wrote {target.path}, {result.shape}")


def _listed(path: Path) -> list[Path]:
    """The files of a folder. One that has none stands for itself, and is reported in its turn."""
    visible = (p for p in sorted(path.iterdir()) if p.name[0] != ".") if path.is_dir() else ()
    return [p for p in visible if p.suffix[1:].lower() in {"npy", *pictures.SUFFIXES}] or [path]
