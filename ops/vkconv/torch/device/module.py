"""`torch.vk`, which programs ask about the device as they ask `torch.cuda`.

A process has one device, so an argument that names it is mostly ignored.
"""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

import vkrt
from vkconv.torch.device import patching
from vkconv.torch.device.cells import NAME
from vkconv.torch.device.state import State
from vkconv.torch.device.streams import DeviceEvent, DeviceStream
from vkconv.torch.types import DTYPES

_Generator: Any = torch.Generator


class DeviceGenerator(_Generator):  # type: ignore[misc]
    """A generator of the CPU, which draws the keys of the device's random streams."""

    @property
    def device(self) -> torch.device:
        return torch.device(NAME, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceGenerator, (), super().__reduce__()[2]


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int
    multi_processor_count: int
    warp_size: int
    is_integrated: bool
    major: int = 7
    minor: int = 5
    """Programs infer features from these. CUDA's 7.5 has fast float16, and no fast bfloat16."""


class DeviceModule:
    Stream, Event = DeviceStream, DeviceEvent

    def __init__(self, state: State) -> None:
        self._state, self._card = state, state.card
        self._is_available: bool | None = None
        self._most_reserved = 0
        self.default_generators = (state.generator,)

    def init(self) -> None:
        self._card.open()

    def is_initialized(self) -> bool:
        return self._card.device is not None

    def is_available(self) -> bool:
        if self._is_available is None:
            try:
                self._card.info(0)
                self._is_available = True
            except vkrt.NoDeviceError:
                self._is_available = False
        return self._is_available

    def device_count(self) -> int:
        return self._card.count

    def current_device(self) -> int:
        return 0

    def set_device(self, device: Any) -> None:
        self._card.select(_index(device))

    def device(self, device: Any) -> contextlib.AbstractContextManager[None]:
        self.set_device(device)
        return contextlib.nullcontext()

    def device_of(self, tensor: object) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def get_device_properties(self, device: Any = None) -> DeviceProperties:
        info = self._card.info(_index(device) or self._card.rank)
        is_integrated = info.kind != "discrete"
        return DeviceProperties(
            info.name, info.memory, info.cores or 1, info.subgroup_size, is_integrated
        )

    def get_device_name(self, device: Any = None) -> str:
        return self.get_device_properties(device).name

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return DeviceProperties.major, DeviceProperties.minor

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16]

    def is_bf16_supported(self, including_emulation: bool = True) -> bool:
        """The device keeps bfloat16 as float32."""
        return including_emulation

    # Work and streams.

    def flush(self) -> None:
        """Start the work that has been recorded, without waiting for it."""
        with self._state.lock:
            self._state.flush()

    def synchronize(self, device: object = None) -> None:
        self.flush()
        if self._card.device is not None:
            self._card.device.synchronize()

    def current_stream(self, device: object = None) -> DeviceStream:
        return DeviceStream()

    default_stream = current_stream

    def set_stream(self, stream: object) -> None:
        pass

    def stream(self, stream: object) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def is_current_stream_capturing(self) -> bool:
        return False

    # Seeds.

    def manual_seed(self, seed: int) -> None:
        self._state.generator.manual_seed(int(seed))

    def seed(self) -> None:
        self._state.generator.seed()

    manual_seed_all, seed_all = manual_seed, seed

    def initial_seed(self) -> int:
        return int(self._state.generator.initial_seed())

    def get_rng_state(self, device: object = None) -> torch.Tensor:
        return self._state.generator.get_state()

    def set_rng_state(self, new_state: torch.Tensor, device: object = None) -> None:
        self._state.generator.set_state(new_state.cpu())

    def get_rng_state_all(self) -> list[torch.Tensor]:
        return [self.get_rng_state() for _ in range(self.device_count())]

    def set_rng_state_all(self, new_states: Iterable[torch.Tensor]) -> None:
        self.set_rng_state(next(iter(new_states)))

    # Memory.

    def memory_stats(self, device: object = None) -> dict[str, int]:
        """Recorded work takes no memory, so it is started first."""
        self.flush()
        used = peak = reserved = 0
        if (opened := self._card.device) is not None:
            stats, reserved = opened.stats(), opened.runtime.reserved_memory()
            used, peak = stats.bytes_in_use, stats.peak_bytes
        self._most_reserved = max(self._most_reserved, reserved, peak)
        return {
            "active_bytes.all.current": used,
            "active_bytes.all.peak": peak,
            "allocated_bytes.all.current": used,
            "allocated_bytes.all.peak": peak,
            "reserved_bytes.all.current": reserved,
            "reserved_bytes.all.peak": self._most_reserved,
        }

    def memory_allocated(self, device: object = None) -> int:
        return self.memory_stats()["allocated_bytes.all.current"]

    def max_memory_allocated(self, device: object = None) -> int:
        return self.memory_stats()["allocated_bytes.all.peak"]

    def memory_reserved(self, device: object = None) -> int:
        return self.memory_stats()["reserved_bytes.all.current"]

    def max_memory_reserved(self, device: object = None) -> int:
        return self.memory_stats()["reserved_bytes.all.peak"]

    def memory_summary(self, device: object = None, abbreviated: bool = False) -> str:
        return "\n".join(f"{name:28}{n:>16,}" for name, n in self.memory_stats().items())

    def mem_get_info(self, device: object = None) -> tuple[int, int]:
        """The free bytes, and all."""
        self.flush()
        opened = self._card.open()
        return opened.free_memory(), opened.info.memory

    def reset_peak_memory_stats(self, device: object = None) -> None:
        self.flush()
        self._most_reserved = 0
        if self._card.device is not None:
            self._card.device.reset_peak()

    reset_max_memory_allocated = reset_peak_memory_stats

    def reset_accumulated_memory_stats(self, device: object = None) -> None:
        """None of the figures is a running total."""

    def empty_cache(self) -> None:
        """Plans keep their memory, since some programs call this at every step."""
        self.synchronize()
        self.memory_stats()  # It notes the peak.
        if self._card.device is not None:
            self._card.device.runtime.trim()


def _index(device: Any) -> int | None:
    return device if device is None or isinstance(device, int) else torch.device(device).index


def serve_generic_names(module: DeviceModule) -> None:
    """Those in `torch` and `torch.accelerator` that would ask a backend in C++."""
    patching.add_subclass("Generator", DeviceGenerator, is_the_default=False)
    patching.add_subclass("Stream", DeviceStream, is_the_default=True)
    patching.add_subclass("Event", DeviceEvent, is_the_default=True)
    functions: dict[str, object] = {
        "current_stream": module.current_stream,
        "empty_cache": module.empty_cache,
        "empty_host_cache": lambda: None,
        "get_device_capability": lambda device=None: {"supported_dtypes": set(DTYPES)},
        "get_memory_info": module.mem_get_info,
        "memory_stats": module.memory_stats,
        "reset_accumulated_memory_stats": module.reset_accumulated_memory_stats,
        "reset_peak_memory_stats": module.reset_peak_memory_stats,
        "set_device_index": module.set_device,
        "synchronize": module.synchronize,
    }
    for owner in (torch.accelerator, torch.accelerator.memory):
        for name in functions.keys() & vars(owner).keys():
            setattr(owner, name, functions[name])
