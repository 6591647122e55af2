"""The handlers. Importing a module here enters its operators in the registry."""

from vkconv.onnx.operators import arithmetic, constants, layers, movement, norms, windows

__all__ = ["arithmetic", "constants", "layers", "movement", "norms", "windows"]
