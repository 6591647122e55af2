"""Fast, correct convolution on any Vulkan device. docs/api.md lists all that is public."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

__version__ = "0.2.0"

if _TYPE_CHECKING:
    from vkconv.api import *  # noqa: F403
else:
    from vkconv.core.context import Device, device, devices  # noqa: F401

    def __getattr__(name: str) -> _Any:
        """The ops are imported on first use, since a session with a stored plan needs none."""
        if name == "onnx":
            return _import_module("vkconv.onnx")
        if name == "__all__" or not name.startswith("_"):
            api = _import_module("vkconv.api")
            for each in ("__all__", *api.__all__):
                globals().setdefault(each, getattr(api, each))  # A program may have set its own.
        if name not in globals():
            raise AttributeError(f"module 'vkconv' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})
