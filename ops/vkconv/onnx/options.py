"""What scripts for onnxruntime commonly set up. A session accepts these, and needs none of them."""

import enum
import types


class SessionOptions(types.SimpleNamespace):
    """Takes any attribute."""


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


def get_available_providers() -> list[str]:
    return ["VulkanExecutionProvider"]
