"""A model's external data."""

from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import xxhash


class DataRange(NamedTuple):
    location: str
    start: int
    length: int | None
    digest: str
    """The hash of the bytes that were read there."""


class ExternalData:
    def __init__(self, model: Path | None = None, files: Mapping[str, bytes] = {}) -> None:
        """The data lies beside the model's file, or the program holds it in `files`."""
        self._model, self._files = model, files
        self.ranges: list[DataRange] = []
        """All that has been read."""

    def read(self, location: str, start: int, length: int | None) -> bytes:
        if location in self._files:
            data = bytes(memoryview(self._files[location])[start:][:length])
        else:
            with (path := self._path(location)).open("rb") as file:
                file.seek(start)
                data = file.read(min(length or -1, path.stat().st_size))
        self.ranges.append(DataRange(location, start, length, xxhash.xxh3_128_hexdigest(data)))
        return data

    def still_has(self, earlier: list[DataRange]) -> bool:
        try:
            for location, start, length, _ in earlier:
                self.read(location, start, length)
        except (OSError, ValueError):
            return False
        finally:
            found, self.ranges = self.ranges, []
        return found == earlier

    def _path(self, location: str) -> Path:
        """A model cannot name a file outside its folder. If it is a link itself, as in the Hugging
        Face cache, its data may also be a link into the folder where the model really is.
        """
        if (model := self._model) is None:
            raise ValueError(f"{location!r} is external data, so give the model by its path")
        written = PureWindowsPath(location)  # It knows both kinds of slashes, and drives.
        found = (model.parent / location).resolve()
        folders = model.parent.resolve(), model.resolve().parent
        if written.anchor or ".." in written.parts or not any(map(found.is_relative_to, folders)):
            raise ValueError(f"its external data {location!r} is outside the model's folder")
        if not found.is_file():
            raise ValueError(f"its external data {location!r} is not in the model's folder")
        return found
