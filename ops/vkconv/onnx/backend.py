"""The interface of `onnx.backend.base`, for ONNX's own tests. Its "CPU" is the default device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from vkconv.onnx.session import InferenceSession
from vkrt import UnsupportedError

if TYPE_CHECKING:  # A program that never comes here need not wait for the import.
    import onnx


class _SessionRep:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: object, **kwargs: object) -> tuple[Any, ...]:
        """`inputs` is a dict, a list in the model's order, or the only input itself."""
        from onnx.backend import base

        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(zip((i.name for i in self._session.get_inputs()), listed, strict=True))
        names = [output.name for output in self._session.get_outputs()]
        return base.namedtupledict("Outputs", names)(*self._session.run(None, inputs))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] in ("CPU", "VULKAN")


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: object) -> bool:
    from vkconv.onnx import files, reading, support  # They bring all the handlers.

    try:
        support.check(reading.read(model, files.InitializerSource()))
    except UnsupportedError:
        return False
    return supports_device(device)


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: object) -> _SessionRep:
    if not supports_device(device):
        raise ValueError(f'device must be "CPU" or "VULKAN", perhaps with ":index"; got {device!r}')
    return _SessionRep(InferenceSession(model, device=device.partition(":")[2] or None))


def run_model(
    model: onnx.ModelProto, inputs: object, device: str = "CPU", **kwargs: object
) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[ArrayLike],
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **kwargs: object,
) -> tuple[Any, ...]:
    from onnx import defs, helper

    arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    given = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in arrays.items()
    ]
    made = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid("", opset_version or defs.onnx_opset_version())
    graph = helper.make_graph([node], node.op_type, given, made)
    return run_model(helper.make_model(graph, opset_imports=[opset]), arrays, device)
