"""`vkconv conv`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

import vkconv
from vkconv.cli import common, files, planes
from vkconv.cli.pictures import reading, writing
from vkconv.cli.pictures.picture import Metadata, Picture, Samples, as_levels
from vkconv.functional.conv import Padding

_OPS = {1: vkconv.conv1d, 2: vkconv.conv2d, 3: vkconv.conv3d}


def conv(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="An image, or a .npy of (N,) C, H, W.")
    ],
    weights: Annotated[Path, typer.Argument(help="A .npy of K, C, R, S; or of a 1D or 3D filter.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .npy, or a .png of the feature maps.")
    ],
    bias: Annotated[Path | None, typer.Option(help="A .npy of K values.")] = None,
    stride: str = "1",
    padding: Annotated[
        str, typer.Option(help="same, valid, full, one number, or one or two for each axis.")
    ] = "0",
    dilation: str = "1",
    groups: int = 1,
    padding_mode: Annotated[
        str, typer.Option(help="zeros, reflect, symmetric, replicate or circular.")
    ] = "zeros",
    activation: str | None = None,
    algorithm: str = "auto",
    fast: common.FastOption = False,
    channels_last: common.LastOption = False,
    device: common.DeviceOption = None,
) -> None:
    """Apply .npy weights to an image or a .npy."""
    _check_output(output)
    files.InputFiles([source, weights, *([bias] if bias else [])]).protect(output)
    w = files.read_array(weights)
    if (rank := w.ndim - 2) not in _OPS or not w.size:
        raise ValueError(f"{str(weights)!r} must hold weights of shape (K, C, R, S), got {w.shape}")
    if rank != 2 and not (files.is_array(source) and files.is_array(output)):
        raise ValueError(f"images need 2D weights (K, C, R, S), but {str(weights)!r} has {w.shape}")
    pictures = []
    x: NDArray[Any] | vkconv.Tensor
    if files.is_array(source):
        x = files.read_array(source)
        x = np.expand_dims(x, -1 if channels_last else 0) if x.ndim == rank else x
    else:
        pictures = [page.load() for page in reading.pages(source)]
        x = _batch(source, pictures, w.shape[1] * groups, device)
        x = vkconv.moveaxis(x, 1, -1) if channels_last else x

    y = _OPS[rank](
        vkconv.asarray(x, device=device),
        w,
        files.read_array(bias) if bias else None,
        common.integers("--stride", stride, 1, rank),
        _padding(padding, rank),
        common.integers("--dilation", dilation, 1, rank),
        groups,
        activation=activation,
        padding_mode=padding_mode,
        channels_last=channels_last,
        algorithm=algorithm,
        precision="fast" if fast else "full",
    ).numpy()
    if files.is_array(output):
        files.write_array(output, y)
    else:
        _write_maps(output, np.moveaxis(y, -1, -3) if channels_last else y, pictures)
    common.say(f"Wrote {str(output)!r}: {y.shape} {y.dtype}")


def _check_output(path: Path) -> None:
    if path.suffix.lower() not in (".npy", ".png"):
        raise ValueError(f"{str(path)!r} must end in .npy, for the values, or .png, for a picture")
    if not path.parent.is_dir():
        raise ValueError(f"{str(path)!r} cannot be written: its folder does not exist")


def _padding(text: str, rank: int) -> Padding:
    if text.strip().isalpha():
        return text.strip().lower()
    sizes = common.integers("--padding", text, 1, rank, 2 * rank)
    return list(zip(sizes[::2], sizes[1::2], strict=True)) if len(sizes) == 2 * rank else sizes


def _batch(
    source: Path, pictures: Sequence[Picture], channels: int, device: str | None
) -> vkconv.Tensor:
    """A file's frames as (N, C, H, W)."""
    if len({each.size for each in pictures}) > 1:
        raise files.FileError(f"{str(source)!r} has pages of several sizes, which make no batch")
    frames = []
    for stored, coding, _ in map(planes.raster, pictures):
        layers = coding.decoded([vkconv.asarray(each, device=device) for each in stored])
        frames.append(planes.floats(planes.with_channels(layers, channels, coding.is_rgb)))
    return vkconv.stack(frames)


def _write_maps(path: Path, maps: NDArray[Any], sources: Sequence[Picture]) -> None:
    """Grey pictures of (N, K, H, W) maps side by side: one in all, or one for each frame."""
    if not maps.size:
        raise files.FileError(f"{str(path)!r} cannot show an empty result of shape {maps.shape}")
    if not np.isfinite(maps).all():
        raise files.FileError(f"{str(path)!r} cannot show NaN or infinite values: use .npy")
    size = maps.shape[-2], maps.shape[-1]
    described = [each.metadata.scaled(each.size, size) for each in sources] or [Metadata()]
    if described[0].milliseconds is None:
        described = described[:1]
    # Each map is stretched to its own range, which is the same in all frames.
    greys = maps.reshape(len(described), -1, *size).astype(np.float64)
    greys -= greys.min(axis=(0, 2, 3), keepdims=True)
    greys /= np.maximum(greys.max(axis=(0, 2, 3), keepdims=True), 1e-300)
    sheets = [
        Picture(_sheet(frame), None, replace(metadata.without_colour_space(), geo={}))
        for frame, metadata in zip(greys, described, strict=True)
    ]
    writing.write(path, writing.PNG, sheets)


def _sheet(greys: NDArray[Any]) -> Samples:
    _, height, width = greys.shape
    columns = math.ceil(math.sqrt(len(greys)))
    cells = np.pad(greys, ((0, -len(greys) % columns), (0, 0), (0, 0)))
    rows = cells.reshape(-1, columns, height, width).swapaxes(1, 2)
    return as_levels(rows.reshape(-1, columns * width, 1), np.uint8)
