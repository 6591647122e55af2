"""onnxruntime's functions and small classes that no session needs."""

import enum
from dataclasses import dataclass

import numpy as np

import vkconv
from vkconv.onnx.options import get_available_providers, ignored

__all__ = [
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "preload_dlls",
    "print_debug_info",
    "register_execution_provider_library",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_execution_provider_library",
]

VERSION = "1.32.0"
"""The release of onnxruntime whose interface this is."""

_seeds: list["np.random.SeedSequence"] = []


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    """It takes onnxruntime's arguments, and keeps none."""

    def __init__(self, *settings: object) -> None:
        pass


def set_seed(seed: int) -> None:
    """For the nodes that have no seed of their own, in the sessions that are made from now on."""
    _seeds[:] = [np.random.SeedSequence(seed % 2**64)]


def next_seed() -> "np.random.SeedSequence":
    return _seeds[0].spawn(1)[0] if _seeds else np.random.SeedSequence()


def get_device() -> str:
    """Programs take "GPU" to mean CUDA, and then ask for its memory or its provider."""
    return "CPU"


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"vkconv {vkconv.__version__}, with the interface of onnxruntime {VERSION}"


def get_ep_devices() -> list[object]:
    """There are no plugins. `vkconv.devices` lists the Vulkan devices."""
    return []


def has_collective_ops() -> bool:
    return False


def print_debug_info() -> None:
    print(get_build_info(), *(device.name for device in vkconv.devices()), sep="\n")


get_all_providers = get_available_providers
create_and_register_allocator = ignored("create_and_register_allocator")
create_and_register_allocator_v2 = ignored("create_and_register_allocator_v2")
disable_telemetry_events = ignored("disable_telemetry_events")
enable_telemetry_events = ignored("enable_telemetry_events")
preload_dlls = ignored("preload_dlls")
register_execution_provider_library = ignored("register_execution_provider_library")
set_default_logger_severity = ignored("set_default_logger_severity")
set_default_logger_verbosity = ignored("set_default_logger_verbosity")
set_global_thread_pool_sizes = ignored("set_global_thread_pool_sizes")
unregister_execution_provider_library = ignored("unregister_execution_provider_library")
