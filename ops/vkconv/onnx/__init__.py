"""ONNX models on Vulkan, under onnxruntime's names: `import vkconv.onnx as ort`."""

from importlib.util import find_spec as _find_spec

if _find_spec("onnx") is None:
    raise ImportError("vkconv.onnx needs the onnx package. Run: pip install onnx")

from vkconv.onnx import backend, runtime
from vkconv.onnx.binding import IOBinding
from vkconv.onnx.errors import (
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    NotImplemented,
)
from vkconv.onnx.model import ModelMetadata, NodeArg
from vkconv.onnx.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
)
from vkconv.onnx.patch import patch_onnxruntime
from vkconv.onnx.runtime import *  # noqa: F403 (its `__all__` lists them)
from vkconv.onnx.session import InferenceSession
from vkconv.onnx.values import OrtDevice, OrtValue

__version__ = runtime.VERSION

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "OrtDevice",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "backend",
    "get_available_providers",
    "patch_onnxruntime",
]
__all__ += runtime.__all__
