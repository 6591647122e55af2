"""`vkconv run`."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

import vkconv
from vkconv.cli import common, files
from vkconv.cli.feeding import Feeder, open_model

_SUFFIXES = ".npy .png .jpg .jpeg .bmp .gif .tif .tiff .webp .ppm .pgm .avif"


def run(
    model: Annotated[Path, typer.Argument(help="An .onnx file.")],
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Images, .npy files or folders.")
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A folder for all results. Else top classes are printed, and the rest go to out/.",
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
    feed: common.FeedOption = None,
    half: common.HalfOption = False,
    profile: Annotated[
        bool, typer.Option("--profile", help="Time each layer on the first input.")
    ] = False,
    device: common.DeviceOption = None,
) -> None:
    """Run an ONNX model on images or arrays."""
    session = open_model(model, device, half)
    feeder = Feeder(session, feed or [], size, mean, std)
    names = files.read_lines(labels) if labels else None
    paths = list(dict.fromkeys(path for given in inputs for path in _listed(given)))
    taken, failures = {path.resolve() for path in paths}, 0
    for path in common.progress(paths, "Running"):
        try:
            given = feeder.read(path)
            results = session.run(None, given)
            for index, result in enumerate(results):
                scores = result.size > 1 and result.size == max(result.shape) and result.ndim != 3
                if scores and (top or names or not (output or arrays)):
                    common.say(f"{path}: {_top_classes(result.ravel(), top or 5, names)}")
                if output or arrays or not scores:
                    picture = None if arrays or files.is_array(path) else feeder.picture(result)
                    stem = path.stem + f".{index}" * (len(results) > 1)
                    written = _write(output or Path("out"), stem, result, picture, taken)
                    common.say(f"{path}: wrote {written}, {result.shape}")
            if profile:
                profile = False
                typer.echo(session._explain(given))
        except vkconv.DeviceLostError:
            raise
        except (vkconv.Error, ValueError, TypeError) as error:
            common.complain(
                str(error) if isinstance(error, files.FileError) else f"{str(path)!r}: {error}"
            )
            failures += 1
    raise typer.Exit(1 if failures else 0)


def _listed(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    visible = (p for p in sorted(path.iterdir()) if not p.name.startswith("."))
    if not (found := [p for p in visible if p.suffix.lower() in _SUFFIXES.split()]):
        raise files.FileError(f"{str(path)!r} has no image and no .npy file")
    return found


def _top_classes(scores: NDArray[Any], count: int, names: list[str] | None) -> str:
    if names is not None and len(names) != len(scores):
        raise ValueError(
            f"the model has {len(scores)} classes, and --labels has {len(names)} lines"
        )
    shares = scores.astype(np.float64)
    if shares.min() < 0 or not math.isclose(shares.sum(), 1, abs_tol=1e-2):  # They are logits.
        shares = np.exp(shares - np.logaddexp.reduce(shares))
    best = np.argsort(-shares, kind="stable")[:count]
    return "; ".join(f"{names[i] if names else f'class {i}'} {shares[i]:.1%}" for i in best)


def _write(
    folder: Path, stem: str, result: NDArray[Any], picture: NDArray[Any] | None, taken: set[Path]
) -> Path:
    """Under a name that no input and no other result of this run has."""
    suffix = ".npy" if picture is None else ".png"
    path, number = folder / f"{stem}{suffix}", 1
    while path.resolve() in taken:
        path = folder / f"{stem}-{(number := number + 1)}{suffix}"
    taken.add(path.resolve())
    files.make_folder(folder)
    if picture is None:
        files.write_array(path, result)
    else:
        files.write_image(path, picture)
    return path
