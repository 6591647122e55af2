"""Which of a device's queues computes, and which ones carry transfers beside it."""

from collections.abc import Sequence
from typing import NamedTuple

from vkrt.binding import CData

_GRAPHICS, _COMPUTE, _TRANSFER, _SPARSE, _PROTECTED = 1, 2, 4, 8, 16  # VkQueueFlagBits.
_GENERAL = _GRAPHICS | _COMPUTE | _TRANSFER | _SPARSE | _PROTECTED


class QueuePlace(NamedTuple):
    family: int
    number: int


def compute_family(families: Sequence[CData]) -> int | None:
    """A family without graphics has cheaper barriers."""

    def drawbacks(index: int) -> tuple[bool, bool]:
        family = families[index]
        return not family.timestampValidBits, bool(family.queueFlags & _GRAPHICS)

    compute = [i for i, each in enumerate(families) if each.queueFlags & _COMPUTE]
    return min(compute, key=drawbacks, default=None)


def transfer_queues(families: Sequence[CData], computing: int | None) -> list[QueuePlace]:
    """Up to two queues other than the first of the family that computes, the better one first.

    A family that only copies is a copy engine. Failing that, any other queue still runs beside
    the shaders. The families for video and optical flow are left to those jobs.
    """

    def drawbacks(place: QueuePlace) -> tuple[bool, bool]:
        flags = families[place.family].queueFlags
        return bool(flags & _GRAPHICS), bool(flags & _COMPUTE)

    places = [
        QueuePlace(index, number)
        for index, family in enumerate(families)
        if family.queueFlags & (_COMPUTE | _TRANSFER)
        if family.queueFlags & _COMPUTE or not family.queueFlags & ~_GENERAL
        for number in range(index == computing, family.queueCount)
    ]
    return sorted(places, key=drawbacks)[:2]
