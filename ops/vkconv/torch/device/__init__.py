"""The device "vk": ops are recorded, and planned as a whole when a value is read."""
