"""Holding a run's inputs and outputs to what the model declares."""

from typing import Any

import numpy as np

from vkconv.core.context import Device
from vkconv.core.operands import lent
from vkconv.core.tensor import Tensor
from vkconv.onnx.errors import InvalidArgument
from vkconv.onnx.model import NodeArg
from vkconv.onnx.values import OrtValue, dtype_of, moved


def checked(arg: NodeArg, value: Any, device: Device) -> Any:
    value = value.content if isinstance(value, OrtValue) else value
    if value is None and arg.type.startswith("optional("):
        return None
    if "seq(" not in arg.type:
        return _tensor(arg, value, device)
    if not isinstance(value, list | tuple):
        raise InvalidArgument(f"run: the input {arg.name!r} must be a list of arrays")
    return [_tensor(arg, item, device) for item in value]


def owned(value: Any) -> Any:
    """A result that the caller may change: an array, or a tensor that a stage has made."""
    if isinstance(value, list):
        return [*map(owned, value)]
    is_made = value is None or (value.storage.device is not None and value.storage.snapshot is None)
    return value if is_made else value.numpy()


def delivered(values: list[Any], taken: set[int]) -> list[Any]:
    """As arrays. One that a tiled stage has left on the host may be huge, and is handed over."""
    found: list[Any] = []
    for value in values:
        if isinstance(value, list):
            found.append(delivered(value, taken))
        elif not isinstance(value, Tensor):
            found.append(value)
        elif value.is_whole and value.storage.array is not None and id(value.storage) not in taken:
            taken.add(id(value.storage))
            found.append(value.host)
        else:
            found.append(value.numpy())
    return found


def _tensor(arg: NodeArg, value: Any, device: Device) -> Any:
    wanted = dtype_of(arg.element)
    if isinstance(value, Tensor) and (array := value.host) is not None:
        value = array
    elif not isinstance(value, Tensor):
        value = np.asarray(value, wanted if isinstance(value, list) else None)
    if value.dtype.newbyteorder("=") != wanted:
        raise InvalidArgument(
            f"run: the input {arg.name!r} must be {wanted}, got {value.dtype}. "
            f"Use .astype(np.{wanted})"
        )
    sizes = zip(arg.shape, value.shape, strict=False)
    fits = value.ndim == len(arg.shape) and all(n == own for n, own in sizes if isinstance(n, int))
    # onnxruntime cannot tell a scalar from an input without a shape, and programs rely on that.
    if arg.shape and not fits:
        raise InvalidArgument(
            f"run: the input {arg.name!r} must have shape {arg.shape}, got {[*value.shape]}"
        )
    return moved(value, device) if isinstance(value, Tensor) else lent(value, wanted)
