"""Letting "cuda" mean the device "vk", for `python -m vkconv.torch`."""
