"""`vkconv run`."""

import functools
from pathlib import Path
from typing import Annotated

import typer

import vkconv
from vkconv.cli import common, feeding, files
from vkconv.cli.clips.formats import ClipOptions, is_clip
from vkconv.cli.converting import Converter
from vkconv.cli.framing import Framing
from vkconv.cli.job import FileJob, run_files
from vkconv.cli.pictures import reading
from vkconv.cli.results import Output
from vkconv.cli.sessions import ModelSession, is_checkpoint


def run(
    model: Annotated[
        Path, typer.Argument(help="An .onnx file, or an upscaler's .pth or .safetensors.")
    ],
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Images, clips, .npy files or folders.")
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
        str | None,
        typer.Option(
            help="For pictures: png, jpeg, webp, gif or tiff. The default is png, or tiff for "
            "what png cannot hold. For clips: mp4, mov, mkv or webm. The default is the clip's "
            "own, or else mkv."
        ),
    ] = None,
    clip: Annotated[
        bool, typer.Option("--clip", help="Cut a picture's values to 0 to 1, however far out.")
    ] = False,
    codec: Annotated[
        str | None,
        typer.Option(
            help="For clips: h264, hevc, vp9, av1, prores, ffv1, or an encoder such as "
            "h264_nvenc. The default is the clip's own, or else h264."
        ),
    ] = None,
    quality: Annotated[
        int | None,
        typer.Option(
            "--quality",
            "--crf",
            min=0,
            max=63,
            help="The codec's rate factor: lower is better, and 0 loses nothing. The default, "
            "about 10, loses very little. 20 gives about half the size.",
        ),
    ] = None,
    codec_option: Annotated[
        list[str] | None,
        typer.Option(help="NAME=VALUE, for each of FFmpeg's options, such as preset=fast."),
    ] = None,
    drop: Annotated[
        list[int] | None, typer.Option(help="The number of a clip's stream to leave out.")
    ] = None,
    smooth_chroma: Annotated[
        bool,
        typer.Option(
            "--smooth-chroma", help="Interpolate a clip's chroma, which is else repeated."
        ),
    ] = False,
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
    """Run a model on images, clips or arrays."""
    budget = None if memory is None else common.size_in_bytes("--memory", memory)
    precision = common.precision(fast, half)
    if bad := [each for each in codec_option or () if "=" not in each]:
        raise ValueError(f"--codec-option takes NAME=VALUE, got {bad[0]!r}")
    settings = dict(each.split("=", 1) for each in codec_option or ())
    for_clips = ClipOptions(codec, quality, settings, drop or (), smooth_chroma)
    opening = functools.partial(
        feeding.open_model, device=device, precision=precision, memory=budget
    )
    if not is_checkpoint(model):
        session: ModelSession = opening(model)
    elif profile:
        raise ValueError("--profile takes an ONNX model")
    else:
        session = feeding.open_upscaler(model, device, precision, budget)
    feeder = feeding.Feeder(session, feed or [], size, mean, std)
    names = files.read_lines(labels) if labels else None
    if names == []:
        raise files.FileError(f"{str(labels)!r} has no class names")
    arguments = {*inputs}
    entries = [*dict.fromkeys(path for given in inputs for path in _listed(given))]
    paths = [path for path in entries if path in arguments or _is_input(path)]
    also_read = [*feeding.model_files(model), *feeder.files, *([labels] if labels else [])]
    is_single = len(paths) == 1 and not inputs[0].is_dir()
    place = Output(output, paths, also_read, is_single, format, skip_existing)
    if skip_existing and (folder := next(filter(place.is_folder, inputs), None)):
        raise ValueError(
            f"the folder {str(folder)!r} is an input, so --skip-existing would take the results "
            "in it for inputs: give another -o"
        )
    if arrays and place.format:
        raise ValueError(f"--npy writes arrays, and {place.format.name} was asked for too")
    if for_clips != ClipOptions() and not any(map(is_clip, paths)):
        raise ValueError(
            "--codec, --quality, --codec-option, --drop and --smooth-chroma are for clips, and no "
            "input is one"
        )
    for path in sorted({*entries} - {*paths}):
        if not place.is_folder(path):
            common.complain(f"{str(path)!r} is left out: {_why_left_out(path)}")

    arrays |= place.is_file and not place.format
    job = FileJob(
        feeder,
        Framing(model, session, feeder, opening),
        Converter(vkconv.device(device), budget),
        place,
        top,
        names,
        for_clips,
        only_arrays=arrays,
        writes_all=bool(output or arrays),
        clips=clip,
        skips=skip_existing,
        profiles=profile,
    )
    raise typer.Exit(1 if run_files(job, paths) else 0)


def _listed(path: Path) -> list[Path]:
    """What a folder holds. A folder without inputs is listed too, and is reported in its turn."""
    if not path.is_dir():
        return [path]
    # macOS leaves these files beside the user's.
    entries = [p for p in sorted(path.iterdir()) if not p.name.startswith(("._", ".DS_Store"))]
    return entries if any(map(_is_input, entries)) else [*entries, path]


def _is_input(path: Path) -> bool:
    return _why_left_out(path) is None


def _why_left_out(path: Path) -> str | None:
    if path.is_dir():
        return "it is a subfolder"
    if path.name.startswith("."):
        return "it is hidden"
    if path.exists() and not path.is_file():
        return "it is no regular file"
    if not (files.is_array(path) or reading.is_picture(path) or is_clip(path)):
        return "it is not named like an image, a clip or a .npy file"
    return None
