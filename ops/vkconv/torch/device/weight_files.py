"""Loading safetensors onto the device. That library has its own list of devices, without ours."""

import importlib
import importlib.util
from typing import Any, Self

import torch

from vkconv.torch.device.patching import is_ours


class _Moving:
    """Stands for an open file or a slice of one, and moves the tensors that it gives."""

    def __init__(self, source: Any, device: torch.device) -> None:
        self._source, self._device = source, device

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def __enter__(self) -> Self:
        self._source.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._source.__exit__(*error)

    def __getitem__(self, index: object) -> torch.Tensor:
        return self._source[index].to(self._device)

    def get_slice(self, name: str) -> "_Moving":
        return _Moving(self._source.get_slice(name), self._device)

    def get_tensor(self, name: str) -> torch.Tensor:
        return self._source.get_tensor(name).to(self._device)

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return {name: x.to(self._device) for name, x in self._source.get_tensors().items()}


def serve_safetensors() -> None:
    if importlib.util.find_spec("safetensors") is None:
        return
    modules: list[Any] = [*map(importlib.import_module, ("safetensors", "safetensors.torch"))]
    original = modules[0].safe_open

    class SafeOpen:
        """A class, since libraries name it in their annotations."""

        def __new__(cls, filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
            if not is_ours(device):
                return original(filename, framework, device, **options)
            return _Moving(original(filename, framework, "cpu", **options), torch.device(device))

    for module in modules:
        module.safe_open = SafeOpen
