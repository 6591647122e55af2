"""Where a model's bytes come from: its own file, and those of its external data."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import external_data_helper, numpy_helper

from vkconv.core import file_kinds
from vkconv.onnx.errors import NoSuchFile

Source: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto


def parse(source: Source) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    try:
        data = Path(source).read_bytes() if isinstance(source, str | os.PathLike) else bytes(source)
    except FileNotFoundError as error:
        raise NoSuchFile(error.errno, error.strerror, error.filename) from None
    if (kind := file_kinds.of(data)) is not None:
        raise ValueError(f"it is {kind.name}. {kind.for_a_model}")
    return onnx.load_from_string(data)


@dataclass(frozen=True)
class InitializerSource:
    """Gives the values of a model's tensors, wherever they are kept."""

    path: Path | None = None
    """The model's file. External data lies beside it."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """External data that the program holds in memory, by location."""
    replacements: Mapping[str, NDArray[np.generic]] = field(default_factory=dict)
    """Initializers that the program gives itself, by name."""

    def array(self, tensor: onnx.TensorProto) -> NDArray[np.generic]:
        if tensor.name in self.replacements:
            return np.array(self.replacements[tensor.name]).reshape(tensor.dims)
        if external_data_helper.uses_external_data(tensor):
            data = self._external(tensor)
            tensor = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
        return numpy_helper.to_array(tensor)

    def _external(self, tensor: onnx.TensorProto) -> bytes:
        where = external_data_helper.ExternalDataInfo(tensor)
        start, length = where.offset or 0, where.length
        if where.location in self.files:
            return bytes(memoryview(self.files[where.location])[start:][:length])
        if self.path is None:
            raise ValueError(f"{tensor.name!r} is in external data, so give the model by its path")
        path = _beside(self.path, where.location)
        with path.open("rb") as file:
            file.seek(start)
            return file.read(min(length or -1, path.stat().st_size))


def _beside(model: Path, location: str) -> Path:
    """A model cannot name a file outside its folder. If it is a link itself, as in the Hugging
    Face cache, its data may also be a link into the folder where the model really is.
    """
    written = PureWindowsPath(location)  # It knows both kinds of slashes, and drives.
    found = (model.parent / location).resolve()
    folders = model.parent.resolve(), model.resolve().parent
    if written.anchor or ".." in written.parts or not any(map(found.is_relative_to, folders)):
        raise ValueError(f"its external data {location!r} is outside the model's folder")
    if not found.is_file():
        raise ValueError(f"its external data {location!r} is not in the model's folder")
    return found
