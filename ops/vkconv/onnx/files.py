"""Where a model's bytes come from: its own file, and those of its external data."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import external_data_helper, numpy_helper

from vkconv.core import file_kinds
from vkconv.onnx.errors import NoSuchFile
from vkconv.onnx.external import ExternalData

Source: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto


def content(source: Source) -> bytes | onnx.ModelProto:
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | onnx.ModelProto):
        raise TypeError(f"expected the path or the bytes of a model, got {type(source).__name__}")
    if isinstance(source, onnx.ModelProto):
        return source
    try:
        return Path(source).read_bytes() if isinstance(source, str | os.PathLike) else bytes(source)
    except FileNotFoundError as error:
        raise NoSuchFile(error.errno, error.strerror, error.filename) from None


def parse(source: Source) -> onnx.ModelProto:
    if isinstance(data := content(source), onnx.ModelProto):
        return data
    if (kind := file_kinds.of(data)) is not None:
        raise ValueError(f"it is {kind.name}. {kind.for_a_model}")
    return onnx.load_from_string(data)


def copy(source: Source, target: str) -> None:
    """Write the model to one file, with its external data."""
    whole = (
        onnx.load(source, "protobuf") if isinstance(source, str | os.PathLike) else parse(source)
    )
    onnx.save(whole, target, "protobuf")


@dataclass(frozen=True)
class InitializerSource:
    """Gives the values of a model's tensors, wherever they are kept."""

    external: ExternalData = field(default_factory=ExternalData)
    replacements: Mapping[str, NDArray[np.generic]] = field(default_factory=dict)
    """Initializers that the program gives itself, by name."""

    def array(self, tensor: onnx.TensorProto) -> NDArray[np.generic]:
        if tensor.name in self.replacements:
            return np.array(self.replacements[tensor.name]).reshape(tensor.dims)
        if external_data_helper.uses_external_data(tensor):
            where = external_data_helper.ExternalDataInfo(tensor)
            data = self.external.read(where.location, where.offset or 0, where.length)
            tensor = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
        return numpy_helper.to_array(tensor)
