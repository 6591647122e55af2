"""What PyTorch has had to run on the CPU, under `torch.compile` and on the device."""

import warnings
from collections import Counter

_on_cpu: Counter[str] = Counter()


def ran_on_cpu(op: str) -> None:
    """For one call on the device. The first warns."""
    _on_cpu[op] += 1
    if _on_cpu[op] == 1:
        message = f"vkconv lacks {op}, so PyTorch runs it on the CPU"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def on_cpu() -> dict[str, int]:
    return dict(_on_cpu)
