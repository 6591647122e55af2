"""Fast, correct convolution on any Vulkan device. docs/api.md lists all that is public."""

import sys as _sys
from importlib import import_module as _import_module
from typing import Any as _Any

from vkconv.core.context import Device, device, devices
from vkconv.core.loading import load_weights
from vkconv.core.tensor import Tensor
from vkconv.core.weights import Weights, pack
from vkconv.functional import grad
from vkconv.functional import operators as _operators  # noqa: F401 (it gives tensors their operators)
from vkconv.functional.compiling import compile
from vkconv.functional.conv import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from vkconv.functional.creation import asarray, from_dlpack
from vkconv.functional.elementwise import (
    clip,
    equal,
    exp,
    gelu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    log,
    maximum,
    minimum,
    prelu,
    relu,
    relu6,
    sigmoid,
    silu,
    sqrt,
    tanh,
    where,
)
from vkconv.functional.matmul import linear, linear_experts, matmul
from vkconv.functional.pools import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from vkconv.functional.rearrange import pixel_shuffle
from vkconv.functional.reduce import (
    argmax,
    batch_norm,
    group_norm,
    layer_norm,
    max,
    mean,
    rms_norm,
    softmax,
    sum,
)
from vkconv.functional.resample import interpolate, pad
from vkconv.functional.shape import concat, split, stack, transpose
from vkconv.measure.tuning import tune
from vkrt import (
    DeviceInfo,
    DeviceLostError,
    Error,
    NoDeviceError,
    OutOfMemoryError,
    UnsupportedError,
)

__version__ = "0.1.0"

_sys.modules["vkconv.grad"] = grad  # As with `os.path`, it can be imported by that name.

__all__ = [
    "Device",
    "DeviceInfo",
    "DeviceLostError",
    "Error",
    "NoDeviceError",
    "OutOfMemoryError",
    "Tensor",
    "UnsupportedError",
    "Weights",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "argmax",
    "asarray",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "clip",
    "compile",
    "concat",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "device",
    "devices",
    "equal",
    "exp",
    "from_dlpack",
    "gelu",
    "grad",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "linear_experts",
    "load_weights",
    "log",
    "matmul",
    "max",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "maximum",
    "mean",
    "minimum",
    "pack",
    "pad",
    "pixel_shuffle",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "split",
    "sqrt",
    "stack",
    "sum",
    "tanh",
    "transpose",
    "tune",
    "where",
]


def __getattr__(name: str) -> _Any:
    if name == "onnx":  # It is an extra, and slow to import.
        return _import_module("vkconv.onnx")
    raise AttributeError(f"module 'vkconv' has no attribute {name!r}")
