"""The files that `vkconv run` writes its results to."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from vkconv.cli import files
from vkconv.cli.clips import formats
from vkconv.cli.clips.formats import ClipFormat
from vkconv.cli.pictures import reading, writing
from vkconv.cli.pictures.writing import PictureFormat

FileFormat: TypeAlias = PictureFormat | ClipFormat
Destination: TypeAlias = dict[FileFormat | None, Path]
"""A result's file in each format that it may turn out to need. None stands for .npy."""

_PICTURE_FORMATS = "png, jpeg, webp, gif or tiff"
_CLIP_FORMATS = "mp4, mov, mkv or webm"


class Output:
    """Where results go: to a folder, or to the one file that `-o` names.

    A result replaces no other of this run, and no file that the run reads. In a folder that holds
    an input, it replaces nothing: it takes another name, or is refused if the run `resumes`, since
    the names must then stay.
    """

    def __init__(
        self,
        given: str | None,
        inputs: Sequence[Path],
        also_read: Sequence[Path],
        is_single: bool,
        format: str | None,
        resumes: bool,
    ) -> None:
        path, self._claimed = Path(given or "out"), set[str]()
        self.is_file = (
            is_single
            and (files.is_array(path) or reading.is_picture(path) or formats.is_clip(path))
            and not (path.is_dir() or (given or "").endswith(("/", os.sep)))
        )
        self._folder = path.parent if self.is_file else path
        self._name = path if self.is_file else None
        self.format = _format("--format", format) if format else None
        """The format that was asked for."""
        if self.is_file:
            named = None if files.is_array(path) else _format("-o", path.suffix)
            if self.format not in (None, named):
                raise ValueError(f"--format {format} does not agree with -o {given!r}")
            self.format = named
        self._read = files.InputFiles([*inputs, *also_read])
        homes = [each.parent for each in inputs]
        homes += [Path(os.path.realpath(each)).parent for each in inputs]
        self._is_home = self._folder in files.InputFiles(set(homes))
        self._resumes, self._is_single = resumes, is_single
        self._namesakes: dict[str, list[Path]] = defaultdict(list)
        for each in inputs:
            self._namesakes[_folded(each.stem)].append(each)

    def is_folder(self, path: Path) -> bool:
        return self._folder in files.InputFiles([path])

    def format_for(self, source: Path) -> FileFormat | None:
        """The format that was asked for, if it is one for this kind of input."""
        is_clip = formats.is_clip(source)
        if self.format is None or isinstance(self.format, ClipFormat) == is_clip:
            return self.format
        if self._is_single:
            kinds = _CLIP_FORMATS if is_clip else _PICTURE_FORMATS
            raise ValueError(f"its results can go to {kinds}, and not to {self.format.name}")
        return None

    def destinations(self, source: Path, are_pictures: Sequence[bool]) -> list[Destination]:
        """The same call gives the same names again, so that it can be resumed."""
        found: list[Destination] = []
        usual = formats.default_format(source) if formats.is_clip(source) else writing.PNG
        asked = self.format_for(source)
        for index, is_picture in enumerate(are_pictures):
            format = (asked or usual) if is_picture else None
            stem = (self._name or source).stem + (f".{index}" if len(are_pictures) > 1 else "")
            if self._name and format is self.format:
                path = self._folder / f"{stem}{self._name.suffix}"
            elif self._name and not any(are_pictures):
                raise ValueError(
                    f"the result is no picture, so it cannot go to {str(self._name)!r}"
                )
            else:
                path = self._unclaimed(stem, format.suffix if format else ".npy")
            found.append({format: path})
            if format is writing.PNG and not asked:
                found[-1][writing.TIFF] = self._unclaimed(stem, writing.TIFF.suffix)
        return found

    def protect(self, path: Path) -> None:
        self._read.protect(path)

    def finished(self, source: Path, destinations: Sequence[Destination]) -> Path | None:
        """A result of this input, if all of them are there.

        Inputs of one stem are numbered in order, so a new one moves the others' results.
        """
        for first, *_ in map(dict.values, destinations):
            self.protect(first)
        there = [
            [path for path in each.values() if path.is_file() and path not in self._read]
            for each in destinations
        ]
        namesakes = self._namesakes[_folded(source.stem)]
        came = max(map(_arrival, namesakes)) if len(namesakes) > 1 else 0
        fresh = [[path for path in each if path.stat().st_mtime >= came] for each in there]
        if fresh and all(fresh):
            return fresh[0][0]
        if self._is_home and (doubtful := next(filter(None, there), None)):
            raise files.FileError(
                f"{str(doubtful[0])!r} may not be a result of {str(source)!r}, and would be "
                "replaced: give another -o"
            )
        return None

    def _unclaimed(self, stem: str, suffix: str) -> Path:
        path, number = self._folder / f"{stem}{suffix}", 1
        while _folded(path.name) in self._claimed or (
            self._is_home and not self._resumes and os.path.lexists(path)
        ):
            path = self._folder / f"{stem}-{(number := number + 1)}{suffix}"
        self._claimed.add(_folded(path.name))
        return path


def _folded(name: str) -> str:
    """Some file systems are blind to case, and to how an accent is encoded."""
    return unicodedata.normalize("NFD", name).casefold()


def _arrival(path: Path) -> float:
    """Unlike the time of a file's content, this one is not kept when it is copied or moved."""
    return path.stat().st_ctime if path.exists() else 0


def _format(option: str, suffix: str) -> FileFormat:
    known: dict[str, FileFormat] = {**writing.FORMATS, **formats.FORMATS}
    if (name := suffix.lower().lstrip(".")) not in known:
        raise ValueError(
            f"{option}: the formats are {_PICTURE_FORMATS} for pictures, and {_CLIP_FORMATS} for "
            f"clips, and not {name!r}"
        )
    return known[name]
