"""ONNX models on Vulkan, under onnxruntime's names: `import vkconv.onnx as ort`."""

try:
    import onnx as _onnx  # noqa: F401
except ImportError:
    raise ImportError("vkconv.onnx needs the onnx package. Run: pip install onnx") from None

from vkconv.onnx import backend
from vkconv.onnx.options import GraphOptimizationLevel, SessionOptions, get_available_providers
from vkconv.onnx.session import InferenceSession

__all__ = [
    "GraphOptimizationLevel",
    "InferenceSession",
    "SessionOptions",
    "backend",
    "get_available_providers",
]
