"""What a dispatch's accesses cost in memory lines and in passes of shared memory."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tools.rdna3.floats import Array
from tools.rdna3.spaces import Use

LINE_BYTES = 128
BANKS = 32  # Each bank is four bytes wide.


@dataclass
class Cost:
    actual: int = 0
    least: int = 0

    @property
    def ratio(self) -> float:
        """The actual cost as a multiple of the least. It is 1 where there was no access."""
        return self.actual / self.least if self.least else 1.0


class Traffic:
    """Addresses come as arrays of [wave, lane]. An atomic counts as a store."""

    def __init__(self) -> None:
        self.lines: dict[Use, Cost] = defaultdict(Cost)
        self.passes: dict[Use, Cost] = defaultdict(Cost)
        self._starts: dict[int, set[int]] = defaultdict(set)
        """The addresses of the accesses to global memory, by their size."""

    @property
    def touched_bytes(self) -> int:
        """The distinct bytes of global memory that were loaded or stored."""
        places = [
            np.add.outer([*starts], np.arange(n)).ravel() for n, starts in self._starts.items()
        ]
        return len(np.unique(np.concatenate(places))) if places else 0

    def touch(self, addresses: Array, size: int) -> None:
        self._starts[size].update(np.unique(addresses).tolist())

    def add_global(self, addresses: Array, enabled: Array, size: int, use: Use) -> None:
        """The lines that each wave touches, beside those that its distinct bytes would fill."""
        self.touch(addresses[enabled], size)
        ends = np.concatenate([addresses, addresses + size - 1], 1)
        lines = _distinct(ends // LINE_BYTES, np.tile(enabled, 2))
        distinct_bytes = _distinct(addresses, enabled).sum(1) * size
        cost = self.lines[Use.LOAD if use is Use.LOAD else Use.STORE]
        cost.actual += int(lines.sum())
        cost.least += int((-(-distinct_bytes // LINE_BYTES)).sum())

    def add_shared(self, addresses: Array, enabled: Array, size: int, use: Use) -> None:
        """The banks serve as many neighbouring lanes at a time as ask for 128 bytes.

        Those lanes take as many passes as any one bank has distinct words to give.
        """
        words_each = -(-size // 4)
        together = BANKS // (4 if words_each == 3 else words_each)
        words = (addresses[..., None] // 4 + np.arange(words_each)).reshape(
            -1, together * words_each
        )
        wanted = enabled.repeat(words_each, 1).reshape(words.shape)
        words = np.sort(np.where(wanted, words, -1), 1)
        slots = np.arange(len(words))[:, None] * BANKS + words % BANKS
        per_bank = np.bincount(slots[_firsts(words)], minlength=len(words) * BANKS)
        cost = self.passes[Use.LOAD if use is Use.LOAD else Use.STORE]
        cost.actual += int(per_bank.reshape(-1, BANKS).max(1).sum())
        cost.least += int(wanted.any(1).sum())


def _distinct(values: Array, enabled: Array) -> Array:
    """In each row, one true element for each distinct value among the enabled ones."""
    return _firsts(np.sort(np.where(enabled, values, -1), 1))


def _firsts(sorted_rows: Array) -> Array:
    changes: Array = np.diff(sorted_rows, axis=1, prepend=-1) != 0
    return changes
