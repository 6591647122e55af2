"""What `vkconv run` asks of a model, which is an ONNX session or an upscaler of PyTorch's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from vkconv.compiler.flights import Started
from vkconv.compiler.plans import Sharing


class ModelSession(Protocol):
    sharing: Sharing

    def get_inputs(self) -> Sequence[Any]:
        """Each has a `name`, a `shape` and a `type`, as in onnxruntime."""

    def start(self, feed: Mapping[str, Any], /) -> Started[list[Any]]: ...

    def foresee(self, feed: Mapping[str, Any], /) -> list[Any] | None:
        """Arrays with the shapes of the results, or None if only a run can tell them."""

    def explain(self, feed: Mapping[str, Any], /, *, timed: bool) -> str: ...


def is_checkpoint(path: Path) -> bool:
    return path.suffix.lower() in (".pth", ".pt", ".ckpt", ".safetensors")
