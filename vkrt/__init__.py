"""The Vulkan compute runtime under vkconv. It knows no op, and it is not public API."""

from vkrt.commands import Recording
from vkrt.device import Runtime, Stats
from vkrt.dispatch import Dispatch, Span, Transfer, Words
from vkrt.errors import (
    DeviceLostError,
    Error,
    NoDeviceError,
    OutOfMemoryError,
    PipelineError,
    UnsupportedError,
)
from vkrt.info import DeviceInfo
from vkrt.instance import Instance
from vkrt.memory import Buffer
from vkrt.pipelines import PreparedDispatch, Runnable
from vkrt.transfers import Download

__all__ = [
    "Buffer",
    "DeviceInfo",
    "DeviceLostError",
    "Dispatch",
    "Download",
    "Error",
    "Instance",
    "NoDeviceError",
    "OutOfMemoryError",
    "PipelineError",
    "PreparedDispatch",
    "Recording",
    "Runnable",
    "Runtime",
    "Span",
    "Stats",
    "Transfer",
    "UnsupportedError",
    "Words",
]
