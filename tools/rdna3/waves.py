"""The state of some workgroups' waves, which run side by side as the rows of NumPy arrays."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from tools.rdna3 import floats
from tools.rdna3.decode import EXEC, NULL
from tools.rdna3.floats import Array
from tools.rdna3.kernel import MachineKernel
from tools.rdna3.spaces import POISON, GlobalMemory, ScratchMemory, SharedMemory
from tools.rdna3.traffic import Traffic

Action: TypeAlias = Callable[["Waves"], None]
"""What an instruction does to the waves that are running."""


class Waves:
    """A vector register is an array of [wave, lane], and a scalar register one of [wave, 1].

    Every instruction is computed for all the waves. Its result is kept only in those that are
    `running`, and a vector result only in the lanes that are `enabled`.
    """

    def __init__(
        self,
        kernel: MachineKernel,
        workgroups: int,
        memory: GlobalMemory,
        traffic: Traffic | None,
        inexact_seed: int | None,
    ) -> None:
        self.count = count = workgroups * kernel.waves
        self.width = kernel.wave_size
        self.lane = np.arange(self.width)
        self.v = np.full((kernel.vector_registers, count, self.width), POISON, np.uint32)
        self.s = np.full((128, count, 1), POISON, np.uint32)
        self.scc = np.zeros((count, 1), bool)
        self.memory = memory
        self.shared = SharedMemory(workgroups, kernel.waves, self.width, kernel.shared_bytes)
        self.scratch = ScratchMemory(count * self.width, kernel.scratch_bytes // self.width)
        self.traffic = traffic
        self.inexact_seed = inexact_seed

        self.mode_bits = np.full((count, 1), kernel.float_mode)
        self._mode_bits_in_use = -1
        self.running = np.ones((count, 1), bool)
        self._where_running: Array | Literal[True] = True
        self.select(self.running)

    def select(self, running: Array) -> None:
        """Choose the waves that run the next instructions."""
        self.running = running
        self._where_running = True if running.all() else running
        self.enable(self.mask(EXEC) & running)
        self.follow_mode()

    def enable(self, lanes: Array) -> None:
        self.enabled = lanes
        self.where_enabled: Array | Literal[True] = True if lanes.all() else lanes
        self._enabled_places: Array | None = None

    def follow_mode(self) -> None:
        """The compiler gives each instruction one mode, so the running waves agree on it."""
        bits = int(self.mode_bits[self.running.argmax(), 0])
        if bits != self._mode_bits_in_use:
            self._mode_bits_in_use, self.mode = bits, floats.Mode.of(bits)
            floats.set_mode(self.mode)

    @property
    def places(self) -> Array | slice:
        """The index of the enabled lanes in a flattened vector register."""
        if self.where_enabled is True:
            return slice(None)
        if self._enabled_places is None:
            self._enabled_places = np.flatnonzero(self.enabled)
        return self._enabled_places

    def spread(self, values: Array) -> Array:
        """A value for each lane, from one that may be the same in a wave or in all."""
        shape = self.enabled.shape
        return values if values.shape == shape else np.broadcast_to(values, shape)

    def set_scalars(self, first: int, words: Array) -> None:
        """Write an array of [wave, word] to consecutive scalar registers."""
        if first == NULL:
            return
        end = first + words.shape[1]
        np.copyto(self.s[first:end], words.T[:, :, None], where=self._where_running)
        if end > EXEC:
            self.enable(self.mask(EXEC) & self.running)

    def set_scc(self, values: Array) -> None:
        np.copyto(self.scc, values, where=self._where_running)

    def mask(self, first: int) -> Array:
        """Scalar registers as a boolean for each lane."""
        words = np.ascontiguousarray(self.s[first : first + self.width // 32, :, 0].T)
        return np.unpackbits(words.view(np.uint8), 1, bitorder="little").view(bool)

    def set_mask(self, first: int, bits: Array) -> None:
        """A lane that is not enabled gives 0."""
        packed = np.packbits(bits & self.enabled, 1, bitorder="little")
        self.set_scalars(first, np.ascontiguousarray(packed).view(np.uint32))
