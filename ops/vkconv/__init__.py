"""Fast, correct convolution on any Vulkan device. docs/api.md lists all that is public."""

from vkconv.context import Device, device, devices
from vkconv.conv.ops import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from vkconv.tensor import Tensor, asarray
from vkconv.tuning import tune
from vkconv.weights import Weights, pack
from vkrt import (
    DeviceInfo,
    DeviceLostError,
    Error,
    NoDeviceError,
    OutOfMemoryError,
    UnsupportedError,
)

__version__ = "0.1.0"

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
    "asarray",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "device",
    "devices",
    "pack",
    "tune",
]
