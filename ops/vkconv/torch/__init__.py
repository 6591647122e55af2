"""PyTorch on Vulkan: the device "vk", and the `torch.compile` backend. See docs/pytorch.md."""

from vkconv.torch.compiling import backend
from vkconv.torch.device.enabling import enable

__all__ = ["backend", "enable"]
