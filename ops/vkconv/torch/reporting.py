"""What has run where, under `torch.compile` and on the device."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from vkconv.core.context import Device

_devices: dict[int, Device] = {}
_on_cpu: Counter[str] = Counter()


@dataclass(frozen=True)
class TorchReport:
    """As text it is one line."""

    devices: tuple[str, ...]
    """The names of those that were used."""
    on_cpu: Mapping[str, int]
    """The ops that PyTorch had to run, each with the number of its calls or compiled graphs."""

    def __str__(self) -> str:
        if not self.devices:
            return "vkconv: no device was used"
        ops = ", ".join(f"{op} ({count})" for op, count in self.on_cpu.items())
        return f"vkconv: ran on {' and '.join(self.devices)}; on the CPU: {ops or 'nothing'}"


def report() -> TorchReport:
    """The devices that PyTorch has used so far, and the ops that ran on the CPU instead."""
    names = tuple(device.info.name for device in _devices.values())
    return TorchReport(names, dict(_on_cpu.most_common()))


def note_device(device: Device) -> None:
    _devices[device.info.index] = device


def ran_on_cpu(op: str) -> None:
    """For one call on the device. The first warns."""
    _on_cpu[op] += 1
    if _on_cpu[op] == 1:
        message = f"vkconv lacks {op}, so PyTorch runs it on the CPU"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def compiled_for_cpu(ops: Iterable[str]) -> None:
    _on_cpu.update(ops)
