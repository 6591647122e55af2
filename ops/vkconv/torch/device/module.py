"""`torch.vk`, which PyTorch asks about the device as it asks `torch.cuda`."""

import torch

from vkconv.torch.device.state import State


class DeviceModule:
    def __init__(self, state: State) -> None:
        self._state = state

    def flush(self) -> None:
        """Start the work that has been recorded, without waiting for it."""
        with self._state.lock:
            self._state.flush()

    def synchronize(self, device: object = None) -> None:
        self.flush()
        self._state.device.synchronize()

    def is_available(self) -> bool:
        return True

    def is_initialized(self) -> bool:
        return True

    def current_device(self) -> int:
        return 0

    def device_count(self) -> int:
        return 1

    def manual_seed(self, seed: int) -> None:
        self._state.generator.manual_seed(seed)

    manual_seed_all = manual_seed

    def get_rng_state(self, device: object = None) -> torch.Tensor:
        return self._state.generator.get_state()

    def set_rng_state(self, new_state: torch.Tensor, device: object = None) -> None:
        self._state.generator.set_state(new_state)
