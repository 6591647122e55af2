"""What RADV puts between two dispatches, read from the packets that it submits.

Run as a module, this makes the calls. With RADV_DEBUG=dumpibs the driver prints their packets.
"""

import re
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import vkconv

SETTINGS = {"RADV_DEBUG": "dumpibs"}
LAYERS = 10
_MARK = "The packets of "
_END_OF_PIPE = re.compile(r"\b(RELEASE_MEM|EVENT_WRITE_EOP)\b")


class Gaps(NamedTuple):
    """Counts of the gaps between dispatches that follow each other in a submission."""

    waits: int
    """The gaps that wait for the running shaders."""
    flushes: int
    """The gaps with an end-of-pipe flush."""


def gaps(dump: str) -> dict[str, Gaps]:
    """The gaps in a dump of packets, for each way of calling."""
    found = {}
    for section in re.sub(r"\x1b\[[\d;]*m", "", dump).split(_MARK)[1:]:
        submissions = section.split("Main IB begin")[1:]
        between = [gap for each in submissions for gap in each.split("DISPATCH_DIRECT")[1:-1]]
        waits = sum("CS_PARTIAL_FLUSH" in gap for gap in between)
        flushes = sum(bool(_END_OF_PIPE.search(gap)) for gap in between)
        found[section.splitlines()[0]] = Gaps(waits, flushes)
    return found


def _call() -> None:
    w = vkconv.pack(np.zeros((16, 16, 1, 1), np.float32))
    x = vkconv.asarray(np.zeros((1, 16, 16, 16), np.float32))

    def layers(x: vkconv.Tensor) -> vkconv.Tensor:
        for _ in range(LAYERS):
            x = vkconv.conv2d(x, w)
        return x

    ways: dict[str, Callable[[vkconv.Tensor], object]] = {"eager calls": layers}
    ways["a replay"] = vkconv.compile(layers)
    for run in ways.values():  # The first call also uploads and packs the weights.
        run(x)
    x.device.synchronize()
    for name, run in ways.items():
        print(_MARK + name, file=sys.stderr, flush=True)
        run(x)
        x.device.synchronize()


if __name__ == "__main__":
    _call()
