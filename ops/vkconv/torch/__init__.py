"""PyTorch on Vulkan: the device "vk", and the `torch.compile` backend. See docs/pytorch.md."""

from typing import Any

import torch  # noqa: F401 (in a child of the runner this imports our modules, so it comes first)

from vkconv.torch.device.enabling import enable
from vkconv.torch.reporting import report

__all__ = ["backend", "enable", "report"]


def backend(*args: Any, **kwargs: Any) -> object:
    """What `backend="vkconv"` names. It imports PyTorch's compiler, which takes seconds."""
    from vkconv.torch import compiling

    return compiling.backend(*args, **kwargs)
