"""Reading and writing the commands' files. Nothing is unpickled, and nothing is half written."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from vkrt.files import replacing

_EXTRA = 'pip install "pyvips[binary]" pillow tifffile imagecodecs netpbmfile pypng'


class FileError(ValueError):
    """A file cannot be used. The message names it and the cause."""


@contextlib.contextmanager
def blaming(path: Path, problem: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise FileError(f"{str(path)!r}: images need an extra. Run: {_EXTRA}") from None
    except FileError:
        raise
    except Exception as error:  # Decoders raise all kinds of errors on damaged files.
        cause = getattr(error, "strerror", None) or error
        raise FileError(f"{str(path)!r} {problem}: {cause}") from None


def is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def read_array(path: Path) -> NDArray[Any]:
    """Mapping the file refuses pickles, and a header that claims more than the file holds."""
    with blaming(path, "cannot be read as a .npy file of real numbers"):
        array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
        if array.dtype.kind not in "biuf":
            raise TypeError(f"it holds {array.dtype}")
        return array


def read_lines(path: Path) -> list[str]:
    with blaming(path, "cannot be read as Unicode text"):
        encoding = json.detect_encoding(path.read_bytes())  # UTF-8, -16 or -32, marked or not.
        text = path.read_text(encoding).rstrip()
    return [line.strip() for line in text.split("\n")] if text else []


class InputFiles:
    """The files that a command reads. It knows each under any name: by a link, or in other case."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._identities = {_identity(path) for path in paths}

    def __contains__(self, path: Path) -> bool:
        return _identity(path) in self._identities

    def protect(self, output: Path) -> None:
        if output in self:
            raise FileError(f"{str(output)!r} is an input, and would be replaced: give another -o")


def _identity(path: Path) -> tuple[int, int] | str:
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    with (
        blaming(path, "cannot be written"),
        replacing(path) as scratch,
        scratch.open("wb") as file,
    ):
        yield file


def write_array(path: Path, array: NDArray[Any]) -> None:
    with writing(path) as file:
        np.save(file, array, allow_pickle=False)


def make_folder(path: Path) -> None:
    with blaming(path, "cannot be made a folder"):
        path.mkdir(parents=True, exist_ok=True)
