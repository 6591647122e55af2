"""`vkconv conv`."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

import vkconv
from vkconv.cli import common, files, pictures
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
        str, typer.Option(help="same, valid, or one number, or one or two for each axis.")
    ] = "0",
    dilation: str = "1",
    groups: int = 1,
    padding_mode: str = "zeros",
    activation: str | None = None,
    algorithm: str = "auto",
    fast: common.FastOption = False,
    channels_last: common.LastOption = False,
    device: common.DeviceOption = None,
) -> None:
    """Apply .npy weights to an image or a .npy."""
    files.check_output(output)
    w = files.read_array(weights)
    if (rank := w.ndim - 2) not in _OPS or not w.size:
        raise ValueError(f"{str(weights)!r} must hold weights of shape (K, C, R, S), got {w.shape}")
    if rank != 2 and not (files.is_array(source) and files.is_array(output)):
        raise ValueError(f"images need 2D weights (K, C, R, S), but {str(weights)!r} has {w.shape}")
    if files.is_array(source):
        x = files.read_array(source)
        x = np.expand_dims(x, -1 if channels_last else 0) if x.ndim == rank else x
    else:
        picture = pictures.Picture(source)
        x = picture.read(w.shape[1] * groups, picture.size)[0][None]
        x = x if channels_last else np.moveaxis(x, -1, 1)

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
        _write_maps(output, np.moveaxis(y, -1, -3) if channels_last else y)
    typer.echo(f"Wrote {str(output)!r}: {y.shape} {y.dtype}")


def _padding(text: str, rank: int) -> Padding:
    if text.strip().isalpha():
        return text.strip().lower()
    sizes = common.integers("--padding", text, 1, rank, 2 * rank)
    return list(zip(sizes[::2], sizes[1::2], strict=True)) if len(sizes) == 2 * rank else sizes


def _write_maps(path: Path, maps: NDArray[Any]) -> None:
    """A grey picture of (..., H, W) maps side by side, each stretched to its own range."""
    if not maps.size:
        raise files.FileError(f"{str(path)!r} cannot show an empty result of shape {maps.shape}")
    height, width = maps.shape[-2:]
    planes = np.nan_to_num(maps.reshape(-1, height, width)).astype(np.float64)
    planes -= planes.min(axis=(1, 2), keepdims=True)
    planes /= np.maximum(planes.max(axis=(1, 2), keepdims=True), 1e-300)
    columns = math.ceil(math.sqrt(len(planes)))
    cells = np.pad(planes, ((0, -len(planes) % columns), (0, 0), (0, 0)))
    sheet = cells.reshape(-1, columns, height, width).swapaxes(1, 2).reshape(-1, columns * width)
    pictures.write(path, sheet[..., None])
