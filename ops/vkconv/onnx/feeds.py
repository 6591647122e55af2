"""What a run takes from its caller, and what it hands back."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from vkconv.compiler.stages import map_tensors
from vkconv.core.context import Device
from vkconv.core.operands import is_tensor, lent
from vkconv.core.tensor import Tensor
from vkconv.onnx.errors import InvalidArgument
from vkconv.onnx.model import NodeArg, OnnxValue, tensors_in
from vkconv.onnx.values import OrtValue, dtype_of, on_device


def checked(arg: NodeArg, value: object, device: Device) -> OnnxValue:
    """An input, held to what the model declares. It borrows the caller's memory."""
    value = value.content if isinstance(value, OrtValue) else value
    if value is None and arg.type.startswith("optional("):
        return None
    if "seq(" not in arg.type:
        return _tensor(arg, value, device)
    if not isinstance(value, list | tuple):
        raise InvalidArgument(f"run: the input {arg.name!r} must be a list of arrays")
    return [_tensor(arg, item, device) for item in value]


def owned(results: list[OnnxValue], inputs: Iterable[OnnxValue]) -> list[OnnxValue]:
    """Results that share memory with no constant, input or other result.

    What a stage has made is handed over as it is, since a tiled result may be huge.
    """
    taken = {x.storage for value in inputs for x in tensors_in(value)}

    def own(x: Tensor) -> Tensor:
        storage = x.storage
        is_made_by_stage = storage.device is not None and storage.snapshot is None
        if is_made_by_stage and x.is_whole and storage not in taken:
            taken.add(storage)
            return x
        return Tensor.on_host(x.numpy()) if storage.buffer is None else x.copy()

    return [map_tensors(own, result) for result in results]


def _tensor(arg: NodeArg, value: Any, device: Device) -> Tensor:
    wanted = dtype_of(arg.element)
    is_on_a_device = is_tensor(value) and value.storage.host is None
    if not is_on_a_device:
        value = value.host if is_tensor(value) else value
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
    return on_device(value, device) if is_on_a_device else lent(value, wanted)
