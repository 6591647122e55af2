"""What `vkconv run` does with a model's results."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkconv.cli import files


def top_classes(result: NDArray[Any], count: int, names: list[str] | None) -> Iterator[str]:
    """A line for each item of the batch, if the result can be scores for these classes."""
    rows = np.atleast_2d(result).astype(np.float64)
    if not rows.size or rows[0].size != rows.shape[1] or rows.shape[1] < 2:
        return
    if names is not None and len(names) != rows.shape[1]:
        return
    for shares in rows.reshape(len(rows), -1):
        if shares.min() < 0 or shares.max() > 1:  # They are logits.
            shares = np.exp(shares - np.logaddexp.reduce(shares))
        best = np.argsort(-shares, kind="stable")[:count]
        yield "; ".join(f"{names[i] if names else f'class {i}'} {shares[i]:.1%}" for i in best)


class Writer:
    """It replaces no other result of this run, and nothing in a folder that holds an input."""

    def __init__(self, folder: Path, inputs: Sequence[Path]) -> None:
        self._folder, self._written = folder, set[Path]()
        homes = {os.path.realpath(path.parent) for path in inputs}
        homes |= {str(Path(os.path.realpath(path)).parent) for path in inputs}
        self._replaces = os.path.realpath(folder) not in homes

    def write(self, stem: str, result: NDArray[Any], picture: NDArray[Any] | None) -> Path:
        suffix = ".npy" if picture is None else ".png"
        path, number = self._folder / f"{stem}{suffix}", 1
        while self._is_taken(path):
            path = self._folder / f"{stem}-{(number := number + 1)}{suffix}"
        self._written.add(Path(str(path).casefold()))  # Some file systems are blind to case.
        files.make_folder(self._folder)
        if picture is None:
            files.write_array(path, result)
        else:
            files.write_image(path, picture)
        return path

    def _is_taken(self, path: Path) -> bool:
        written = Path(str(path).casefold()) in self._written
        return written or (not self._replaces and os.path.lexists(path))
