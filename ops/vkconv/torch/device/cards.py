"""Which card is the process's device.

A process has one device, and its tensors all say "vk:0". Its rank decides which card that is. The
rank is LOCAL_RANK, or another index that the program names before it first uses the device.
"""

import multiprocessing
import os

import torch

from vkconv.core import context, settings
from vkconv.torch import reporting
from vkconv.torch.device.cells import NAME
from vkrt import DeviceInfo


class CardChoice:
    def __init__(self, named: int | str | context.Device | None) -> None:
        self._named = named
        self.rank = _from_launcher("LOCAL_RANK")
        self.device: context.Device | None = None
        """None until it is used, so that a program can fork before that."""

    @property
    def count(self) -> int:
        """As many as the program must be able to name. Were it the number of cards, programs would
        spread one process over them.
        """
        return max(self.rank + 1, _from_launcher("LOCAL_WORLD_SIZE"))

    def open(self) -> context.Device:
        if self.device is None:
            is_given = isinstance(self._named, context.Device)
            self.device = context.device(self._named if is_given else self.info(self.rank).index)
            reporting.note_device(self.device)
        return self.device

    def info(self, rank: int) -> DeviceInfo:
        """Processes share cards if there are too few."""
        cards = self._cards()
        return cards[rank % len(cards)]

    def select(self, rank: int | None) -> None:
        if not rank or rank < 0 or rank == self.rank:
            return
        if rank >= (count := len(self._cards())) and not _is_one_of_several():
            raise RuntimeError(f"there is no {NAME}:{rank}, since the number of cards is {count}")
        if self.device is not None and self.info(rank).index != self.device.info.index:
            raise RuntimeError(
                f"a process has one device, and this one uses {self.device.info.name} already, so "
                f"it cannot use {NAME}:{rank}. Start a process for each card"
            )
        self.rank = rank

    def _cards(self) -> list[DeviceInfo]:
        """The one that the user has named, or else all that are of the best kind."""
        if isinstance(self._named, context.Device):
            return [self._named.info]
        if self._named is not None:
            return [context.choose(context.devices(), self._named)]
        best = context.default_info()
        if settings.device() is not None:
            return [best]
        return [info for info in context.devices() if info.kind == best.kind]


def _from_launcher(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _is_one_of_several() -> bool:
    has_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    is_launched = any(name in os.environ for name in ("LOCAL_RANK", "RANK", "MASTER_ADDR"))
    return has_group or is_launched or multiprocessing.parent_process() is not None
