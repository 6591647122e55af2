"""The `torch.compile` backend. An entry point registers it, and docs/pytorch.md describes it."""

from vkconv.torch.compiling import backend

__all__ = ["backend"]
